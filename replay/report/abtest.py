"""An A/B test's measurement as a table."""

import numpy as np
import pandas as pd

from bandits.abtest.assignment import Unit
from bandits.abtest.measurement import Measurement, Ruling
from bandits.abtest.sentences import spell_lift, spell_probability
from tlbandit.errors import shortened

from .wording import rate_decimals


def results_table(found: Measurement) -> pd.DataFrame:
    """Return a row for each A/B variant, control first, with its traffic, CTR, lift and probability of being best."""
    sizes = {"users": found.split.sizes.astype(int)} if found.split.unit is Unit.USER else {}
    return pd.DataFrame(
        {
            "variant": found.test.labels,
            **sizes,
            "impressions": found.impressions.round().astype(int),
            found.units.column: found.rewards,
            "ctr": found.rates,
            "lift": found.lifts.value,
            "lift_low": found.lifts.low,
            "lift_high": found.lifts.high,
            "p_best": found.p_best,
            "share": found.split.sizes / found.split.sizes.sum(),
            "next_share": found.next_share,
        }
    )


def readable_results(found: Measurement) -> pd.DataFrame:
    """Return the results as text for display, best first after any control.

    Those of an invalid test have only what was counted.
    """
    table = results_table(found)
    shown = pd.DataFrame({"variant": [shortened(label) for label in table["variant"]]})
    size = "users" if "users" in table else "impressions"
    shown[size] = table[size].map("{:,}".format)
    decimals = rate_decimals(table["ctr"].max(), is_amount=bool(found.units.name))
    shown[found.units.rate] = [f"{rate:,.{decimals}f}" for rate in table["ctr"]]
    if found.ruling is Ruling.INVALID:
        return shown
    role = "leader" if found.test.control is None else "control"
    variants = range(len(table))
    shown["lift (95% range)"] = [role if row == found.reference else spell_lift(found, row) for row in variants]
    shown["P(best)"] = table["p_best"].map(spell_probability)
    shown["next share"] = table["next_share"].map("{:.1%}".format)
    order = np.lexsort([-found.rates, -found.p_best, found.is_challenger])
    return shown.iloc[order]
