"""Ways to group items, for the upper level of a two-level bandit."""

from .clusters import Clusters
from .describing import describe
from .methods import Method, fit, parse_clustering

__all__ = ["Clusters", "Method", "describe", "fit", "parse_clustering"]
