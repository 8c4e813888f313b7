"""Runs a policy in an environment, and defines what an evaluation protocol must provide."""
