"""The number that follows the user's seed for each purpose, so that no two purposes share a random stream."""

RESAMPLING, PLAYING, SHUFFLING, SEGMENTING = range(4)
