import os
import random
import secrets
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from .servers import redis_server, store  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Fresh caches, shared with worker processes and subprocesses through the environment.
    if not hasattr(config, "workerinput"):
        scratch = tempfile.mkdtemp(prefix="tlbandit-tests-")
        os.environ.update(NUMBA_CACHE_DIR=f"{scratch}/numba", TLBANDIT_CACHE=f"{scratch}/cache")
        # The workers already fill the cores, so a numerical library's idle threads must not spin on them.
        os.environ.update(OPENBLAS_THREAD_TIMEOUT="16", OMP_WAIT_POLICY="passive")
        config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))


@pytest.fixture(autouse=True)
def seeded_entropy(monkeypatch):
    """What has no seed, such as an export, still draws the same in every run of a test. A fork draws its own."""
    parent, stream = os.getpid(), random.Random(0)
    monkeypatch.setattr(
        "numpy.random.bit_generator.randbits",
        lambda bits: stream.getrandbits(bits) if os.getpid() == parent else secrets.randbits(bits),
    )


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TLBANDIT_TEST_DATA"):
        pytest.skip("set TLBANDIT_TEST_DATA to the folder of real data sets (docs/internals.md)")
    return Path(os.environ["TLBANDIT_TEST_DATA"]).resolve()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. Gives its status, output and errors."""
    from replay.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def shop(tmp_path):
    """Arguments that name a small ratings file and its item file."""
    from .samples import catalogue, interactions, spread_rates

    interactions(spread_rates(60), users=200).to_csv(tmp_path / "ratings.csv", index=False)
    catalogue(60).to_csv(tmp_path / "items.csv", index=False)
    return [tmp_path / "ratings.csv", "--items", tmp_path / "items.csv"]
