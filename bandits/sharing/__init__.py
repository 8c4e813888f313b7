"""Several workers, one policy: their counts meet in SQLite or Redis."""
