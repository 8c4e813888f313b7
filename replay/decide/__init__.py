"""Turns simulation results into intervals, a ranking of the policies, and the launch decision."""
