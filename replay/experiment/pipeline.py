"""The pipeline of one run: plan it, simulate its cells, compare them, and write the results folder."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from tlbandit.errors import InputError

from ..arrays import release_free_memory
from ..decide.launch import decide
from ..decide.screening import screen
from ..decide.verdict import Verdict, judge
from ..protocols.log import Log
from ..report.findings import Findings, versions
from ..settings import FILE_KEYS, READING_KEYS, Settings
from ..simulate.cells import Cell
from ..simulate.outcome import Outcome
from .folder import CATALOGUE, Folder
from .handover import describe_catalogue
from .plan import Plan, make_plan
from .runner import Progress, Runner
from .tracing import check_trace, trace
from .workers import LocalWorkers, Study, Workers, code_version

_DIGEST_LENGTH = 32
# A default results folder is named with at most this many characters of the data's name and of the run's digest.
_FOLDER_NAME_LENGTH = 40
_FOLDER_DIGEST_LENGTH = 8


class _CellResult(NamedTuple):
    """A cell, which is one policy with one clustering, together with the outcome of simulating it."""

    cell: Cell
    outcome: Outcome


def run_pipeline(settings: Settings, progress: Progress = lambda *_: None, home: Path | None = None) -> Findings:
    """Carry out a whole run, from reading the data to writing the report, and return its `Findings`.

    Args:
        settings: The run's validated settings.
        progress: A callback that receives the stage's name, the number of finished replicates, and their total.
        home: The folder in which to put a results folder, named after the data and the settings, if `settings.out` is
            None. If both are None, no results are written.
    """
    progress("Reading and clustering", 0, 0)
    plan = make_plan(settings)
    check_trace(plan)
    settings = plan.settings
    stored_settings = plan.stored_settings()
    identity, cache_context = _identify_run(plan, stored_settings)
    path = settings.out
    if path is None and home is not None:
        path = home / _default_folder_name(plan.dataset.name, identity)
    study = Study(plan.protocol, {method: clusters.labels for method, clusters in plan.clusterings.items()})
    input_files = list(plan.dataset.files)
    input_files += [file for file in (settings.experiment, settings.schema_file) if file]

    with ExitStack() as stack:
        workers = stack.enter_context(closing(_start_workers(study, settings)))
        folder = None
        if path:
            folder = Folder(path, identity, stored_settings, settings.overwrite, input_files)
            stack.callback(folder.close)
        runner = Runner(study, cache_context, workers, folder, progress)
        release_free_memory()
        findings = _evaluate(plan, runner, path)
        release_free_memory()
        if folder:
            from ..report.files import render  # It is imported late because matplotlib is slow to import.

            progress("Writing the report", 0, 0)
            files = render(findings) | {CATALOGUE: json.dumps(describe_catalogue(findings))}
            folder.finish(files, _record_details(findings))
    # Closing the workers set the flag that stops simulations. Clear it, because a figure that is drawn later may need
    # to simulate a replicate.
    plan.protocol.horizon.stop[0] = 0
    return findings


def _identify_run(plan: Plan, stored_settings: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the run's identity, and the digest that goes into the cache key of each of its outcomes.

    The identity tells whether a results folder belongs to this run. It covers the settings, the data's fingerprint and
    the code, but not the files' paths or the options for reading them. The digest also leaves out the policies and
    clusterings, because each cell adds its own to its cache key.
    """
    common = {key: value for key, value in stored_settings.items() if key not in (*FILE_KEYS, *READING_KEYS)}
    common["data"] = common.pop("fingerprint")
    if roles := plan.dataset.visits.roles:  # The data's fingerprint does not cover what the columns were taken for.
        common["roles of columns"] = _digest(sorted((name, role.value) for name, role in roles.items()))
    if lists := plan.dataset.visits.digest_of_lists():
        common["candidates and histories"] = lists
    common["code"] = _digest([code_version(), versions()])
    cache_context = _digest({key: value for key, value in common.items() if key not in ("policies", "clusters")})

    identity = common | {"policy code": _digest([cell.identity for cell in plan.cells if cell.own_code])}
    custom_assignments = [entry for entry in stored_settings["clusters"] if not isinstance(entry, str)]
    if custom_assignments:  # They list every item, so only their digest is kept.
        identity["clusters"] = [*(plan.settings.clusters or ()), _digest(custom_assignments)]
    return identity, cache_context


def _default_folder_name(dataset_name: str, identity: dict[str, Any]) -> str:
    """Return a name for a results folder, such as "ratings-1a2b3c4d", that is the same whenever the run is repeated."""
    stem = re.split("[.:]", dataset_name)[0]
    slug = re.sub(r"\W+", "-", stem)[:_FOLDER_NAME_LENGTH]
    return f"{slug}-{_digest(identity)[:_FOLDER_DIGEST_LENGTH]}"


