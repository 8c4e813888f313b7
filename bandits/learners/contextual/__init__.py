"""The Bayesian bilinear model behind the `Contextual` policy. docs/contextual.md has the reasoning."""
