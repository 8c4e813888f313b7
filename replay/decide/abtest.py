"""Measures the A/B test that a log holds."""

import numpy as np

from bandits.abtest.measurement import Measurement
from bandits.abtest.rows import ExperimentRows

from ..logged.data import LoggedData
from ..logged.traffic import weeks_of


def measure(log: LoggedData) -> Measurement:
    """Analyse the A/B test in a log, and return each variant's mean reward and its lift over any control.

    Rows that have no variant are left out.
    """
    assert log.experiment is not None
    is_inside = log.experiment.variant >= 0
    data = log if is_inside.all() else log.take(np.flatnonzero(is_inside))
    assert data.experiment is not None
    weeks = weeks_of(data)
    rows = ExperimentRows(
        test=data.experiment,
        reward=data.reward,
        count=data.count if data.is_summed else None,
        user=data.user,
        page=data.page,
        position=data.position,
        time=data.time,
        has_dates=data.clock is not None and data.clock.has_dates,
        sample_count=data.effective_count if data.sampling.is_uneven else None,
        units=data.units,
        days=weeks and 7 * weeks,
        outside_impressions=log.impressions - data.impressions,
    )
    return Measurement.of(rows)
