"""An error about an output path names the option that gave the path."""

from pathlib import Path

import pytest

RECOMMEND = ["recommend", "ratings.csv", "--user", 1, "--policy", "rules"]
CSV_OUTPUTS = [
    (RECOMMEND, "--rules"),
    (RECOMMEND, "--groups"),
    ([*RECOMMEND, "--rules", "rules.csv"], "--groups"),
    (["estimate", "log.csv"], "--out"),
]
OUTPUTS = [*CSV_OUTPUTS, (RECOMMEND, "--save"), (["export", "results"], "--out")]


@pytest.mark.parametrize(("command", "option"), OUTPUTS)
def test_a_folder_is_refused(cli, command, option):
    Path("folder").mkdir()
    status, _, error = cli(*command, option, "folder")
    assert status == 2 and f"{option} folder is a folder" in error


@pytest.mark.parametrize(("command", "option"), OUTPUTS)
def test_a_path_in_a_missing_folder_is_refused(cli, command, option):
    path = Path("missing", "file.csv")
    status, _, error = cli(*command, option, path)
    assert status == 2 and f"{option} {path}: there is no folder missing" in error


@pytest.mark.parametrize(("command", "option"), CSV_OUTPUTS)
def test_the_extension_of_another_format_is_refused(cli, command, option):
    status, _, error = cli(*command, option, "table.xlsx")
    assert status == 2 and f"{option} table.xlsx: the output is CSV" in error


@pytest.mark.parametrize("other", ["--save", "--groups"])
def test_two_outputs_cannot_share_a_file(cli, other):
    status, _, error = cli(*RECOMMEND, "--rules", "table.csv", other, Path("table.csv").resolve())
    assert status == 2 and "each need a file of their own" in error
