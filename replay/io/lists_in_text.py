"""Reads a list that is written as text, as a CSV file must hold one."""

import ast
import json
import re

from .records import EXACT_JSON, with_text_leaves, without_lone_surrogates

# It matches a whole cell in brackets, as JSON, Python, NumPy, Spark and PostgreSQL write lists.
BRACKETED = r"(?s)^(\[.*\]|\{[^:]*\}|\((['\"].*)?\))$"
SPELLINGS = '["a", "b"] or a|b'  # Messages offer these.


def parse_list(text: str, separator: str = "|") -> list:
    """Return the entries of a list, each a string or a record of strings. Text that is no list raises a ValueError.

    The list is in brackets, or else its entries have the `separator` between them.
    """
    if not re.match(BRACKETED, text):
        if text.startswith("["):
            raise ValueError(text)
        return [entry for entry in map(str.strip, text.split(separator)) if entry]
    inside = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text[1:-1]) if "np." in text else text[1:-1]
    if "{" not in inside and "'" not in inside and '"' not in inside:
        return [entry.strip() for entry in inside.split("," if "," in inside else None)]
    inside = without_lone_surrogates(inside)
    if "," not in inside or "\n" in inside:  # NumPy puts no commas between entries.
        inside = re.sub(r"""(['"}])\s+(?=['"{])""", r"\1,", inside)
    # Python's spelling is tried as JSON too, which is far quicker to parse.
    as_json = (
        inside if '"' in inside else inside.replace("'", '"').replace(": None", ": null").replace(": nan", ": null")
    )
    try:
        return EXACT_JSON.decode(f"[{as_json}]")
    except (json.JSONDecodeError, RecursionError):
        try:
            return with_text_leaves(ast.literal_eval(f"[{inside}]"))
        except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
            raise ValueError(text) from error
