"""The compiled machinery under every policy. Private: see docs/internals.md."""
