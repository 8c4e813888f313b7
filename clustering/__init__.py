"""Groups items into clusters, among which the upper level of a two-level bandit chooses."""

from tlbandit import InputError

from .clusters import Clusters
from .describing import describe
from .methods import Method, fit, parse_clustering

__all__ = ["Clusters", "InputError", "Method", "describe", "fit", "parse_clustering"]
