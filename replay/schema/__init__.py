"""Infers the role of each column, and turns a table into a data set. Later stages never interpret a column's name."""
