"""Lets several workers run one policy, by pooling their counts and their catalogue in SQLite or Redis."""
