"""Turns visitors' attributes and items' features from raw values into the numbers that a model takes."""
