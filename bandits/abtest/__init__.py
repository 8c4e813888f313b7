"""The measurement of an A/B test. It needs only NumPy and SciPy, so that a service can report on its holdout."""
