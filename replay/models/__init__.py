"""The reward model, which is a posterior distribution of every item's expected reward on each of a log's visits."""
