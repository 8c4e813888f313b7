from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tlbandit.errors import InputError, counted

from .options import Command, given_settings, item_options, seed_option, table_options, users_option


@click.command(cls=Command, short_help="Recommend items to one user, with reasons.")
@click.argument("data", nargs=-1)
@click.option("--user", required=True, metavar="ID", help="A user who is not in DATA gets the cold-start answer.")
@click.option("--policy", default="taste", show_default=True, metavar="NAME", help="A recommender, or a bandit policy.")
@click.option("--clusters", metavar="NAME", help="For a bandit policy. [default: category, if there are any]")
@click.option(
    "--top", type=click.IntRange(1, 10_000), default=10, show_default=True, metavar="N", help="How many items."
)
@item_options
@users_option
@click.option("--min-rating", type=float, metavar="X", help="Only ratings of X or more count as chosen.")
@click.option("--save", type=Path, metavar="FILE", help="Also save the fitted model, for Recommender.load.")
@click.option("--rules", type=Path, metavar="FILE.csv", help="With --policy rules: write the rules that it found.")
@click.option("--groups", type=Path, metavar="FILE.csv", help="With --policy rules: write each user's group.")
@seed_option
@table_options
def recommend(
    user: str,
    policy: str,
    clusters: str | None,
    top: int,
    save: Path | None,
    rules: Path | None,
    groups: Path | None,
    **given: Any,
) -> None:
    """Fit a recommender to all of DATA, and list what it would show one user."""
    import numpy as np
    import pandas as pd

    from bandits.personal import Recommender
    from bandits.personal.model import rating_matrix
    from clustering.clusters import column_text

    from ..experiment.plan import make_plan
    from ..protocols.top_n import TopN
    from ..report.spreadsheets import check_output, check_table_output, protect_inputs, write_csv
    from ..settings import resolve
    from ..simulate.per_user import fit_model
    from .terminal import say, show

    check_output(save)
    for output in filter(None, (rules, groups)):
        check_table_output(output)
        if policy.partition(":")[0].strip().lower() != "rules" or rules == groups:
            raise InputError("--rules and --groups are for --policy rules, and each needs a file of its own")
    if save and save.exists():
        try:
            Recommender.load(save)
        except InputError:
            raise InputError(f"--save {save} would replace a file that is not a saved recommender") from None
    plan = make_plan(
        resolve(
            {"protocol": TopN.name, "rounds": 1, "policies": policy, "clusters": clusters, **given_settings(given)}
        ),
        whole_catalogue=True,
    )
    if len(plan.cells) > 1:
        raise InputError(f"--policy {policy} is a sweep, and this takes one policy")
    dataset, histories, (cell,) = plan.dataset, plan.protocol.histories, plan.cells  # type: ignore[attr-defined]
    labels = None if cell.is_flat else plan.clusterings[cell.method.source].labels
    for output in filter(None, (rules, groups)):
        protect_inputs(output, dataset.files)
    events, ratings = dataset.events, None
    if "rating" in events:
        ratings = rating_matrix(events["user"], events["item"], events["rating"], histories.hits.shape)
    model = fit_model(
        cell, labels, replace(histories.training(histories.hits, slice(None), given["seed"]), ratings=ratings)
    )
    items = dataset.items["item"].tolist()
    recommender = Recommender(model, items, column_text(dataset.items, "title"))
    if save:
        recommender.save(save)
    if rules:
        listed = recommender.rules()
        write_csv(rules, listed.assign(antecedent=listed["antecedent"].map("|".join)))
    if groups:
        visits = (
            recommender.visit([items[item] for item in histories.of(row)]) for row in range(len(dataset.user_ids))
        )
        write_csv(groups, pd.DataFrame({"user": dataset.user_ids, "group": [visit.group() for visit in visits]}))
    rows = np.flatnonzero(dataset.user_ids == user.strip())
    history = [items[item] for row in rows for item in histories.oldest_first(row)]
    attributes = (
        {}
        if dataset.users is None or user.strip() not in dataset.users.index
        else dataset.users.loc[user.strip()].to_dict()
    )
    visit = recommender.visit(history, attributes, given["seed"])
    if ratings is not None and len(rows):  # also those that were too low to count as chosen
        visit._visitor.ratings = dict(zip(ratings[rows].indices.tolist(), ratings[rows].data.tolist(), strict=True))
    found = pd.DataFrame(visit.recommend(top), columns=["item", "title", "reason"])
    predicted = list(map(visit.predicted_rating, found["item"]))
    if any(own is not None for own in predicted):
        found.insert(2, "predicted rating", ["" if own is None else f"{own:.1f}" for own in predicted])
    known = (
        f"who chose {counted(len(history), 'item')}"
        if len(rows)
        else f"who is unknown to {dataset.name}, so this is the cold-start answer"
    )
    say([f"{policy} for user {user}, {known}"], style="bold")
    say([*dataset.notes, *filter(None, [model.caveat])])
    found.insert(0, "rank", range(1, len(found) + 1))
    show(found, numeric=["rank", "predicted rating"], most=top)
