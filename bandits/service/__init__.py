"""A thin HTTP layer over `Bandit`, with a status page. `tlbandit serve` runs it."""
