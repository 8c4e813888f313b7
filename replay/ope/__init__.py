"""Off-policy evaluation of a fixed target policy: the estimators behind `estimate`."""
