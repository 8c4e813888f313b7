"""The learners behind a `Bandit`: one each for count-based, plain-Python and contextual policies."""
