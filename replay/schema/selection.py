"""Chooses, from a file's first rows, which of its columns without a role are worth reading in full."""

from collections.abc import Sequence

import numpy as np

from bandits.storage.decisions import PAGE_FIELDS
from tlbandit import names
from tlbandit.contingency import p_of_independence

from ..io.cells import as_numbers
from ..io.columns import Wanted
from ..io.pieces import SAMPLE_ROWS
from ..io.table import Table
from . import roles
from .anonymous import second_id, visitor_columns
from .association import MOST_LEVELS, levels_of
from .counts import may_hold_sums, with_test_counts
from .details import item_details
from .inquiry import Inquiry
from .lists import columns_of_lists, unnest
from .needs import Needs
from .pages import page_column
from .reports import holds_figures
from .returns import amount_columns, possible_returns
from .sampling import possible_weights
from .schema import NamedColumns
from .times import time_columns
from .variant_column import may_hold_variants

_CONFOUNDER_P_VALUE = 0.01  # A column may be a confounder if the item depends on it with a p-value under this.
_MAX_CONFOUNDERS_READ = 30
_CONTEXT_COLUMNS_READ = 16  # This many columns may be read as context even if the item does not depend on them.
# A column with many values gets a second, stricter test, if they average more than this many rows each.
_MIN_ROWS_PER_VALUE = 3
_VALUE_BUCKETS = 4 * MOST_LEVELS
_BUCKETED_P_VALUE = 1e-4
_LABEL_COLUMNS_READ = 8  # The first few text columns of a report are read, since they may mark its totals.


def worth_reading(sample: Table, wanted: Wanted, needs: Needs, named: NamedColumns) -> set[str]:
    """Return the keys of the columns without a role that should be read in full, judging by a file's first rows.

    They are the columns that the user named, that may get a role, that describe the items, or that a log may need.
    """
    if not len(sample):
        return set()
    sample = roles.with_settled(sample, named)
    keys: set[str | None] = {*sample.settled, *columns_of_lists(sample)}
    key_by_header = {sample.headers[key]: key for key in sample.others}
    sample = unnest(sample, wanted, Inquiry(named))
    keys.update(key_by_header.get(sample.headers[role]) for role in sample.roles)
    sample = sample.first_rows(SAMPLE_ROWS)
    candidates = roles.candidate_columns(sample)
    keys.update(candidates, [second_id(sample)], possible_weights(sample))
    if "time" in sample or needs.is_history:
        keys.update(time_columns(sample))
    if "event" in sample or any(roles.may_hold_events(sample, key) for key in candidates):
        # These may join rewards to impressions.
        keys.update(time_columns(sample), visitor_columns(sample)[:2])
        keys.update([sample.find(names.USUAL_NAMES["request"]), sample.find(names.SESSIONS)])
        keys.update(roles.possible_subtypes(sample))
    if needs.reward:
        keys.update(amount_columns(sample).values())
    if needs.test.is_required:
        keys.update(map(sample.find, [names.PARTICIPANTS, names.CONVERSIONS, names.PERIODS, names.TEST_IDS]))
        sample = with_test_counts(sample)
    if "item" in sample:
        may_be_a_log = "click" in sample or "event" in sample or "click-time" in sample or "impressions" in sample
        if may_be_a_log or may_hold_sums(sample) or any(roles.may_record_clicks(sample, key) for key in candidates):
            keys.update(_columns_of_a_log(sample, needs))
        keys.update(possible_returns(sample), item_details(sample, needs.item_columns, wanted.renamed).values())
    return {key for key in keys if key}


def _columns_of_a_log(sample: Table, needs: Needs) -> set[str | None]:
    """Return the keys of the columns with a known use, of the likeliest confounders, and of a few more for context.

    Their number is limited so that memory does not grow with the width of the file.
    """
    keys = _columns_with_known_use(sample, needs)
    if needs.test.is_required and len(sample) >= SAMPLE_ROWS and "impressions" not in sample:
        # An A/B test is randomised, so its analysis needs no confounder or context columns.
        return keys
    p_values = _dependence_p_values(sample, [key for key in sample.others if key not in keys])
    strongest_first = sorted(p_values, key=p_values.__getitem__)
    confounders = [key for key in strongest_first if p_values[key] < _CONFOUNDER_P_VALUE]
    keys.update(confounders[:_MAX_CONFOUNDERS_READ])

    has_propensities = "propensity" in sample and not np.all(as_numbers(sample.columns["propensity"]) == 1)
    is_small_log = len(sample) < SAMPLE_ROWS
    if needs.personal or is_small_log or not has_propensities:
        keys.update(list(p_values)[:_CONTEXT_COLUMNS_READ])
    if "impressions" in sample or may_hold_sums(sample):
        labels = [key for key in sample.others if not holds_figures(sample, key)]
        keys.update(sample.others if is_small_log else labels[:_LABEL_COLUMNS_READ])
    return keys


def _columns_with_known_use(sample: Table, needs: Needs) -> set[str | None]:
    """Return the keys of the attributes that the run needs, and of columns such as the time, page or variant.

    The set may also hold None, for a kind of column that was not found.
    """
    keys = {
        *time_columns(sample),
        page_column(sample),
        sample.find(names.SESSIONS),
        *(key for key in sample.others if may_hold_variants(sample, key, needs.test)),
        sample.find(names.CANDIDATES),
        *(sample.find([names.plain(name)]) for name in needs.attributes),
        *(sample.find([name]) for name in names.KINDS_OF_CLICK),
    }
    if "user" not in sample:
        keys.update(visitor_columns(sample)[:1])
    if "position" not in sample:
        keys.update(key for key in sample.others if names.POSITION.fullmatch(sample.name(key)))
    if "tlbandit_log" in sample:
        keys.update(key for key in ("time", *PAGE_FIELDS) if key in sample.others)
    return keys


def _dependence_p_values(sample: Table, keys: Sequence[str]) -> dict[str, float]:
    """Return, by key and in the order of `keys`, the p-value of a test that the item is independent of the column.

    A column whose values are all rare, such as an ID, is left out unless the item clearly depends on it.
    """
    item = sample.values("item").codes
    p_values = {}
    for key in keys:
        values = sample.values(key)
        levels = levels_of(values)
        is_constant = len(values.names) == 1  # It is kept, because it may vary later in the file.
        if levels.any() or is_constant:
            p_values[key] = p_of_independence(item, levels[values.codes])
        if MOST_LEVELS < len(values.names) < len(sample) / _MIN_ROWS_PER_VALUE:
            # In a column of many values, such as cities, production may pick by each value. Pooling the rare values
            # would hide that, so the test is repeated with the values hashed into buckets.
            p_value = p_of_independence(item, values.codes % _VALUE_BUCKETS)
            if p_value < min(p_values.get(key, 1.0), _BUCKETED_P_VALUE):
                p_values[key] = p_value
    return p_values
