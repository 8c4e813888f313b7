"""Transfers a contextual model to another learner, which may have a different catalogue and different features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...checkpoint import Checkpoint
from ...features.encoder import FeatureEncoder
from ...features.items import ItemEncoder
from ...storage import ids
from .items import ItemSlots
from .layout import REWARD, SHOWN
from .model import Model

_BY_ITEM = ("precisions", "shifts", "tallies")
# A checkpoint replaces a learner's data on an item if it covers this share of the impressions, missed ones included.
_COVERAGE = 0.95


def _decay_since(model: Model, since: np.ndarray | float) -> np.ndarray:
    """Return the factor by which data has decayed since the model's clock stood at `since`."""
    return 0.5 ** ((model.core["clock"] - since) / (model.half_life or np.inf))


def take(items: ItemSlots, model: Model, most_bytes: float, further: dict[str, Any]) -> Checkpoint:
    """Return a checkpoint of the model that also holds the `further` values.

    The items with the least data are left out, so that the remaining precision matrices fit in `most_bytes`.
    """
    arrays = model.arrays
    catalogue = items.catalogue
    known = arrays["precisions"][:, 0]
    count = int(min(np.count_nonzero(known > 0), most_bytes / arrays["precisions"][0].nbytes))
    rows = np.argsort(-known, kind="stable")[:count]
    slots = arrays["slot_of_row"][rows].tolist()
    values = further | {
        "encoder": model.encoder.to_dict(),
        "usual_deviation": float(model.core["usual_deviation"]),
        "described": [[ids.encode(catalogue.clusters[slot]), catalogue.features_in(slot)] for slot in slots],
    }
    kept = _decay_since(model, arrays["faded_at"][rows])[:, None]
    stored = {name: arrays[name][rows] * kept for name in _BY_ITEM}
    stored["feature_sums"] = arrays["feature_sums"].copy()
    stored["priors"] = arrays["priors"][:, [0, -1]]
    stored["shown"] = np.array([items.shown[slot] for slot in slots])
    return Checkpoint(float(model.core["clock"]), [ids.key_of(catalogue.items[slot]) for slot in slots], values, stored)


def adopt(
    checkpoint: Checkpoint, missed: Mapping[Any, tuple[float, float]], items: ItemSlots, old: Model, scale: float | None
) -> tuple[ItemEncoder, Model]:
    """Return a new item encoder, and a model that combines the `old` model with the checkpoint.

    `missed` holds by item the (times shown, reward) that the old model has not learnt from. Where the checkpoint has
    nearly all of an item's impressions, it replaces the old model's data on that item. Otherwise the checkpoint's data
    is scaled down to the missed impressions and added. The model still has to be refitted.
    """
    slots = _place(checkpoint, items)
    item_encoder, item_features = items.encode_all()
    theirs = _as_model(checkpoint, scale)
    checkpoint_has_more = checkpoint.impressions >= old.core["clock"]
    encoder = theirs.encoder.joined(old.encoder) if checkpoint_has_more else old.encoder.joined(theirs.encoder)
    theirs = theirs.rearranged(encoder)
    model = old.rearranged(encoder, item_features, item_encoder.groups, slots)
    model.use_slots(len(items.shown))
    arrays = model.arrays
    rows = arrays["row_of_slot"][slots]

    missed_shown = np.array([missed.get(items.catalogue.items[slot], (0.0, 0.0))[0] for slot in slots])
    had_shown = np.array([items.shown[slot] for slot in slots])
    checkpoint_shown = np.maximum(checkpoint.arrays["shown"], 1e-9)
    replaces = (checkpoint_shown >= _COVERAGE * (had_shown + missed_shown)) | (had_shown == 0)
    share = np.where(replaces, 1.0, np.minimum(missed_shown / checkpoint_shown, 1.0))
    kept = _decay_since(model, arrays["faded_at"])
    kept[rows[replaces]] = 0.0
    local_impressions = arrays["tallies"][:, SHOWN] @ kept
    for name in _BY_ITEM:
        arrays[name] *= kept[:, None]
        arrays[name][rows] += share[:, None] * theirs.arrays[name][: len(slots)]
    # A checkpoint has no moments. The precisions are the same sums, with each impression weighted by its information.
    precisions = arrays["precisions"][rows]
    arrays["moments"][rows] = precisions * (arrays["tallies"][rows, SHOWN] / precisions[:, 0].clip(1e-300))[:, None]

    adopted_impressions = arrays["tallies"][:, SHOWN].sum() - local_impressions
    local_means, adopted_means = (
        sums / max(sums[0], 1e-9) for sums in (arrays["feature_sums"], theirs.arrays["feature_sums"])
    )
    arrays["feature_sums"][:] = local_impressions * local_means + adopted_impressions * adopted_means
    model.core["earned"] = arrays["tallies"][:, REWARD].sum()
    clock = max(checkpoint.impressions, old.core["clock"] + missed_shown.sum())
    arrays["faded_at"][:] = model.core["summed_at"] = model.core["clock"] = clock
    if checkpoint_has_more:
        arrays["priors"][:, [0, -1]] = theirs.arrays["priors"]
        model.core["usual_deviation"] = checkpoint.values["usual_deviation"]
    return item_encoder, model


def _place(checkpoint: Checkpoint, items: ItemSlots) -> list[int]:
    """Return the slots of a checkpoint's items. An item that the catalogue lacks gets a slot that is not on offer."""
    catalogue = items.catalogue
    spare = items.retired
    items.retired = []
    slots = []
    for key, (cluster, features) in zip(checkpoint.keys, checkpoint.values["described"], strict=True):
        slot = catalogue.slots.get(ids.from_key(key))
        if slot is None:
            cluster = ids.decode(cluster) if catalogue.has_clusters else None
            slot = items.fill(spare.pop() if spare else len(items.shown), None, cluster, features)
            items.retired.append(slot)
        slots.append(slot)
    items.retired[:0] = spare
    return slots


def _as_model(checkpoint: Checkpoint, scale: float | None) -> Model:
    """Return a dense model with a slot for each of a checkpoint's items, whose amounts are in units of this `scale`."""
    count = len(checkpoint.keys)
    encoder = FeatureEncoder.from_dict(checkpoint.values["encoder"])
    model = Model(encoder, np.zeros((count + 1, 3)), [0], 0.0)
    model.stays_dense = True
    model.use_slots(count)
    arrays = model.arrays
    for name in _BY_ITEM:
        arrays[name][:count] = checkpoint.arrays[name]
    for name in ("feature_sums", "priors"):
        arrays[name][:] = checkpoint.arrays[name]
    if scale:  # Scores are logarithms, so a change of unit adds a constant to each.
        ratio = checkpoint.values["reward_scale"] / scale
        with_intercept = np.cumsum(np.arange(len(encoder.features)))
        arrays["shifts"] += arrays["precisions"][:, with_intercept] * np.log(ratio)
        arrays["tallies"][:, REWARD:] *= ratio
    return model
