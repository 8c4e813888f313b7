"""Writes a sample of everything that a release stores, and what the release itself reads back from it.

Run it with that release installed, and with redis-server on PATH: python make_samples.py FOLDER
"""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import redis

import replay
from bandits import Bandit, Contextual, parse_policy
from bandits.personal import Recommender

POLICIES = [
    *("random", "first", "epsilon-greedy:0.3", "ucb1", "ucb2:0.5", "bayes-ucb", "thompson", "kl-ucb", "softmax:0.2"),
    *("exp3:0.2", "hierarchical", "hierarchical:half-life=60", "thompson:half-life=40/ucb2:0.3", "hierarchical/exp3"),
]
MODELS = ["taste", "popular", "ease", "svd:3", "knn", "item-knn", "rules", "art1", "linucb", "cases", "tree", "neural"]
ITEMS = ["a", "7", 7, (1, 2)]
VISITORS = [{"device": "phone"}, {"device": "desk"}]


def serve(bandit, rounds, **visitor):
    picks = []
    for turn in range(rounds):
        picks.append(bandit.select(**visitor))
        bandit.update(picks[-1], (turn * 7 + 3) % 20 < int(picks[-1]) % 9)
    return picks


def knowledge(bandit, **visitor):
    return [[repr(belief.id), *belief[3:6]] for belief in bandit.beliefs(**visitor)]


def save_bandits():
    for number, name in enumerate(POLICIES):
        for clustered in (True,) if "/" in name else (False, True):
            bandit = Bandit(parse_policy(name), range(9), {i: i % 3 for i in range(9)} if clustered else None, seed=1)
            serve(bandit, 150)
            bandit.add(17, 5 if clustered else None)
            bandit.remove(4)
            serve(bandit, 5)
            bandit.select()
            bandit.save(path := f"{number}-{'clustered' if clustered else 'flat'}.bandit")
            loaded = Bandit.load(path)
            yield (
                path,
                {"policy": name, "items": loaded.items, "beliefs": knowledge(loaded), "next": serve(loaded, 120)},
            )


def save_odd_bandits():
    items = [7, "7", 7.5, (7, ("a", None)), b"7", uuid.UUID(int=7), np.int32(8), 2**70]
    bandit = Bandit(parse_policy("thompson"), items)
    bandit.update("7", 0)
    bandit.click("d1", "7")
    bandit.save("ids.bandit")
    bandit = Bandit(parse_policy("ucb1"), ["a", "b"], seed=0)
    bandit.add("gone")
    bandit.remove("gone")
    bandit.save("requeued.bandit")
    bandit = Bandit.load("requeued.bandit")
    bandit.add("new")
    bandit.save("requeued.bandit")
    return list(map(repr, items))


def slim_down(results):
    for bulky in ("cells", "figures"):
        shutil.rmtree(f"{results}/{bulky}")
    for bulky in ("report.html", "curves.csv", ".lock"):
        Path(results, bulky).unlink(missing_ok=True)
    stored = Path(results, "settings.toml")
    stored.write_text(stored.read_text().replace(str(Path.cwd()), ".."))


def save_results():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"item": rng.integers(6, size=900), "device": rng.choice(["phone", "desk"], 900)})
    log["click"] = 1 * (rng.random(900) < np.where(log["item"] == (log["device"] == "phone"), 0.7, 0.1))
    log.to_csv("log.csv", index=False)
    pd.DataFrame({"item": range(6), "category": list("xyz") * 2}).to_csv("items.csv", index=False)
    policies, clusters = ["thompson:half-life=900/ucb1", "hierarchical"], ["none", "category"]
    settings = {"items": "items.csv", "segments": "device", "rounds": 300, "replicates": 5}
    replay.run("log.csv", policies=policies, clusters=clusters, out="results", **settings)
    slim_down("results")
    exported = replay.export("results", policy=policies[0], clusters="category", segments="device")
    return {"policy": str(exported.policy), "beliefs": [knowledge(exported, visitor=own) for own in VISITORS]}


def save_segmented():
    replay.export("results", segments="device").save("segmented.bandit")
    with Bandit.load("segmented.bandit", seed=3).log_to("decisions.jsonl").share("counts.sqlite") as bandit:
        for turn in range(12):
            slate = bandit.decide_many(2, visitor=VISITORS[turn % 2])
            if turn % 3 == 0:
                bandit.click((clicked := slate[0]).id, clicked.item)
        bandit.sync()
        bandit.save("segmented-shared.bandit")
    loaded = Bandit.load("segmented-shared.bandit")
    return {
        "click": [clicked.id, clicked.item],
        "counts": [[loaded.for_visitor(own).counts(item) for item in loaded.items] for own in VISITORS],
        "next": [serve(loaded, 30, visitor=own) for own in VISITORS],
    }


def fill_store(store, saved):
    """One worker closes, and one is saved and then dies."""
    with Bandit(parse_policy("thompson"), ITEMS).share(store, every=None) as closed:
        closed.update_many([("a", 1), (7, 0.5), (7, 0), ((1, 2), 0)])
        closed.click("d1", (1, 2))
    dead = Bandit(parse_policy("thompson"), ITEMS).share(store, every=None)
    dead.update("a", 0)
    dead.sync()
    dead.save(saved)
    dead.update("7", 1)
    dead.sync()
    return [dead.counts(item) for item in ITEMS]


def dump_sqlite(name):
    with closing(sqlite3.connect(f"{name}.sqlite")) as database:
        Path(f"{name}.sql").write_text("\n".join(database.iterdump()) + "\n")
    Path(f"{name}.sqlite").unlink()


