"""Experiment files, results folders and resuming."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pandas as pd
import pytest

import replay
from replay.experiment import clusterings
from tlbandit import InputError

from ..samples import COMMAND, catalogue

QUICK = ["--rounds", 200, "--replicates", 5, "--policy", "ucb1", "--clusters", "category"]
POLICY = """
import os, time, helper
class Slow:
    def __init__(self, arms, rng):
        with open("started", "a") as log:
            log.write(".")
        while os.path.exists("hold"):
            time.sleep(0.02)
    def select(self):
        return helper.ARM
    def update(self, arm, reward):
        pass
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_flags_override_the_file_whose_paths_are_its_own(cli, shop):
    Path("plans").mkdir()
    Path("plans/e.toml").write_text(
        'data = "../ratings.csv"\npolicies = ["ucb1"]\nclusters = "none"\nrounds = 50\nreplicates = 3'
    )
    assert cli("run", "--experiment", "plans/e.toml", "--rounds", 70, "--out", "out")[0] == 0
    assert pd.read_csv("out/results.csv").iloc[0, :4].tolist() == ["ucb1", "none", 70, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("polices = ['ucb1']", "e.toml: unknown setting 'polices'; did you mean 'policies'"),
        ("rounds = 'ten'", "e.toml: rounds = 'ten'"),
        ("rounds = true", "should be a number"),
        ("policies = []", "at least 1 item"),
        ("policies = [3]", "3"),
        ("seed = 1\nrounds = ", "line 2|end of document"),
        ("data = 5", "should be a path"),
    ],
)
def test_typos_in_the_file(tmp_path, text, message):
    (tmp_path / "e.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        replay.run(experiment=tmp_path / "e.toml")


def test_a_folder_repeats_its_run_and_notices_changed_data(cli, shop):
    cli("run", *shop, *QUICK, "--seed", 4, "--min-rating", 2, "--out", "first")
    assert cli("run", "--experiment", "first/settings.toml", "--out", "second")[0] == 0
    assert Path("first/results.csv").read_text() == Path("second/results.csv").read_text()
    record = json.loads(Path("first/run.json").read_text())
    assert record["tlbandit_results_format"] == 3 and "numba" in record["versions"]
    pd.read_csv(shop[0])[1:].to_csv(shop[0], index=False)
    status, _, err = cli("run", "--experiment", "first/settings.toml", "--out", "third")
    assert status == 2 and "is not the data" in err


@pytest.mark.parametrize("change", ["rounds", "seed", "min-rating", "data", "items"])
def test_another_run_neither_overwrites_silently_nor_reuses_stale_cells(cli, shop, change):
    cli("run", *shop, *QUICK, "--out", "out")
    before, flags = Path("out/results.csv").read_text(), []
    if change == "data":
        pd.read_csv(shop[0])[::2].to_csv(shop[0], index=False)
    elif change == "items":
        catalogue(60).assign(category=list("ab") * 30).to_csv(shop[2], index=False)
    else:
        flags = [f"--{change}", 3]
    flags = [*QUICK[2 * (change == "rounds") :], *flags]
    status, _, err = cli("run", *shop, *flags, "--out", "out")
    assert status == 2 and "--overwrite" in err and Path("out/results.csv").read_text() == before
    cli("run", *shop, *flags, "--out", "out", "--overwrite")
    cli("run", *shop, *flags, "--out", "clean")
    assert Path("out/results.csv").read_text() == Path("clean/results.csv").read_text() != before


def test_other_peoples_files_and_running_runs_are_left_alone(cli, shop):
    Path("out").mkdir()
    Path("out/results.csv").write_text("mine")
    assert "not from tlbandit" in cli("run", *shop, *QUICK, "--out", "out")[2]
    with filelock.FileLock("out/.lock"):
        assert "another run" in cli("run", *shop, *QUICK, "--out", "out", "--overwrite")[2]
    assert Path("out/results.csv").read_text() == "mine"


def test_an_unfinished_runs_cells_are_not_lost_to_another_run(cli, shop):
    cli("run", *shop, *QUICK, "--out", "out")
    Path("out/results.csv").unlink()
    assert "other seed" in cli("run", *shop, *QUICK, "--seed", 1, "--out", "out")[2]


@pytest.mark.parametrize("damage", [b"", b'{"tlbandit_res', b"[1]", b'{"tlbandit_results_format": 1}', b"\xff\0"])
def test_overwrite_gets_past_a_damaged_record(cli, shop, damage):
    cli("run", *shop, *QUICK, "--out", "out")
    Path("out/run.json").write_bytes(damage)
    status, _, err = cli("run", *shop, *QUICK, "--out", "out")
    assert status == 2 and "damaged" in err and "--overwrite" in err and Path("out/results.csv").exists()
    assert cli("run", *shop, *QUICK, "--out", "out", "--overwrite")[0] == cli("export", "out", "--out", "b")[0] == 0


def test_a_damaged_cell_is_played_again(cli, shop):
    cli("run", *shop, *QUICK, "--out", "out")
    before = Path("out/results.csv").read_text()
    for path in Path("out/cells").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert cli("run", *shop, *QUICK, "--out", "out")[0] == 0 and Path("out/results.csv").read_text() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_finishes_what_is_missing(shop, tmp_path, monkeypatch, stop):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(POLICY)
    Path("helper.py").write_text("ARM = 0")
    Path("hold").touch()
    command = [*COMMAND, "run", *map(str, [*shop, *QUICK]), "--policy", "mine.Slow", "--jobs", "1", "--out"]
    with subprocess.Popen(
        [*command, "out"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: Path("started").exists() and any(Path("out/cells").glob("*.npz")))
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (130, -9) and not Path("out/results.csv").exists()
    (finished,) = Path("out/cells").iterdir()
    written = finished.stat().st_mtime_ns
    Path("hold").unlink()
    assert "already finished 1 of the table's rows" in subprocess.check_output([*command, "out"], text=True)
    assert finished.stat().st_mtime_ns == written
    if stop == signal.SIGKILL:
        subprocess.check_output([*command, "unbroken"])
        assert Path("out/results.csv").read_text() == Path("unbroken/results.csv").read_text()
    else:  # a change in a module that the policy imports is a change of policy
        before = Path("out/results.csv").read_text()
        Path("helper.py").write_text("ARM = 1 + 1")
        assert "other policy code" in subprocess.run([*command, "out"], capture_output=True, text=True).stderr
        subprocess.check_output([*command, "out", "--overwrite"])
        assert Path("out/results.csv").read_text() != before


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_ends_a_long_replicate_and_its_threads(jobs):
    program = f"""
import signal, threading, replay
from replay.simulate.simulator import Simulator
signal.signal(signal.SIGINT, signal.default_int_handler)
start, playing = Simulator.set_rates, set()
def started(*arguments):
    start(*arguments)
    playing.add(threading.current_thread())
    print(flush=True)
Simulator.set_rates = started
try:
    replay.run("world:items=9000,spread=0", policies="bayes-ucb", clusters="category", rounds=10**9, jobs={jobs})
except KeyboardInterrupt:
    [thread.join() for thread in list(playing)]
    print("ended")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0].strip() == "ended"
        finally:
            process.kill()


def test_clusterings_are_cached_by_content_and_seed(monkeypatch, tmp_path):
    monkeypatch.setitem(os.environ, "TLBANDIT_CACHE", str(tmp_path))
    fits, fit = [], clusterings.clustering.fit
    monkeypatch.setattr(clusterings.clustering, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    method = clusterings.Method("kmeans", "3")
    counts = []
    for items, seed in [(catalogue(30), 0), (catalogue(30), 0), (catalogue(30), 1), (catalogue(30, seed=1), 0)]:
        clusterings.fit_all([method], items, seed)
        counts.append(len(fits))
    assert counts == [1, 1, 2, 3]


def test_a_policy_that_fails_in_another_process_is_a_clear_error(cli, shop, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("faulty.py").write_text("def policy(arms, rng):\n    return 1 / 0")
    status, _, err = cli("run", *shop, *QUICK, "--policy", "faulty.policy", "--jobs", 2, "--out", "out")
    assert status == 2 and "faulty.py, line 2" in err and not Path("out/results.csv").exists()
