"""Finds subgroups: short rules that describe rows in which a target value is unusually common."""

from .conditions import Condition, Variable, describe_columns
from .discovery import Subgroup, discover

__all__ = ["Condition", "Subgroup", "Variable", "describe_columns", "discover"]
