"""The `tlbandit segments` command, which runs subgroup discovery on a table and lists the rules that it finds."""

from pathlib import Path
from typing import Any

import click

from tlbandit.commands.running import Command
from tlbandit.errors import InputError

from .options import encoding_option, seed_option

_MEASURES = click.Choice(["sensitivity", "unusualness", "confidence", "significance"])


@click.command(cls=Command, short_help="Find the groups of visits that stand out.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--target", required=True, metavar="COLUMN[=VALUE]", help="The outcome. Without a value: yes, or each in turn."
)
@click.option(
    "--out", type=Path, metavar="FILE.csv", help="Where to write the rules. A page, FILE.html, goes beside it."
)
@click.option("--ignore", multiple=True, metavar="COLUMN", help="A column not to use. Repeatable.")
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="The most rules to list."
)
@click.option(
    "--objective",
    "objectives",
    type=_MEASURES,
    multiple=True,
    default=["sensitivity", "unusualness"],
    show_default=True,
    help="Give two or more.",
)
@click.option(
    "--min-confidence", type=click.FloatRange(0, 1), metavar="X", help="[default: a tenth above the overall rate]"
)
@click.option(
    "--labels",
    type=click.IntRange(2, 15),
    multiple=True,
    default=[3, 5],
    show_default=True,
    metavar="N",
    help="Fuzzy labels for each column of numbers. Repeatable.",
)
@click.option("--even-labels", is_flag=True, help="Space them evenly, and not by quantiles.")
@click.option(
    "--evaluations",
    type=click.IntRange(100, 10**7),
    default=10_000,
    show_default=True,
    metavar="N",
    help="Rules to try.",
)
@seed_option
@encoding_option
def segments(files: tuple[str, ...], target: str, out: Path | None, **options: Any) -> None:
    """List short rules that describe the rows of FILE with an unusual share of the target."""
    from bandits.storage.files import write_text

    from .. import segmenting
    from ..io.reading import files_of
    from ..report.spreadsheets import check_table_output, protect_inputs, write_csv
    from ..report.subgroups import LEGEND, PAGE_MARK, readable_rules, render_rules
    from .terminal import say, show

    check_table_output(out)
    page = out.with_suffix(".html") if out else None
    name = Path(files[0]).name
    for output in (out, page):
        protect_inputs(output, files_of(files))
    if page and page.exists():
        is_earlier_page = page.is_file() and PAGE_MARK in page.read_text("utf-8", "replace")
        if not is_earlier_page:
            raise InputError(
                f"the page {page} would replace a file that this command did not write; choose another --out"
            )
    rules = segmenting.segments(files, target, **options)
    if out and page:
        write_text(page, render_rules(name, rules))
        write_csv(out, rules)
    heading, *notes = rules.attrs["notes"]
    say([f"{name}: {heading}"], style="bold")
    if len(rules):
        table = readable_rules(rules)
        show(table, numeric=table.columns.difference(["rule", "target"]))
        say([LEGEND])
    say(notes)
    if out:
        say([f"Rules: {out}", f"Page:  {page}"])
