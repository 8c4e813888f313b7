"""Which rows of a table of visits have an unusual share of some outcome."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd

from clustering.subgroups import Variable, describe_columns, discover
from tlbandit.errors import InputError, counted

from .io.cells import FALSE, TRUE
from .io.columns import Wanted, plain
from .io.files import format_of
from .io.reading import Source, files_of, read_table
from .schema.events import OWN_LOG, join_clicks_to_decisions

COLUMNS = [
    "rule",
    "rows",
    "confidence",
    "sensitivity",
    "unusualness",
    "significance",
    "rate",
    "lift",
    "held_out_rate",
    "held_out_p",
]
_MOST_CLASSES, _MOST_TARGETS = 100, 20


def segments(
    table: Source,
    target: str,
    *,
    ignore: str | Sequence[str] = (),
    top: int = 10,
    objectives: Sequence[str] = ("sensitivity", "unusualness"),
    min_confidence: float | None = None,
    labels: Sequence[int] = (3, 5),
    even_labels: bool = False,
    evaluations: int = 10_000,
    seed: int = 0,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Short rules for the rows that have an unusual share of some outcome.

    Args:
        table: A row for each visit.
        target: The outcome: a yes-or-no COLUMN, COLUMN=VALUE, or a COLUMN of up to 20 values for each in turn.
        ignore: Columns not to use.
        top: The most rules to list.
        objectives: Two or more of sensitivity, unusualness, confidence and significance.
        min_confidence: By default, a tenth above the overall rate.
        labels: How many fuzzy labels each column of numbers gets; several sets may be given.
        even_labels: Space them evenly, and not by quantiles.
        evaluations: Rules to try.
        seed: The same seed gives the same rules.
        encoding: The file's, if the guess is wrong.

    Returns:
        A row for each rule. What to know about them is in `.attrs["notes"]`, and the overall rate in
        `.attrs["base_rate"]`. For several values, each rule also has its `target` and its `base_rate`.

    Example:
        >>> visits = pd.DataFrame({"device": ["phone", "desk"] * 200, "bought": [1, 0, 1, 0, 0, 0, 1, 0] * 50})
        >>> segments(visits, "bought")["rule"].tolist()
        ['device = phone']
    """
    column, _, value = (part.strip() for part in target.partition("="))
    source, frame = _read_visits(table, column, encoding)
    outcome = Variable.of(column, frame.pop("_target"))
    for name in [ignore] if isinstance(ignore, str) else ignore:
        if not (matches := [own for own in frame if plain(own) == plain(name)]):
            raise InputError(f"--ignore {name}: {source} has no such column")
        frame = frame.drop(columns=matches)
    targets = [_classes(outcome, own, source) for own in ([value] if value else _values(outcome))]
    known = targets[0][0] >= 0
    variables, ids = describe_columns(frame[known])
    if not variables:
        raise InputError(f"{source} has no column beside {outcome.name!r} that could describe a group")
    search = partial(
        discover,
        objectives=objectives,
        min_confidence=min_confidence,
        labels=labels,
        even_labels=even_labels,
        evaluations=evaluations,
        top=top,
        seed=seed,
        searches=len(targets),
    )
    found, bases = [], {}
    for classes, wanted, label in targets:
        bases[label] = base = float(np.mean(classes[known] == wanted))
        own = {"target": label, "base_rate": base}
        found += [
            asdict(group) | own | {"rule": group.rule, "lift": group.rate / base}
            for group in search(variables, classes[known], wanted)
        ]
    result = pd.DataFrame(found, columns=["target", *COLUMNS, "base_rate"] if len(targets) > 1 else COLUMNS)
    notes = [
        f"{', '.join(f'{label} in {share:.2%}' for label, share in bases.items())} of {counted(known.sum(), 'row')}."
    ]
    if found and (without := bases.keys() - {own["target"] for own in found}):
        notes.append(f"No rule held for {', '.join(sorted(without))}.")
    if not known.all():
        notes.append(f"Left out: {counted(np.sum(~known), 'row')} without a value for {outcome.name}.")
    if ids:
        notes.append(f"Left out as ID-like: {', '.join(ids)}.")
    notes.append(
        "Each rule was confirmed on rows that the search did not see."
        if found
        else "No rule held on the rows that the search did not see."
    )
    result.attrs.update(notes=notes, base_rate=base if len(targets) == 1 else bases)
    return result


def _read_visits(table: Source, column: str, encoding: str | None) -> tuple[str, pd.DataFrame]:
    """The table's name, and its text with the target under `_target`. A decision log has a row for each decision."""
    is_jsonl = any(format_of(path) == "json" for path in files_of(table))
    if is_jsonl and "tlbandit_log" in (
        log := read_table(table, Wanted([], ["item", "click", "propensity", *OWN_LOG], others=True), encoding)
    ):
        log, clicks, _ = join_clicks_to_decisions(log)
        kept = [role for role in log.columns if role not in ("click", "propensity", "time", *OWN_LOG)]
        frame = pd.DataFrame({role: log.text(role) for role in kept}).assign(click=1 * (clicks > 0))
        return log.source, _read_visits(frame, "click" if plain(column) == "reward" else column, None)[1]
    read = read_table(table, Wanted(["_target"], others=True, renamed={"_target": column}), encoding)
    return read.source, pd.DataFrame({role: read.text(role) for role in read.columns})


def _values(outcome: Variable) -> list[str]:
    """Those to find rules for, the commonest first. "" stands for yes, and for too many."""
    order = np.argsort(-np.bincount(outcome.codes, minlength=len(outcome.words)), kind="stable")
    words = [word for word in np.asarray(outcome.words)[order].tolist() if word]
    return [""] if set(words) <= {*TRUE, *FALSE} or not 1 < len(words) <= _MOST_TARGETS else words


def _classes(outcome: Variable, value: str, source: str) -> tuple[np.ndarray, int, str]:
    """Each row's class (-1 if missing), the wanted one, and its name."""
    words = pd.Series(outcome.words)
    present = words[words != ""]
    yes_or_no = present.isin(TRUE + FALSE).all() and value.casefold() in ("", *TRUE, *FALSE)
    if yes_or_no:
        matches = words.isin(FALSE if value.casefold() in FALSE else TRUE).to_numpy()
    elif not value:
        listed = ", ".join(outcome.spellings[present.index[:8]]) + (", ..." if len(present) > 8 else "")
        raise InputError(
            f"{outcome.name!r} is not a yes-or-no column, nor one of 2 to {_MOST_TARGETS} values, so name a value: "
            f" --target {outcome.name}=VALUE, of {listed}"
        )
    elif outcome.numbers is not None:
        matches = outcome.numbers == pd.to_numeric(value.replace(",", "."), errors="coerce")
    else:
        matches = outcome.words == value.casefold()
    if not matches.any() or matches.sum() == len(present):
        raise InputError(
            f"{source}: {'every' if matches.any() else 'no'} row has {outcome.name} = {value or 'true'}, so "
            "no group can stand out"
        )
    others = 1 if yes_or_no or len(words) > _MOST_CLASSES else 1 + np.arange(len(words))
    by_word = np.where(matches, 0, np.where(words == "", -1, others))
    return by_word[outcome.codes], 0, f"{outcome.name} = {outcome.spellings[matches][0]}"
