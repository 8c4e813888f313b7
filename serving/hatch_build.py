"""Adds the two packages that a service needs to its wheel or sdist, from the surrounding clone or from the sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("bandits", "tlbandit")


class IncludePackages(BuildHookInterface):
    """The build hook that `pyproject.toml` asks for."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """List each of the packages' source files under its path in the archive."""
        root = Path(self.root)
        source = root if (root / PACKAGES[0]).is_dir() else root.parent
        for package in PACKAGES:
            for path in (*(source / package).rglob("*.py"), *(source / package).rglob("*.html")):
                build_data["force_include"][str(path)] = path.relative_to(source).as_posix()
