"""Recommends items to one visitor, from what that visitor has chosen before or from their attributes."""

from .recommender import Recommendation, Recommender, Visit

__all__ = ["Recommendation", "Recommender", "Visit"]
