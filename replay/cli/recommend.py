"""The `tlbandit recommend` command, which fits a recommender and lists its top items for one user."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tlbandit.commands.running import Command
from tlbandit.errors import InputError, counted

from .options import given_settings, item_options, seed_option, table_options, users_option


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
    from .terminal import say, say_list, show, show_schema

    # Check the outputs before any slow work.
    check_output(save, "--save")
    csv_outputs = {option: path for option, path in (("--rules", rules), ("--groups", groups)) if path}
    for option, output in csv_outputs.items():
        check_table_output(output, option)
        if policy.partition(":")[0].strip().lower() != "rules":
            raise InputError("--rules and --groups are for --policy rules")
    outputs = [path.resolve() for path in (save, rules, groups) if path]
    if len(set(outputs)) < len(outputs):
        raise InputError("--save, --rules and --groups each need a file of their own")
    if save and save.exists():
        try:
            Recommender.load(save)
        except InputError:
            raise InputError(f"--save {save} would replace a file that is not a saved recommender") from None

    # Read the data and cluster the items, as a top-N run of this one policy would.
    options = {"protocol": TopN.name, "rounds": 1, "policies": policy, "clusters": clusters, **given_settings(given)}
    plan = make_plan(resolve(options), whole_catalogue=True)
    if len(plan.cells) > 1:
        raise InputError(f"--policy {policy} is a sweep, and this takes one policy")
    dataset = plan.dataset
    histories = plan.protocol.histories  # type: ignore[attr-defined]
    (cell,) = plan.cells
    labels = None if cell.is_flat else plan.clusterings[cell.method.source].labels
    for output in csv_outputs.values():
        protect_inputs(output, dataset.files)

    # Fit the model to every user, with nothing held out.
    events = dataset.events
    ratings = None
    if "rating" in events:
        ratings = rating_matrix(events["user"], events["item"], events["rating"], histories.hits.shape)
    training = histories.training(histories.hits, slice(None), given["seed"])
    model = fit_model(cell, labels, replace(training, ratings=ratings))
    items = dataset.items["item"].tolist()
    recommender = Recommender(model, items, column_text(dataset.items, "title"))

    # Write the files that were asked for.
    if save:
        recommender.save(save)
    if rules:
        rule_table = recommender.rules()
        write_csv(rules, rule_table.assign(antecedent=rule_table["antecedent"].map("|".join)))
    if groups:
        user_groups = []
        for row in range(len(dataset.user_ids)):
            chosen = [items[item] for item in histories.of(row)]
            user_groups.append(recommender.visit(chosen).group())
        write_csv(groups, pd.DataFrame({"user": dataset.user_ids, "group": user_groups}))

    # Recommend to the one user. `user_rows` is empty if the user has no events in the data.
    user_id = user.strip()
    user_rows = np.flatnonzero(dataset.user_ids == user_id)
    history = [items[item] for row in user_rows for item in histories.oldest_first(row)]
    attributes = {}
    if dataset.users is not None and user_id in dataset.users.index:
        attributes = dataset.users.loc[user_id].to_dict()
    visit = recommender.visit(history, attributes, given["seed"])
    if ratings is not None and len(user_rows):
        # The model gets all of the user's ratings, including those too low for the item to count as chosen.
        user_ratings = ratings[user_rows]
        visit._visitor.ratings = dict(zip(user_ratings.indices.tolist(), user_ratings.data.tolist(), strict=True))
    table = pd.DataFrame(visit.recommend(top), columns=["item", "title", "reason"])
    predicted = list(map(visit.predicted_rating, table["item"]))
    if any(rating is not None for rating in predicted):
        table.insert(2, "predicted rating", ["" if rating is None else f"{rating:.1f}" for rating in predicted])
    table.insert(0, "rank", range(1, len(table) + 1))

    if len(user_rows):
        about_user = f"who chose {counted(len(history), 'item')}"
    else:
        about_user = f"who is unknown to {dataset.name}, so this is the cold-start answer"
    say([f"Recommendations by {policy} for user {user}, {about_user}."], style="bold")
    show(table, numeric=["rank", "predicted rating"], most=top)
    say_list("Notes:", [model.caveat, *dataset.notes])
    show_schema(dataset.schema)
