"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    for value in values:
        if not all(value.partition("=")):
            raise click.BadParameter(f"{value!r} should be ROLE=NAME, such as item=SKU")
    return {role.strip().lower(): name for role, _, name in (value.partition("=") for value in values)} or None


def _together(*options: Callable) -> Callable:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


encoding_option = click.option("--encoding", metavar="NAME", help="The files' encoding, if the guess is wrong.")
table_options = _together(
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="ROLE=NAME",
        callback=_pairs,
        help="A column with an unusual name, such as item=SKU. Repeatable.",
    ),
    encoding_option,
)
item_options = _together(
    click.option("--items", metavar="FILE", help="Item file: item, and any of title, category, text, tags."),
    click.option("--text", metavar="FILE", help="Synopses: item and text."),
    click.option("--vectors", metavar="FILE", help="Embeddings for vectors:K: item and columns of numbers."),
)
users_option = click.option("--users", metavar="FILE", help="User file: user, and attributes such as age.")
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="The same seed gives the same result.",
)
