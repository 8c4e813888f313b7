"""The `tlbandit cluster` command, which clusters the items and describes each cluster."""

from pathlib import Path
from typing import Any

import click

from tlbandit.commands.running import Command
from tlbandit.errors import counted

from .options import given_settings, item_options, seed_option, table_options

_MAX_CLUSTERS_SHOWN = 200


@click.command(cls=Command, short_help="Group the items and show what each cluster holds.")
@click.argument("data", nargs=-1)
@item_options
@click.option("--clusters", "name", required=True, metavar="NAME", help="As for run, such as kmeans:17.")
@click.option("--out", type=Path, metavar="FILE.csv", help="Where to write the columns item and cluster.")
@seed_option
@table_options
def cluster(name: str, out: Path | None, seed: int, **given: Any) -> None:
    """Group the items of DATA as a run with the same seed would."""
    import numpy as np

    from clustering import describe, parse_clustering

    from ..experiment.clusterings import fit_all
    from ..report.spreadsheets import check_table_output, protect_inputs, write_csv
    from ..schema.needs import Needs
    from ..settings import resolve
    from .terminal import say, say_list, show, show_schema

    method = parse_clustering(name)
    check_table_output(out)
    settings = resolve(given_settings(given))
    needs = Needs(item_columns=[method.setting] if method.kind == "column" else [])
    loader = settings.loader(needs, items_suffice=True)
    dataset = loader.load(settings.data, settings.items, settings.text, settings.vectors)
    protect_inputs(out, dataset.files)
    clusters = fit_all([method], dataset.items, seed)[method.source]
    if method.shuffled:
        clusters = clusters.shuffled(np.random.default_rng(seed))
    if out:
        write_csv(out, dataset.items[["item"]].assign(cluster=clusters.assignment))
    item_count = counted(len(dataset.items), "item")
    cluster_count = counted(len(clusters.names), "cluster")
    say([f"{dataset.name}: {item_count} in {cluster_count} ({name})"], style="bold")
    table = describe([clusters], dataset.items, dataset.popularity)[0]
    show(table, numeric=["items"], most=_MAX_CLUSTERS_SHOWN)
    say_list("Notes:", dataset.notes)
    show_schema(dataset.schema)
