"""Holds the service commands and the error handling, which the full and the serving-only installs both have.

Each command imports the heavy libraries itself, so that help is instant.
"""