@contextmanager
def dumped_redis(name):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            yield (url := f"redis://127.0.0.1:{port}")
            client = redis.Redis.from_url(url, decode_responses=True)
            read = {
                "hash": client.hgetall,
                "string": client.get,
                "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
            }
            keys = {key: [client.type(key), read[client.type(key)](key)] for key in sorted(client.keys())}
            Path(f"{name}.json").write_text(json.dumps(keys, indent=1))
        finally:
            server.terminate()


def save_stores():
    counts = fill_store("counts.sqlite", "sqlite-worker.bandit")
    dump_sqlite("counts")
    with dumped_redis("redis") as url:
        assert fill_store(url, "redis-worker.bandit") == counts
    return counts


FILMS = {item: {"genre": "xy"[item % 2], "year": 1990 + item} for item in range(6)}


def people(count):
    """Those on phones like the odd items, and those in the north like item 0."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        visitor = {"device": VISITORS[rng.integers(2)]["device"], "rooms": int(rng.integers(1, 5))}
        visitor |= {"latitude": float(rng.uniform(40, 60)), "card": int(rng.integers(4e15, 5e15))}
        chances = np.where(np.arange(7) % 2 == (visitor["device"] == "phone"), 0.3, 0.05)
        chances[0] += 0.5 * (visitor["latitude"] > 53)
        yield visitor, rng.random() < chances


def serve_people(bandit, count, amount=None):
    for turn, (visitor, clicks) in enumerate(people(count)):
        for decision in bandit.decide_many(2, visitor=visitor):
            if clicks[decision.item]:
                bandit.click(decision.id, decision.item, amount)
        if bandit.sync_status and turn % 50 == 49:
            bandit.sync()


def knowledge_of_people(bandit):
    return [knowledge(bandit, visitor=visitor) for visitor, _ in people(4)]


def save_contextual_bandits():
    for name, policy, scale in (("contextual", Contextual(), None), ("amounts", Contextual(half_life=900), 40)):
        bandit = Bandit(policy, FILMS, {item: item % 3 for item in FILMS}, 1, scale, FILMS)
        serve_people(bandit, 600, scale)
        bandit.add(6, 0, {"genre": "x"})
        bandit.remove(3)
        bandit.select_many(2)
        bandit.save(path := f"{name}.bandit")
        yield path, knowledge_of_people(Bandit.load(path))


def fill_contextual_store(store):
    """The long one has a snapshot with a model in it, and the short one only its entries."""
    known = {}
    for name, count in (("long", 600), ("short", 150)):
        with Bandit(Contextual(), FILMS, seed=1, features=FILMS).share(store, name, None) as bandit:
            serve_people(bandit, count)
            bandit.add(6, features={"genre": "y"})
        with Bandit(Contextual(), FILMS, seed=1, features=FILMS).share(store, name, None) as bandit:
            known[name] = knowledge_of_people(bandit)
    return known


def save_contextual_stores():
    known = fill_contextual_store("contextual.sqlite")
    dump_sqlite("contextual")
    with dumped_redis("contextual-redis") as url:
        return {"sqlite": known, "redis": fill_contextual_store(url)}


def save_contextual_results():
    rows = [visitor | {"item": n % 6, "click": int(clicks[n % 6])} for n, (visitor, clicks) in enumerate(people(900))]
    settings = {"clusters": "none", "rounds": 100, "replicates": 2}
    replay.run(pd.DataFrame(rows), policies="contextual", out="contextual-results", **settings)
    slim_down("contextual-results")
    return knowledge_of_people(replay.export("contextual-results"))


def save_awkward_log():
    bandit = Bandit(parse_policy("random"), ["", "a", "b"], seed=0).log_to("awkward.jsonl")
    for turn in range(9):
        decision = bandit.decide(among=["", "a", "b"], visitor={"query": "cut \ud83d" if turn == 4 else "whole"})
        bandit.click(decision.id, decision.item, turn % 3 == 0)


def save_recommenders():
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((30, 6)) < np.where(np.arange(6) % 2 == np.arange(30)[:, None] % 2, 0.8, 0.2))
    chosen, items = pd.DataFrame({"user": user, "item": item.astype(str)}), pd.read_csv("items.csv", dtype=str)
    users = pd.DataFrame({"user": range(30), "device": ["phone", "desk"] * 15})
    for name in MODELS:
        Recommender.fit(name, chosen, items, users).save(f"{name.partition(':')[0]}.model")
    chosen.to_csv("chosen.csv", index=False)
    for name in ("thompson", "hierarchical"):
        options = ["--user", "0", "--policy", name, "--clusters", "category", "--save", f"{name}.model"]
        command = [sys.executable, "-m", "replay", "recommend", "chosen.csv", "--items", "items.csv", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    Path("chosen.csv").unlink()
    for path in sorted(Path().glob("*.model")):
        yield path.name, Recommender.load(path).visit(["0"], VISITORS[0], seed=1).recommend(3)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    expected = {"bandits": dict(save_bandits()), "ids": save_odd_bandits(), "results": save_results()}
    expected |= {"segmented": save_segmented(), "store": save_stores(), "recommenders": dict(save_recommenders())}
    expected |= {"contextual": dict(save_contextual_bandits()), "contextual stores": save_contextual_stores()}
    expected |= {"contextual results": save_contextual_results()}
    save_awkward_log()
    Path("expected.json").write_text(json.dumps(expected))
    os._exit(0)  # the dead workers must not sync on the way out
