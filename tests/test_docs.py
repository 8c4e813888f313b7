"""Runs each page's examples in order, and the released manual's, in a folder with the files that they name."""

import importlib
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from .evaluation.test_segments import population
from .reading.test_shapes import stream
from .samples import click_log, spread_rates

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|toml|csv|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


EXAMPLES = {page.name: BLOCK.findall(page.read_text()) for page in PAGES if BLOCK.search(page.read_text())}
RELEASED = json.loads((ROOT / "tests/stored/2/manual.json").read_text())
EXAMPLES |= {f"0.2.0 {name}": blocks for name, blocks in RELEASED.items()}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples(page, cli, shop, monkeypatch):
    monkeypatch.setattr("replay.decide.contest._MOST_DOUBLINGS", 0)  # close cells need not be settled here
    monkeypatch.syspath_prepend(Path.cwd())
    for module in ("mine", "plain"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    click_log(spread_rates(60), 6_000).to_csv("log.csv", index=False)
    population("log", True)["data"].to_csv("visits.csv", index=False)
    stream("shown", "purchase")[0].drop(columns="request_id").to_csv("events.csv", index=False)
    Path("shop.csv").write_text("Kunde;Artikel\n1;a\n2;a\n2;b\n")
    Path("table.csv").write_text(
        "width,kind\n" + "".join(f"{row % 30},{'abc'[row % 30 // 10]}\n" for row in range(300))
    )
    decisions = []
    for language, text in EXAMPLES[page]:
        if named := re.match(r"# (\w+\.\w+)\n", text):
            Path(named[1]).write_text(text[named.end() :] if language == "csv" else text)
        elif language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                program, *arguments = shlex.split(line)
                status, out, errors = cli(*arguments)
                assert (program, status) == ("tlbandit", 0), errors
                decisions.append(out.partition(":")[0])
    if page == "tutorial.md":  # It says what these commands decide.
        assert (decisions[0], decisions[2]) == ("Launch", "Ship")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]


def test_the_table_of_constants_has_the_codes_values():
    rows = re.findall(r"^\| `([\w.]+)\.([A-Z_]+)` \| ([\d.]+) ", (ROOT / "docs/model.md").read_text(), re.MULTILINE)
    assert len(rows) > 40
    for module, name, value in rows:
        package = "" if module.startswith("bandits.") else "replay."
        assert getattr(importlib.import_module(package + module), name) == pytest.approx(float(value), rel=2e-3), name
