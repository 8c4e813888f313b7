"""What the `tlbandit` command has in both installs: the commands for a service, and the handling of errors.

Each command imports the heavy libraries itself, so that help is instant.
"""
