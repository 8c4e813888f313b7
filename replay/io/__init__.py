"""Reads files and DataFrames into tables of typed cells."""
