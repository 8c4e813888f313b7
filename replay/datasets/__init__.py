"""Loads a run's data: the user's files, MovieLens, Last.fm, the Open Bandit Dataset, and generated data."""
