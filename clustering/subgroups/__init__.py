"""Subgroup discovery: short rules that describe rows with an unusual share of some target."""

from .conditions import Condition, Variable, describe_columns
from .discovery import Subgroup, discover

__all__ = ["Condition", "Subgroup", "Variable", "describe_columns", "discover"]
