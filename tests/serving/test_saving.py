import copy
import multiprocessing
import pickle
import time
import uuid

import numpy as np
import pytest

from bandits import Bandit, Random, Thompson
from bandits.storage import archive
from tlbandit import InputError

from ..samples import Cycle
from .test_bandit import every_policy, make, serve


@every_policy
def test_a_restored_bandit_goes_on_as_if_never_stopped(name, clustered, tmp_path):
    def history(bandit):
        serve(bandit, 700)
        bandit.add(500, 9 if clustered else None)
        bandit.remove(5)
        serve(bandit, 4)
        return [bandit.select() for _ in range(3)]

    unbroken, saved = make(name, clustered, 400), make(name, clustered, 400)
    assert history(unbroken) == history(saved)
    saved.save(tmp_path / "b")
    restored = [Bandit.load(tmp_path / "b"), pickle.loads(pickle.dumps(saved)), copy.deepcopy(saved), saved]
    expected = serve(unbroken, 1_500, seed=1)
    assert all(serve(bandit, 1_500, seed=1) == expected for bandit in restored)


def test_loads_draw_their_own_numbers_unless_asked(tmp_path):
    def twice(**options):
        first, second = (serve(Bandit.load(tmp_path / "b", **options), 9) for _ in range(2))
        return first == second

    make("thompson", False, 1_000, seed=None).save(tmp_path / "b")
    assert (twice(), twice(seed=1), twice(resume=True)) == (False, True, True)
    make("thompson", False, 1_000, seed=1).save(tmp_path / "b")
    assert (twice(), twice(resume=False)) == (True, False)


def test_ids_keep_their_type(tmp_path):
    items = [7, "7", "007", 7.5, (7, ("a", None)), b"7", uuid.UUID(int=7), np.int32(8), np.str_("x"), 2**70, "\ud800"]
    Bandit(Thompson(), items, {item: item for item in items}).save(tmp_path / "b")
    assert list(map(repr, Bandit.load(tmp_path / "b").items)) == list(map(repr, items))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    Bandit(Random(), ["a"]).save(tmp_path / "b")
    for bandit in (Bandit(Random(), [object()]), Bandit(Cycle, ["x"])):
        with pytest.raises(TypeError):
            bandit.save(tmp_path / "b")
    assert Bandit.load(tmp_path / "b").items == ["a"] and len(list(tmp_path.iterdir())) == 1


def test_a_copy_of_a_plain_policy_is_its_own():
    bandit = Bandit(Cycle, list("abc"))
    bandit.update("a", 1)
    twin = pickle.loads(pickle.dumps(bandit))
    twin.update("b", 1)
    assert (bandit.select(), twin.select()) == ("b", "c")


def test_cut_damaged_and_foreign_files(tmp_path):
    make("thompson", True).save(tmp_path / "b")
    good = (tmp_path / "b").read_bytes()
    np.savez(tmp_path / "other.npz", counts=[1])
    flipped = good.replace(b'"items": [0, 3', b'"items": [3, 0')
    for content in (b"", good[:100], good[:-30], flipped, pickle.dumps({}), (tmp_path / "other.npz").read_bytes()):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(InputError, match="not a file saved by tlbandit, or is cut short"):
            Bandit.load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"tlbandit_format": 99}, {}, "newer tlbandit"),
        ({"policy": [{"class": "os.system", "settings": {}}]}, {}, "unknown policy"),
        ({"ids": {"items": [1], "clusters": None, "removed": []}}, {}, "damaged"),
        ({}, {"newcomers": np.array([1, 1])}, "damaged"),
        ({}, {"level0.extra": np.zeros(1)}, "'extra' was added or dropped"),
        ({}, {"order": np.full(15, 10**6, np.int32)}, "damaged"),
        ({}, {"last_pick": np.array([10**9])}, "damaged"),
        ({}, {"arm.shown": np.full(15, np.nan)}, "damaged"),
    ],
)
def test_files_that_do_not_add_up(tmp_path, header, arrays, message):
    own_header, own_arrays = make("thompson", True).__getstate__().to_archive()
    accounts = [own_header["accounts"][0] | header]
    arrays = {f"0/learner/{name}": array for name, array in arrays.items()}
    archive.write(tmp_path / "b", own_header | header | {"accounts": accounts}, own_arrays | arrays)
    with pytest.raises(InputError, match=message):
        Bandit.load(tmp_path / "b")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kill_9_during_100_saves_always_leaves_a_file_that_loads(tmp_path):
    bandit, path = make("thompson", True, 2_000), tmp_path / "b"
    bandit.update(0, 1)
    bandit.save(path)

    def keep_saving():
        while True:
            bandit.update(0, 1)
            bandit.save(path)

    for attempt in range(100):
        child = multiprocessing.get_context("fork").Process(target=keep_saving)
        child.start()
        deadline = time.monotonic() + 20
        while not any(tmp_path.glob(".b.*.partial")):
            assert time.monotonic() < deadline
        time.sleep(attempt % 10 / 3_000)
        child.kill()
        child.join()
        shown, reward = Bandit.load(path).counts(0)
        assert shown == reward >= 1
        for leftover in tmp_path.glob(".b.*.partial"):
            leftover.unlink()
