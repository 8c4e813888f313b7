"""The reward model: a posterior over what any item would have earned from any of a log's visits."""
