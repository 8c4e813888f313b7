"""CSV output that is safe to open in a spreadsheet, and checks on the paths of output files."""

import csv
import zipfile
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from bandits.storage.files import write_text
from tlbandit.errors import InputError

_NON_CSV_SUFFIXES = (".xlsx", ".parquet", ".json", ".jsonl", ".tsv", ".gz", ".html")

# This matches the start of text that a spreadsheet may run as a formula. A plain signed number is exempt.
_FORMULA = r"\s*(?![-+]\d+(\.\d+)?$)[-=+@]|[\t\r]"
# A spreadsheet that splits at semicolons or tabs would start a new field with a formula here, unless it is quoted.
_FORMULA_AFTER_SEPARATOR = r"[;\t]\s*[-=+@]"


def to_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV text without its index, escaped so that a spreadsheet runs none of it as a formula.

    Text such as `=1+1` gets a leading apostrophe. If any text has a formula after a semicolon or a tab, all text fields
    are quoted.
    """
    frame = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        text = frame[name].astype(str).astype(object)
        is_formula = text.str.match(_FORMULA, na=False)
        frame[name] = text.where(~is_formula, "'" + text)
    text_columns = frame.select_dtypes(exclude=["number", "bool"])
    needs_quotes = text_columns.apply(lambda text: text.str.contains(_FORMULA_AFTER_SEPARATOR))
    return frame.to_csv(
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if needs_quotes.any(axis=None) else csv.QUOTE_MINIMAL,
    )


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write `frame` to `path` as CSV, with formulas escaped as by `to_csv`."""
    write_text(path, to_csv(frame))


def check_table_output(out: Path | None, option: str = "--out") -> None:
    """Raise `InputError` if `out` is no place for a CSV file. None, meaning no output, is accepted.

    Besides what `check_output` refuses, this refuses another format's extension, such as `.parquet`, and an existing
    ZIP archive, such as a workbook. The error names `option`, the command-line option that gave the path.
    """
    check_output(out, option)
    if out and (out.suffix.lower() in _NON_CSV_SUFFIXES or (out.is_file() and zipfile.is_zipfile(out))):
        raise InputError(f"{option} {out}: the output is CSV, so give it a name that ends in .csv")


def check_output(out: Path | None, option: str = "--out") -> None:
    """Raise `InputError` if the output path `out` is a folder, or lies in a folder that does not exist.

    Commands call this before any slow work. None, meaning no output, is accepted. The error names `option`, the
    command-line option that gave the path.
    """
    if out is None:
        return
    if out.is_dir():
        raise InputError(f"{option} {out} is a folder")
    if not out.parent.is_dir():
        raise InputError(f"{option} {out}: there is no folder {out.parent}")


def protect_inputs(output: Path | None, inputs: Iterable[Path]) -> None:
    """Raise `InputError` if writing `output` would overwrite one of the `inputs`, even through a link."""
    if output and output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input, and would be lost; write the output elsewhere")
