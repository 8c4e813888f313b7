"""The learners behind a `Bandit`: one for policies that count, one for plain-Python policies, and a contextual one."""
