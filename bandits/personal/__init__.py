"""Recommenders that use one person's history or attributes."""

from .recommender import Recommendation, Recommender, Visit

__all__ = ["Recommendation", "Recommender", "Visit"]
