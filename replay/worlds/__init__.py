"""Defines synthetic worlds: simulated environments whose true click rates are known."""
