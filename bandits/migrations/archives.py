"""Converts saved bandits and recommenders, and the checkpoints in results folders."""

from typing import Any

import numpy as np

from . import format_1, format_2

_UPGRADES = {1: format_1.upgrade_archive, 2: format_2.upgrade_archive}  # by the format that each reads


def upgrade_archive(
    version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and arrays of a file of this format as they would be today."""
    for earlier in range(version, max(_UPGRADES) + 1):
        header, arrays = _UPGRADES[earlier](header, arrays)
    return header, arrays


def upgrade_exported_cell(version: int, cell: dict[str, Any]) -> dict[str, Any]:
    """Return a cell of the `catalogue.json` in a results folder of this format as it would be today."""
    if version < 2 and cell["runs"]:
        cell = cell | {"runs": format_1.policy_from_name(cell["runs"])}
    if version < 3 and cell.get("checkpoint"):
        cell = cell | {"checkpoint": format_2.upgrade_checkpoint(cell["checkpoint"])}
    return cell
