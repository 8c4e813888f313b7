"""Holds the compiled building blocks from which policies are made. docs/internals.md explains them."""
