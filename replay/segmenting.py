"""Finds subgroups of a table's visits in which some outcome is unusually common."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd

from clustering.subgroups import Variable, describe_columns, discover
from tlbandit.errors import InputError, counted
from tlbandit.names import FALSE, TRUE, plain
from tlbandit.numbers import decimal_mark_of, parse_number

from .io.columns import Wanted
from .io.files import format_of
from .io.reading import Source, files_of, read_table
from .schema.dataset import describe_remarks
from .schema.decision_log import join_clicks_to_decisions
from .schema.inquiry import OWN_LOG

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
_MAX_CLASSES = 100  # If the outcome has more values than this, all but the wanted one are pooled into one class.
_MAX_TARGETS = 20  # Rules are sought for each value of the outcome only if it has no more values than this.
_MAX_VALUES_LISTED = 8  # An error message names at most this many values.
_WANTED_CLASS = 0
_MISSING_CLASS = -1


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
    """Return short rules that describe subgroups of rows in which an outcome is unusually common.

    Each rule is confirmed on held-out rows that the search did not see.

    Args:
        table: The data, with a row for each visit.
        target: The outcome. It is a yes-or-no COLUMN, COLUMN=VALUE, or a COLUMN of up to 20 values, each of which is
            then the outcome in turn.
        ignore: The columns that rules must not use.
        top: The largest number of rules to list for an outcome.
        objectives: The measures that the search maximises: two or more of sensitivity, unusualness, confidence and
            significance.
        min_confidence: The lowest confidence that a rule may have. By default it is a tenth above the overall rate, or
            a tenth of the way from there to 1 if that is less.
        labels: The number of fuzzy labels that each numeric column gets. Several numbers give several sets of labels.
        even_labels: Whether to space the labels evenly, and not by quantiles.
        evaluations: The number of rules to try.
        seed: The random seed. The same seed gives the same rules.
        encoding: The file's text encoding, in case it is guessed wrongly.

    Returns:
        A table with a row for each rule. Notes on the rules are in `.attrs["notes"]`, and the outcome's overall rate
        is in `.attrs["base_rate"]`. For several values, each rule also has its `target` and its `base_rate`.

    Example:
        >>> visits = pd.DataFrame({"device": ["phone", "desk"] * 200, "bought": [1, 0, 1, 0, 0, 0, 1, 0] * 50})
        >>> segments(visits, "bought")["rule"].tolist()
        ['device = phone']
    """
    column, _, value = (part.strip() for part in target.partition("="))
    source, frame, remarks = _read_visits(table, column, encoding)
    outcome = Variable.of(column, frame.pop("_target"))
    frame = _without_columns(frame, [ignore] if isinstance(ignore, str) else ignore, source)
    target_values = [value] if value else _target_values(outcome)
    targets = [_classes(outcome, target_value, source) for target_value in target_values]
    first_classes, _ = targets[0]
    has_outcome = first_classes != _MISSING_CLASS
    variables, id_columns = describe_columns(frame[has_outcome])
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
    rules = []
    base_rates = {}
    for classes, label in targets:
        base_rate = float(np.mean(classes[has_outcome] == _WANTED_CLASS))
        base_rates[label] = base_rate
        for group in search(variables, classes[has_outcome], _WANTED_CLASS):
            extras = {"target": label, "base_rate": base_rate, "rule": group.rule, "lift": group.rate / base_rate}
            rules.append(asdict(group) | extras)
    result = pd.DataFrame(rules, columns=["target", *COLUMNS, "base_rate"] if len(targets) > 1 else COLUMNS)
    result.attrs["notes"] = _notes(rules, base_rates, outcome.name, has_outcome, id_columns) + remarks
    result.attrs["base_rate"] = base_rate if len(targets) == 1 else base_rates
    return result


def _without_columns(frame: pd.DataFrame, names: Sequence[str], source: str) -> pd.DataFrame:
    """Return the frame without the named columns, ignoring case and punctuation. An unknown name is an InputError."""
    for name in names:
        matches = [column for column in frame if plain(column) == plain(name)]
        if not matches:
            raise InputError(f"--ignore {name}: {source} has no such column")
        frame = frame.drop(columns=matches)
    return frame


def _notes(
    rules: list[dict], base_rates: dict[str, float], outcome: str, has_outcome: np.ndarray, id_columns: Sequence[str]
) -> list[str]:
    """Return sentences for the user on each target's overall rate, on what was left out, and on whether rules held."""
    rates = ", ".join(f"{label} in {rate:.2%}" for label, rate in base_rates.items())
    notes = [f"{rates} of {counted(has_outcome.sum(), 'row')}."]
    without_rules = base_rates.keys() - {rule["target"] for rule in rules}
    if rules and without_rules:
        notes.append(f"No rule held for {', '.join(sorted(without_rules))}.")
    if not has_outcome.all():
        notes.append(f"Left out: {counted(np.sum(~has_outcome), 'row')} without a value for {outcome}.")
    if id_columns:
        notes.append(f"Columns that look like IDs were left out: {', '.join(id_columns)}.")
    if rules:
        notes.append("Each rule was confirmed on held-out rows.")
    else:
        notes.append("No rule held on held-out rows, so no group stands out.")
    return notes


