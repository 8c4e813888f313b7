"""Reads item embeddings from tables and from NumPy files."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tlbandit.errors import InputError

from ..io.cells import as_numbers
from ..io.table import Table


def from_table(table: Table) -> pd.DataFrame:
    """Return a table of embeddings as a DataFrame with the columns `item` and `vector` (a float32 array).

    Beside `item`, the table must have either a numeric column for each dimension, or one column of lists of numbers.
    """
    table.ids("item")  # This rejects empty IDs.
    keys = [key for key in table.columns if key != "item"]
    if not keys:
        raise InputError(f"{table.source} has no columns of numbers beside the item")
    if len(keys) > 1 or np.isfinite(as_numbers(table.cells(keys[0]))).all():
        vectors = np.array([table.numbers(key) for key in keys], np.float32).T
    else:
        lists = pc.split_pattern_regex(pc.utf8_trim(table.cells(keys[0]), "[]() "), r"[|,;\s]+")
        lengths = np.asarray(pc.list_value_length(lists))
        table.require(keys[0], lengths == lengths[0], f"does not hold {lengths[0]} numbers, as the first row does")
        vectors = as_numbers(pc.list_flatten(lists)).reshape(len(table), -1).astype(np.float32)
        table.require(keys[0], np.isfinite(vectors).all(axis=1), "is not a list of numbers")
    table.require("item", ~table.text("item").duplicated(), "is listed twice")
    return pd.DataFrame({"item": table.text("item"), "vector": list(vectors)})


def from_numpy(path: Path, listing: Sequence[str]) -> pd.DataFrame:
    """Return a NumPy file of embeddings as a DataFrame with the columns `item` and `vector` (a float32 array).

    An `.npz` file must hold the arrays `item` and `vector`. An `.npy` file must hold a matrix with a row for each ID
    in `listing`, which gives the items in the order of the item file.
    """
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                items = listing
                vectors = stored
            else:
                items = stored["item"]
                vectors = stored["vector"]
        vectors = vectors.astype(np.float32)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an array, nor an archive of the arrays 'item' and 'vector': {error}"
        ) from error
    if vectors.ndim != 2 or len(vectors) != len(items):
        raise InputError(
            f"{path} has the shape {vectors.shape}; it needs one row for each of the {len(items):,} listed items"
        )
    frame = pd.DataFrame({"item": np.asarray(items).astype(str), "vector": list(vectors)})
    bad = frame["item"].duplicated() | ~np.isfinite(vectors).all(axis=1)
    if bad.any():
        raise InputError(f"{path}, row {bad.argmax() + 1}: the item is listed twice, or a value is not a finite number")
    return frame
