"""Holds the built-in bandit policies, one to a module. `registry` finds them by name."""
