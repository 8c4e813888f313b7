"""Converts format 2 to format 3, and drops the visitors' raw numbers that format 2 kept."""

import json
import math
import struct
from base64 import b64decode, b64encode
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..checkpoint import Checkpoint
from ..features import tokens
from ..features.histogram import Histogram
from . import format_1

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

# A segmented bandit ended each decision's ID with a hyphen and the segment's number. This matches the rest.
BEFORE_SEGMENT_IN_ID = r"^[^-]*-?"

_NOTE_SCORE = struct.Struct("<ee")
_KNOT_BITS = 10  # A knot was one visitor's number. It is rounded to this many bits of the distance to its neighbour.
_MOST_CODES = 32
_LARGEST_CODE = 1e6


# Saved bandits


def upgrade_archive(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Return the header and arrays of a saved bandit or recommender in format 3."""
    if header["kind"] != "bandit":
        return header, arrays
    whole = header["learner"]
    is_segmented = whole["kind"] == "segmented"
    accounts = []
    new_arrays: Arrays = {}
    for number, (learner, absorbed) in enumerate(zip(whole["parts"] or [whole], header["absorbed"], strict=True)):
        prefix = f"{number}/" if is_segmented else ""
        old = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        convert = _contextual_account if learner["kind"] == "contextual" else _counting_account
        account, account_arrays = convert(learner["ids"], learner["values"], old)
        account["policy"] = learner["policy"]
        account["reward_scale"] = learner["values"]["reward_scale"]
        account["in_stores"] = list(map(_stored_counts, absorbed))
        accounts.append(account)
        new_arrays |= {f"{number}/{name}": array for name, array in account_arrays.items()}
    segments = whole["values"]["segments"] if is_segmented else []
    kept = {name: header[name] for name in ("kind", "seeded", "clicks")}
    defaults: Header = {"keys": {}, "requires": [], "score_fields": [], "holdout": None}
    return kept | defaults | {"segments": segments, "accounts": accounts}, new_arrays


def _stored_counts(absorbed: dict[str, Any]) -> dict[str, Any]:
    counts = {key: [*totals, 0.0] for key, totals in absorbed["counts"].items()}
    return absorbed | {"counts": counts, "is_upper_bound": absorbed["store"] == format_1.UNNAMED_STORE}


def _table(rows: Iterable[Iterable[float]]) -> np.ndarray:
    return np.array(list(rows), float).reshape(-1, 2)


def _pending(awaited: list[list[int]]) -> np.ndarray:
    return _table((slot, position) for slot, *positions in awaited for position in positions)


def _as_json(features: dict[str, Any] | None) -> str:
    return json.dumps(features, separators=(",", ":")) if features else ""


def _counting_account(ids: dict[str, Any], values: dict[str, Any], old: Arrays) -> tuple[dict[str, Any], Arrays]:
    items = ids["items"]
    names = ids["clusters"]
    positions = values["positions"]
    impressions, refit_at, *factors = positions["fit"]
    features = dict(values["features"])
    account = {
        "ids": {
            "items": items,
            "clusters": names and [names[number] for number in old["cluster_of"].tolist()],
            "removed": ids["removed"],
            "cluster_names": names or [None],
        },
        "features": [_as_json(features.get(slot)) for slot in range(len(items))],
        "values": {
            "positions": {
                "cells": positions["cells"],
                "batch": [[], []],
                "prior_counts": positions["known"],
                "impressions": impressions,
                "refit_at": refit_at,
                "factors": factors,
            }
        },
    }
    arrays = {f"learner/{name}": array for name, array in old.items()}
    arrays["catalogue/order"] = np.flatnonzero([item is not None for item in items])
    arrays["tables/pending"] = _pending(positions["awaited"])
    arrays["tables/last_position"] = _table(positions["latest"])
    return account, arrays


def _contextual_account(ids: dict[str, Any], values: dict[str, Any], old: Arrays) -> tuple[dict[str, Any], Arrays]:
    has_clusters, changes, retired, order = values["stock"]
    description = values["description"]
    account = {
        "ids": ids | {"clusters": ids["clusters"] if has_clusters else None},
        "features": list(map(_as_json, values["features"])),
        "values": {
            "model": values["model"] | {"rows_used": values["model"]["used"], "row_capacity": None},
            "encoder": _encoder(values["scheme"], of_visitors=True),
            "sampler": _sampler(values["watch"]),
            "item_encoder": {
                "encoder": _encoder(description["scheme"], of_visitors=False),
                "projections": description["projections"],
                "names": description["names"],
            },
            "changes": changes,
            "retired": retired,
        },
    }
    model = dict(old)
    slots = len(model["is_open"])
    model["feature_sums"] = model.pop("sums")
    model["intercept_covariance"] = model.pop("main_covariance")
    model["prior_squares"], model["prior_freedom"] = model.pop("evidence")
    model["margins"] = model["margins"].astype(np.float32)
    impressions_per_precision = model["tallies"][:, :1] / model["precisions"][:, :1].clip(1e-300)
    model["moments"] = (model["precisions"] * impressions_per_precision).astype(np.float32)  # as near as is known
    model["deferred_precisions"] = np.zeros(slots)
    model["intercept_variances"] = np.zeros(slots, np.float32)  # A dense model only needs them while it refits.
    model["row_of_slot"] = model["slot_of_row"] = np.arange(slots, dtype=np.int32)
    arrays = {f"learner/{name}": array for name, array in model.items()}
    arrays["catalogue/order"] = np.array(order, np.int32)
    arrays["tables/pending"] = _pending(values["awaited"])
    return account, arrays


def _encoder(scheme: dict[str, Any], of_visitors: bool) -> dict[str, Any]:
    rules = []
    for key, rule in scheme["rules"]:
        if of_visitors and rule["knots"]:
            numbers, scores = rule["knots"]
            gaps = np.diff(numbers)
            nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
            steps = 2.0 ** (np.floor(np.log2(nearest)) - _KNOT_BITS)
            rule = rule | {"knots": [(np.rint(numbers / steps) * steps).tolist(), scores]}
        rules.append([key, rule])
    return {"rules": rules, "position_bands": scheme["positions"]}


def _histogram_of(numbers: list[float]) -> Histogram:
    """Return a histogram of all these numbers, whose grid was chosen in a first pass over them."""
    first_pass = Histogram()
    for number in numbers:
        first_pass.add(number)
    counts = Counter(map(first_pass.nearest, numbers))
    return Histogram(False, first_pass.origin, first_pass.narrowest, dict(counts), len(numbers), 0)


def _codes_of(numbers: list[float]) -> list[tuple[float, int]] | None:
    """Return the counts of a column's numbers if they are a few small whole ones, and else None."""
    counts = Counter(numbers)
    are_codes = len(counts) <= _MOST_CODES and all(number % 1 == 0 and abs(number) < _LARGEST_CODE for number in counts)
    return sorted(counts.items()) if are_codes else None


def _sampler(watch: dict[str, Any]) -> dict[str, Any]:
    """Return a visitor sampler in which a histogram stands in place of each column's sample of numbers."""
    census = watch["census"]
    columns = []
    for key, name, names, name_count, number_count, total, sample, quantiles in census["columns"]:
        histogram = _histogram_of(sample)
        weight = math.ceil(total / max(len(sample), 1))  # so that the knots stay as settled as they were
        histogram.counts = {middle: count * weight for middle, count in histogram.counts.items()}
        histogram.total *= weight
        columns.append(
            {
                "key": key,
                "name": name,
                "names": names,
                "name_count": name_count,
                "numbers": [number_count, 1, census["row"]] if total else [],
                "histogram": histogram.to_dict(),
                "are_whole": all(number % 1 == 0 for number in sample),
                "codes": _codes_of(sample),
                "quantiles": list(map(histogram.nearest, quantiles)),
            }
        )
    statistics = {"rows": census["rows"], "row_number": census["row"], "columns": columns}
    return {"statistics": statistics, "counters": watch["counters"]}


def upgrade_checkpoint(text: str) -> str:
    """Return the text of a contextual checkpoint in format 3."""
    checkpoint = Checkpoint.loads(text)
    values = checkpoint.values
    values["sampler"] = _sampler(values.pop("watch"))
    values["encoder"] = _encoder(values.pop("scheme"), of_visitors=True)
    checkpoint.arrays["feature_sums"] = checkpoint.arrays.pop("sums")
    return checkpoint.dumps()


# Stores


class _Notes:
    """Turns format 2's notes on visitors into context tokens, with each number rounded to its column's histogram."""

    def __init__(self, notes: Iterable[str]) -> None:
        numbers = defaultdict(list)
        for note in dict.fromkeys(notes):
            for key, value in self._parse(note)[1]:
                if isinstance(value, float):
                    numbers[key].append(value)
        self._histograms = {key: _histogram_of(column) for key, column in numbers.items() if not _codes_of(column)}

    @staticmethod
    def _parse(note: str) -> tuple[tuple[float, float], list]:
        """Return a note's score and reading, without what makes no sense, since it may have been through a browser."""
        try:
            packed = b64decode(note + "==", b"_~")
            mean, variance = _NOTE_SCORE.unpack_from(packed)
        except (ValueError, struct.error):
            return (0.0, 0.0), []
        reading = [(key, value) for key, value in tokens.unpack(packed[_NOTE_SCORE.size :]) if abs(value) < 1e150]
        is_sound = abs(mean) <= 40 and 0 < variance <= 400
        return (mean, variance) if is_sound else (0.0, 0.0), reading

    def token(self, note: str) -> str:
        """Return the context token, in Base64, that stands for a note."""
        if not note:
            return ""
        score, reading = self._parse(note)
        for index, (key, value) in enumerate(reading):
            if isinstance(value, float) and key in self._histograms:
                reading[index] = key, self._histograms[key].nearest(value)
        return b64encode(tokens.TAG + tokens.SCORE.pack(*score) + tokens.pack(reading)).decode()


def upgrade_store(snapshot: str, entries: list[str]) -> tuple[str, list[str]]:
    """Return a store's snapshot and the entries of its log in format 3."""
    stored = list(map(json.loads, entries))
    notes = _Notes(event[-1] for entry in stored for event in entry.get("details", []) + entry.get("clicks", []))
    replicas = [entry["lost"] for entry in stored if "repairs" in entry]
    if snapshot:
        replica = json.loads(snapshot)
        replicas.append(format_1.replica_of_totals(replica) if "identity" in replica else replica)
        snapshot = json.dumps(_replica(replicas[-1]))
    first_shown = _first_shown(replicas, stored)
    converted = [
        entry | {"lost": _replica(entry["lost"])} if "repairs" in entry else _entry(entry, notes, first_shown)
        for entry in stored
    ]
    return snapshot, [json.dumps(entry, separators=(",", ":")) for entry in converted]


def _first_shown(replicas: list[dict[str, Any]], entries: list[dict[str, Any]]) -> dict[str, float]:
    """Return by key the time of the first impression of each item that has any in these replicas and entries."""
    times = [(key, row[4]) for replica in replicas for key, row in replica["rows"].items() if row[5]]
    times += [(key, time) for entry in entries for key, time, _, _ in entry.get("counts", ())]
    times += [(key, 0.0) for entry in entries for key in entry.get("floors", ())]
    return dict(sorted(times, reverse=True))


def _replica(old: dict[str, Any]) -> dict[str, Any]:
    """Return a replica without its held clicks, whose IDs were never verified and whose impressions never came."""
    new = {name: value for name, value in old.items() if name not in ("held", "credited", "details")}
    new["rows"] = {
        key: [life, cluster, placed, added, features, placed if features else 0.0, 0.0, 0.0, 0.0, 0.0, cells]
        for key, (life, cluster, placed, added, _, cells, features) in old["rows"].items()
    }
    if old.get("checkpoint"):
        text, totals = old["checkpoint"]
        new["checkpoint"] = upgrade_checkpoint(text), totals
    return new


def _entry(old: dict[str, Any], notes: _Notes, first_shown: dict[str, float]) -> dict[str, Any]:
    """Return an entry whose clicks count as verified, and whose amounts are learnt in full, as they were then.

    Format 2 never counted a click from before its item's first impression, so those are dropped.
    """
    new = {name: value for name, value in old.items() if name != "again"}
    new["is_retry"] = old["again"]
    new["changes"] = {key: [*change[:3], change[3] or None] for key, change in old["changes"].items()}
    new["floors"] = {key: [*floor, 0.0] for key, floor in old["floors"].items()}
    new["details"] = [field for *detail, note in old["details"] for field in (*detail, notes.token(note))]
    new["clicks"] = [
        [token, key, position, reward, before, time, True, life, None, notes.token(note)]
        for token, key, position, reward, time, is_backed, life, before, _, note in old["clicks"]
        if is_backed or first_shown.get(key, math.inf) <= time
    ]
    return new
