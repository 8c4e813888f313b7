"""Ways to judge a policy on data."""
