import csv
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from replay import Shop
from replay.report import tables

from ..samples import catalogue

HOSTILE = ["<script>document.title='hacked'</script>", "=1+1", r"$\frac$ [bold]x[/y] & 100%"]


def inspect_page(path, width):
    """What a browser makes of the page, with the network cut."""
    browser_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser_path:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page(
            viewport={"width": width, "height": 800}, offline=True
        )
        faults = []
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(Path(path).resolve().as_uri())
        assert not faults and page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return {
            "text": page.text_content("body"),
            "first screen": page.evaluate(
                "[...document.querySelectorAll('h1, h2, p, li, img')]"
                ".filter(part => part.getBoundingClientRect().bottom <= 800).map(part => part.innerText || "
                "part.tagName)"
            ),
            "headings": page.locator("h2").all_inner_texts(),
            "images": page.locator("img").count(),
            "heat": page.locator(".heat td").count(),
        }


def test_a_small_report_on_a_phone_with_hostile_text(cli, shop):
    catalogue(60).assign(title=HOSTILE * 20, category=HOSTILE * 20).to_csv(shop[2], index=False)
    options = [
        "--policy",
        "thompson",
        "--clusters",
        "none",
        "--clusters",
        "category",
        "--rounds",
        400,
        "--replicates",
        6,
    ]
    assert cli("run", *shop, *options, "--out", "out")[0] == 0
    page = inspect_page("out/report.html", 360)
    assert page["headings"][0] == "Verdict" and (page["images"], page["heat"]) == (6, 2)
    assert all(text in page["text"] for text in HOSTILE)
    assert len([ElementTree.parse(path) for path in Path("out/figures").glob("*.svg")]) == 7
    status, out, _ = cli("cluster", *shop, "--clusters", "category", "--out", "assigned.csv")
    assert status == 0 and "[bold]x[/y]" in out
    for path in ("out/clusters.csv", "assigned.csv"):
        cells = {cell for row in csv.reader(Path(path).read_text().splitlines()) for cell in row}
        assert "'=1+1" in cells and "=1+1" not in cells


@pytest.mark.parametrize("width", [390, 1_280])
def test_a_logs_first_screen_is_the_decision_in_plain_words(cli, width):
    Shop().history(10_000).rename(columns={"revenue": HOSTILE[0]}).to_csv("events.csv", index=False)
    options = ["--policy", "hierarchical", "--rounds", 500, *["--reward", HOSTILE[0]] * (width > 1_000)]
    out = cli("run", "events.csv", *options, "--out", "out")[1]
    parts = inspect_page("out/report.html", width)["first screen"]
    parts = parts[: parts.index("The comparison in detail")] if "The comparison in detail" in parts else parts
    text = " ".join(parts)
    assert out.startswith(parts[1]) and parts[1] in ("Launch", "Unsure") and "IMG" in parts
    assert all(
        words in text for words in ("a week", "Next step", "visitors, or", "What this assumes", "3 items a page")
    )
    assert not re.search(r"\b(cells?|flat|replicates?|shuffled)\b", text + out.partition("\n\n")[0])


def test_a_report_of_266_cells(cli, shop):
    policies = [f"--policy=epsilon-greedy:{step / 20}" for step in range(19)]
    clusters = ["--clusters=none", *(f"--clusters=kmeans:{count}" for count in range(2, 15))]
    assert cli("run", *shop, *policies, *clusters, "--rounds", 100, "--replicates", 3, "--out", "out")[0] == 0
    assert inspect_page("out/report.html", 360)["heat"] == 266
    assert Path("out/results.md").read_text().count("|\n") == 268


def test_markdown_and_latex_escape_names():
    table = pd.DataFrame({"policy": ["a_b|<i>&%"], "95% interval": ["1-2"]})
    assert r"| a\_b\|\<i\>\&% | 1-2 |" in tables.markdown(table)
    assert (
        r"a\_b" in tables.latex(table)
        and r"\&\% & 1-2" in tables.latex(table)
        and r"95\% interval" in tables.latex(table)
    )
