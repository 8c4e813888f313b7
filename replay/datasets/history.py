"""Adds a history file, which says who chose what before a log began, to that log."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tlbandit.errors import InputError, counted

from ..schema.dataset import INTERACTIONS, LOG, Dataset


def with_history(log: Dataset, history: Dataset, min_rating: float | None) -> Dataset:
    """Return the `log` with users' earlier interactions from `history` stored in `visits.earlier_choices`.

    If `min_rating` is given, only ratings of at least that count. An interaction whose time is known and is not before
    the log's start is left out, since it could leak a click.
    """
    if log.kind != LOG:
        raise InputError(f"--history goes with a click log, and {log.name} is not one")
    assert history.kind == INTERACTIONS
    is_choice = history.is_hit(min_rating)
    times = history.events.get("time")
    too_late = np.zeros(len(is_choice), bool)
    if times is not None and log.visits.time is not None:
        too_late = is_choice & (times >= log.visits.time.min())
    rows = np.flatnonzero(is_choice & ~too_late)
    if times is not None:
        rows = rows[np.argsort(times[rows], kind="stable")]
    users = history.user_ids[history.events["user"][rows]]
    choices = pd.DataFrame(
        {"user": users, "item": history.items["item"].to_numpy()[history.events["item"][rows]]}, dtype="str"
    )
    is_of_the_log = choices["item"].isin(log.items["item"])
    choices = choices[is_of_the_log]
    if too_late[is_choice].all():
        raise InputError(f"{history.name} has no choice from before {log.name} began")
    if choices.empty:
        raise InputError(
            f"{history.name} has none of the items of {log.name}. It has IDs like {history.items['item'].iloc[0]!r}, "
            f"the log like {log.items['item'].iloc[0]!r}; IDs are compared as text"
        )

    people = pd.Index(choices["user"]).unique()
    in_log = len(people.intersection(pd.Index(log.user_ids, dtype="str")))
    note = (
        f"{history.name} gives {counted(len(choices), 'earlier choice')} by {counted(len(people), 'user')}, of whom "
        f"{in_log:,} are in the log."
    )
    if not in_log and len(log.user_ids):
        note += f" Check their IDs: it has ones like {people[0]!r}, and the log like {log.user_ids[0]!r}."
    if not is_of_the_log.all():
        note += f" Left out, as of items that the log lacks: {counted(np.sum(~is_of_the_log), 'choice')}."
    if too_late.any():
        note += f" Left out, as not from before the log began: {counted(too_late.sum(), 'choice')}."
    elif times is None or log.visits.time is None:
        note += " They are assumed to predate the log. If they include its clicks, the estimates are too high."
    visits = replace(log.visits, earlier_choices=choices)
    return replace(log, visits=visits, notes=[*log.notes, note], files=[*log.files, *history.files])
