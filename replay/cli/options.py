"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

RESULTS_HOME = Path("tlbandit-results")  # Without --out, a command makes its folder here.


def given_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Return a command's parameters without the empty tuples that click passes for unused repeatable ones."""
    return {key: value for key, value in given.items() if value != ()}


def _parse_columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Any] | None:
    """Return `--column ROLE=NAME` values as a dict from lower-case role to a name or a list, or None if there are none.

    Raises:
        click.BadParameter: If a value is not of that form.
    """
    names_by_role: dict[str, list[str]] = {}
    for value in values:
        role, _, name = value.partition("=")
        if not role or not name:
            raise click.BadParameter(f"{value!r} should be ROLE=NAME, such as item=SKU")
        names_by_role.setdefault(role.strip().lower(), []).append(name)
    return {role: names if len(names) > 1 else names[0] for role, names in names_by_role.items()} or None


def _option_group(*options: Callable) -> Callable:
    """Return one decorator that adds all the click `options` to a command, so that its help lists them in order."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


encoding_option = click.option("--encoding", metavar="NAME", help="The files' encoding, if the guess is wrong.")
table_options = _option_group(
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="ROLE=NAME",
        callback=_parse_columns,
        help="A column's role, such as item=SKU, context=device or outcome=opened. Without a header, give its place, "
        "as in item=2. Repeatable.",
    ),
    click.option("--schema", metavar="FILE.toml", help="Every column's role, as an earlier run saved it."),
    click.option("--ignore", multiple=True, metavar="COLUMN", help="A column not to use. Repeatable."),
    encoding_option,
    click.option(
        "--impression-event",
        multiple=True,
        metavar="NAME",
        help="In a stream, the event that shows an item. Repeatable.",
    ),
    click.option("--reward-event", multiple=True, metavar="NAME", help="The event that rewards it. Repeatable."),
    click.option(
        "--join-window",
        metavar="TIME",
        help="How long after its impression a reward may come, such as 30m. [default: 1d]",
    ),
    click.option(
        "--anonymous", multiple=True, metavar="ID", help="A user ID that stands for unknown visitors. Repeatable."
    ),
)
item_options = _option_group(
    click.option("--items", metavar="FILE", help="Item file: item, and any of title, category, text, tags."),
    click.option("--text", metavar="FILE", help="Synopses: item and text."),
    click.option(
        "--vectors", metavar="FILE", help="Embeddings, for vectors:K and contextual: item and columns of numbers."
    ),
)
test_options = _option_group(
    click.option("--variant", metavar="COLUMN", help="The column of an A/B test's variants. [default: by its name]"),
    click.option("--control", metavar="NAME", help="The variant that is the control. [default: by its name]"),
    click.option(
        "--split",
        metavar="90/10|any",
        help="The test's intended shares: the control's first, or by name as in old=90/new=10. [default: equal]",
    ),
)
reward_option = click.option("--reward", metavar="COLUMN", help="A log's column of amounts to earn, such as revenue.")
users_option = click.option("--users", metavar="FILE", help="User file: user, and attributes such as age.")
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="The same seed gives the same result.",
)
