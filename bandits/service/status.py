"""Presents the bandits' summaries and the workers' states, as a page and as Prometheus metrics."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import jinja2
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..abtest.measurement import Ruling
from ..policies.two_level import label
from .heartbeats import WorkerState
from .log_index import RECENT_HOURS
from .placement import Placement
from .summary import Summary

FAULT_KINDS = ("store", "log", "cache", "file")


class BanditStatus(NamedTuple):
    """Everything that the status page and the metrics show about one bandit."""

    name: str
    policy: str
    item_count: int
    are_amounts: bool
    has_holdout: bool
    tells_visitors_apart: bool
    summary: Summary
    states: list[WorkerState]  # one for each worker

    @classmethod
    def of(cls, placement: Placement, summary: Summary, states: Sequence[WorkerState]) -> "BanditStatus":
        """Return a bandit's status, from the `states` of all the bandits."""
        bandit = placement.bandit
        return cls(
            name=placement.name,
            policy=label(bandit.policy),
            item_count=len(bandit.items),
            are_amounts=bool(bandit.reward_scale),
            has_holdout=bandit._holdout is not None,
            tells_visitors_apart=bandit._learner.uses_context or bool(bandit._segments),
            summary=summary,
            states=[state for state in states if state.bandit == placement.name],
        )

    @property
    def faults(self) -> list[tuple[str, int, str]]:
        """Each kind of fault that any worker has, with the number of those workers and one of their messages."""
        messages = {kind: [state.faults[kind] for state in self.states if kind in state.faults] for kind in FAULT_KINDS}
        return [(kind, len(found), found[0]) for kind, found in messages.items() if found]

    @property
    def lost_log_lines(self) -> int:
        return sum(state.lost_log_lines for state in self.states)

    @property
    def sync_age(self) -> float:
        """The most seconds that any worker has gone without a sync."""
        return max(state.sync_age for state in self.states)


def _spell_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M")


def _spell_number(number: float) -> str:
    """Format a number with three significant digits, or without decimals if it is whole or at least 100 in size."""
    return f"{number:,.0f}" if abs(number) >= 100 or number % 1 == 0 else f"{number:#.3g}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bandits.service", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"time": _spell_time, "number": _spell_number}


def render_page(statuses: Sequence[BanditStatus]) -> bytes:
    """Return the status page, which needs no script and no other file."""
    now = datetime.now(UTC).timestamp()
    page = _TEMPLATES.get_template("status.html").render(bandits=statuses, now=now, recent_hours=RECENT_HOURS)
    return page.encode(errors="replace")


def render_metrics(statuses: Sequence[BanditStatus]) -> bytes:
    """Return the bandits' counts and health in Prometheus's text format."""
    return generate_latest(_Metrics(statuses))


class _Metrics(Collector):
    def __init__(self, statuses: Sequence[BanditStatus]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"tlbandit_{name}", meaning, labels=["bandit", *labels])

        impressions = CounterMetricFamily("tlbandit_impressions", "Items shown, by the log.", labels=["bandit"])
        reward = CounterMetricFamily("tlbandit_reward", "Their clicks or amounts, without repeats.", labels=["bandit"])
        is_read = gauge("log_is_read", "1 if the two counters cover the whole log.")
        items = gauge("items", "Items on offer.")
        workers = gauge("workers", "Workers that are serving.")
        faults = gauge("faults", "Workers that have this kind of fault.", "kind")
        sync_age = gauge("sync_age_seconds", "The longest that any worker has gone without a sync.")
        lost_lines = gauge("lost_log_lines", "Lines that the present workers could not write.")
        lift = gauge("holdout_lift", "The measured lift over the holdout, and the ends of its range.", "part")
        decision = gauge("holdout_decision", "1 for the present decision of the holdout's test.", "decision")
        for status in self._statuses:
            name = status.name
            summary = status.summary
            if not summary.error:  # A counter that fell to 0 and came back would look like a burst of traffic.
                impressions.add_metric([name], summary.impressions)
                reward.add_metric([name], summary.reward)
            is_read.add_metric([name], summary.is_complete and not summary.error)
            items.add_metric([name], status.item_count)
            workers.add_metric([name], len(status.states))
            for kind in FAULT_KINDS:
                faults.add_metric([name, kind], sum(kind in state.faults for state in status.states))
            sync_age.add_metric([name], status.sync_age)
            lost_lines.add_metric([name], status.lost_log_lines)
            if result := summary.holdout:
                for ruling in Ruling:
                    decision.add_metric([name, ruling.value], result.decision == ruling)
                for part, value in zip(("value", "low", "high"), result.lift, strict=True):
                    lift.add_metric([name, part], math.nan if result.decision == Ruling.INVALID else value)
        yield from (impressions, reward, is_read, items, workers, faults, sync_age, lost_lines, lift, decision)
