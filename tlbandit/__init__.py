"""What `bandits`, `clustering` and `replay` have in common: errors, the grammar of numbers, and usual names."""

from .errors import InputError

__all__ = ["InputError"]