def _digest(value: Any) -> str:
    """Return a hexadecimal hash of `repr(value)`. The order of a dict's keys therefore affects it."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def _start_workers(study: Study, settings: Settings) -> Workers:
    """Return the workers that will run the simulations: on a Dask cluster if the settings name one, or else local."""
    if not settings.dask:
        return LocalWorkers(study, settings.jobs or 1)
    try:
        from .dask_workers import DaskWorkers
    except ImportError as error:
        raise InputError('--dask needs the dask extra: in a clone, pip install ".[dask]"') from error
    return DaskWorkers(study, settings.dask)


def _evaluate(plan: Plan, runner: Runner, path: Path | None) -> Findings:
    """Simulate and rank the plan's cells, and return `Findings` with the verdict and, for a log, a launch decision.

    Cells whose estimates are withheld, for confounding or too little overlap, are not ranked and come last. `path` is
    the results folder, which is only noted in the findings.
    """
    protocol = plan.protocol
    replicate_count = protocol.fixed_replicates or plan.settings.replicates

    def simulate(cells: Sequence[Cell], replicates: range) -> list[Outcome]:
        """Return each cell's outcome. Replicates beyond the run's number are the extra ones that confirm a verdict."""
        stage = "Confirming" if replicates.start >= replicate_count else "Replaying"
        return runner.outcomes(cells, replicates, stage)

    def is_ranked(outcome: Outcome) -> bool:
        """Return whether the outcome's estimates may be shown."""
        return not (isinstance(protocol, Log) and protocol.withholds(outcome))

    if plan.settings.stop_early and protocol.can_stop_early:
        outcomes = screen(protocol, plan.cells, simulate, replicate_count, is_ranked)
        protocol.notes += _stopping_notes(outcomes, replicate_count)
    else:
        outcomes = simulate(plan.cells, range(replicate_count))
    resumed_count = runner.resumed
    estimated: list[_CellResult] = []
    withheld: list[_CellResult] = []
    for cell, outcome in zip(plan.cells, outcomes, strict=True):
        if is_ranked(outcome):
            estimated.append(_CellResult(cell, outcome))
        else:
            withheld.append(_CellResult(cell, outcome))

    estimated.sort(key=lambda result: (-result.outcome.scores.mean(), result.cell.segments, result.cell.label))
    # Ranking the withheld cells would give their estimates away, so the policy that needs no tuning goes first.
    withheld.sort(key=lambda result: result.cell.policy_name != "hierarchical")
    if estimated:
        ranked_cells = [result.cell for result in estimated]
        ranked_outcomes = [result.outcome for result in estimated]
        verdict = judge(protocol, ranked_cells, ranked_outcomes, simulate, replicate_count)
        # The extra replicates may have changed the leader, so move it to the front.
        estimated.sort(key=lambda result: result.cell is not verdict.best)
    else:
        first, *others = [result.cell for result in withheld]
        verdict = Verdict(first, others)

    decision = None
    if isinstance(protocol, Log):
        contenders = [outcome for cell, outcome in estimated if cell is verdict.best or cell in verdict.tied]
        decision = decide(protocol, verdict, contenders)
    traced_cells = [cell for cell in plan.cells if any(cell is result.cell for result in estimated)]
    results = estimated + withheld
    return Findings(
        settings=plan.settings,
        dataset=plan.dataset,
        protocol=protocol,
        clusterings=plan.clusterings,
        cells=[result.cell for result in results],
        outcomes=[result.outcome for result in results],
        estimated_count=len(estimated),
        verdict=verdict,
        decision=decision,
        folder=path,
        resumed=resumed_count,
        picks=trace(plan, traced_cells),
    )


def _stopping_notes(outcomes: Sequence[Outcome], replicate_count: int) -> list[str]:
    """Return a note on how many of the `outcomes` were stopped before `replicate_count`, or none if none was."""
    stopped = sum(len(outcome.scores) < replicate_count for outcome in outcomes)
    if not stopped:
        return []
    return [
        f"{stopped:,} of the {len(outcomes):,} policies in the table fell clearly behind, so their simulation stopped "
        f"early. To simulate all of them in full, add --replicates {replicate_count}."
    ]


def _record_details(findings: Findings) -> dict[str, Any]:
    """Return the entries that a finished run adds to `run.json`: its verdict, and any launch decision and evidence."""
    verdict = findings.verdict
    details: dict[str, Any] = {}
    if launch := findings.launch:
        details["decision"] = launch.decision
        details["launch"] = asdict(launch)
    if findings.evidence:
        details["evidence"] = findings.evidence
    return details | {
        "origins": findings.origins,
        "verdict": {
            "best": verdict.best.label,
            "tied": [cell.label for cell in verdict.tied],
            "confirmed": verdict.confirmed and asdict(verdict.confirmed),
            "gains": {role: asdict(gain) for role, gain in verdict.gains.items()},
            "sentences": findings.verdict_sentences,
        },
    }
