"""From files, folders and DataFrames to a `Dataset`."""
