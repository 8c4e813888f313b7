"""Defines a stream number for each use of randomness. It is appended to the user's seed, so no two uses share one."""

RESAMPLING, PLAYING, SHUFFLING, SEGMENTING = range(4)
