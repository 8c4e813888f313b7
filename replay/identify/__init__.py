"""Decides whether a log can identify a policy's value, and under which assumptions."""