def _read_visits(table: Source, column: str, encoding: str | None) -> tuple[str, pd.DataFrame, list[str]]:
    """Return the table's name, its cells as text with the outcome `column` as `_target`, and notes on its reading.

    A `Bandit`'s decision log is first reduced to a row for each decision, with a click column of 0 or 1.
    """
    if any(format_of(path) == "json" for path in files_of(table)):
        wanted = Wanted([], ["item", "click", "propensity", *OWN_LOG], others=True, further=[column])
        log = read_table(table, wanted, encoding)
        if "tlbandit_log" in log:
            log, clicks, _ = join_clicks_to_decisions(log)
            kept = [key for key in log.columns if key not in ("click", "propensity", "time", *OWN_LOG)]
            decisions = pd.DataFrame({key: log.text(key) for key in kept}).assign(click=(clicks > 0).astype(int))
            _, frame, _ = _read_visits(decisions, "click" if plain(column) == "reward" else column, None)
            return log.source, frame, describe_remarks(log.source, log)
    visits = read_table(table, Wanted(["_target"], others=True, renamed={"_target": column}), encoding)
    frame = pd.DataFrame({key: visits.text(key) for key in visits.columns})
    return visits.source, frame, describe_remarks(visits.source, visits)


def _target_values(outcome: Variable) -> list[str]:
    """Return the outcome's values to find rules for, the commonest first.

    The result is `[""]` for a yes-or-no column, where "" stands for yes. It is also `[""]` for a column with too few or
    too many values, which `_classes` then rejects.
    """
    order = np.argsort(-np.bincount(outcome.codes, minlength=len(outcome.words)), kind="stable")
    words = [word for word in np.asarray(outcome.words)[order].tolist() if word]
    is_yes_or_no = set(words) <= {*TRUE, *FALSE}
    if is_yes_or_no or not 1 < len(words) <= _MAX_TARGETS:
        return [""]
    return words


def _classes(outcome: Variable, value: str, source: str) -> tuple[np.ndarray, str]:
    """Return each row's class, shape (rows,), and a label for the target such as "plan = pro".

    Rows whose outcome is `value` get `_WANTED_CLASS`, rows without an outcome get `_MISSING_CLASS`, and the others get
    positive classes. An empty `value` means yes.

    Raises:
        InputError: If `value` is empty and the column is not yes-or-no, or if no row or every row has the value.
    """
    words = pd.Series(outcome.words)
    present = words[words != ""]
    yes_or_no = present.isin(TRUE + FALSE).all() and value.casefold() in ("", *TRUE, *FALSE)
    if yes_or_no:
        matches = words.isin(FALSE if value.casefold() in FALSE else TRUE).to_numpy()
    elif not value:
        listed = ", ".join(outcome.spellings[present.index[:_MAX_VALUES_LISTED]])
        if len(present) > _MAX_VALUES_LISTED:
            listed += ", ..."
        raise InputError(
            f"{outcome.name!r} is not a yes-or-no column, nor one of 2 to {_MAX_TARGETS} values, so name a value: "
            f" --target {outcome.name}=VALUE, of {listed}"
        )
    elif outcome.numbers is not None:
        matches = outcome.numbers == parse_number(value, decimal_mark_of(outcome.words))
    else:
        matches = outcome.words == value.casefold()
    if not matches.any() or matches.sum() == len(present):
        raise InputError(
            f"{source}: {'every' if matches.any() else 'no'} row has {outcome.name} = {value or 'true'}, so "
            "no group can stand out"
        )
    other_classes = 1 if yes_or_no or len(words) > _MAX_CLASSES else 1 + np.arange(len(words))
    class_of_word = np.where(matches, _WANTED_CLASS, np.where(words == "", _MISSING_CLASS, other_classes))
    return class_of_word[outcome.codes], f"{outcome.name} = {outcome.spellings[matches][0]}"
