"""`tlbandit serve` beside an empty FastAPI route that takes the same body, and its memory over many requests."""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from fastapi import FastAPI
from pydantic import BaseModel

from bandits import Bandit, Contextual

from .common import print_table

ITEMS, CANDIDATES, PAGE = 1_000, 50, 4
CONNECTIONS = 8
CLICK_EVERY = 5  # pages, in the long run
DECIDE = "/v1/bandits/policy/decide"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class EmptyBody(BaseModel):
    k: int
    visitor: dict[str, str | int]
    among: dict[str, dict[str, float]]


empty = FastAPI()


@empty.post(DECIDE)
async def nothing(body: EmptyBody) -> dict:
    return {}


def request(path: str, body: dict) -> bytes:
    text = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
    return f"{head}\r\n\r\n{text}".encode()


def page_requests(count: int = 2_000) -> list[bytes]:
    rng = np.random.default_rng(0)
    requests = []
    for number in range(count):
        scores = np.sort(rng.normal(size=CANDIDATES))[::-1].round(4)
        items = rng.choice(ITEMS, CANDIDATES, replace=False)
        among = {f"sku-{item}": {"score": score} for item, score in zip(items, scores.tolist(), strict=True)}
        visitor = {"user": number, "device": ("phone", "desktop")[number % 2]}
        requests.append(request(DECIDE, {"k": PAGE, "visitor": visitor, "among": among}))
    return requests


async def load(port: int, requests: list[bytes], count: int, clicks: bool = False) -> tuple[float, np.ndarray]:
    """Ask for `count` pages over kept connections. Return the pages a second, and each one's seconds."""
    numbers = iter(range(count))
    latencies = np.empty(count)

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

        async def call(sent: bytes) -> bytes:
            writer.write(sent)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            return await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))

        for number in numbers:
            start = time.perf_counter()
            reply = await call(requests[number % len(requests)])
            latencies[number] = time.perf_counter() - start
            if clicks and number % CLICK_EVERY == 0:
                first = json.loads(reply)["decisions"][0]
                await call(request("/v1/bandits/policy/reward", {"id": first["id"], "item": first["item"]}))
        writer.close()

    start = time.perf_counter()
    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))
    return count / (time.perf_counter() - start), latencies


@contextmanager
def running(command: list[str], folder: str) -> Iterator[tuple[int, psutil.Process]]:
    """Yield the port and the process of a server with one worker."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([sys.executable, *command, *options], cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield port, psutil.Process(server.pid)
        finally:
            server.terminate()


async def load_while_looking(port: int, requests: list[bytes], count: int) -> tuple[float, np.ndarray]:
    """Do as `load` does, while the status page is opened once a second."""
    pages = asyncio.create_task(load(port, requests, count))
    while not pages.done():
        await asyncio.to_thread(lambda: _DIRECT.open(f"http://127.0.0.1:{port}/").read())
        await asyncio.wait([pages], timeout=1)
    return pages.result()


def in_turns(ports: dict[str, int], requests: list[bytes]) -> dict[str, list]:
    """Return each server's results over ten turns. They take turns because the machine's speed varies."""
    runs: dict[str, list] = {name: [] for name in ports}
    for _ in range(11):
        for name, port in ports.items():
            runs[name].append(asyncio.run(load(port, requests, 4_000)))
    return {name: results[1:] for name, results in runs.items()}  # The first turn only warms them up.


def print_rates(runs: dict[str, list]) -> None:
    """Print each server's median rate, as a share of the first one's too, and its latencies."""
    rates = {name: np.median([rate for rate, _ in results]) for name, results in runs.items()}
    baseline = next(iter(rates.values()))
    rows = []
    for name, results in runs.items():
        latencies = 1_000 * np.percentile(np.concatenate([seconds for _, seconds in results]), [50, 99])
        rows.append([name, f"{rates[name]:,.0f}", f"{rates[name] / baseline:.0%}", *(f"{ms:.1f}" for ms in latencies)])
    header = ["Server", "Requests a second", "Share of the empty route's rate", "Median ms", "99th percentile, ms"]
    print_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000, help="pages in the run that follows the memory")
    options = parser.parse_args()
    requests = page_requests()
    ours = ["-m", "replay", "serve", "policy.bandit"]
    theirs = ["-m", "uvicorn", "benchmarks.service:empty", "--no-access-log", "--log-level", "warning"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other_folder:
        for place in (folder, other_folder):
            Bandit(Contextual(), [f"sku-{item}" for item in range(ITEMS)]).save(Path(place, "policy.bandit"))
        with running(ours, folder) as (port, server):
            megabytes = []
            for _ in range(10):
                asyncio.run(load(port, requests, options.requests // 10, clicks=True))
                megabytes.append(f"{server.memory_info().rss / 1e6:.0f}")
            counts = [f"{options.requests // 10_000 * step:,}k" for step in range(1, 11)]
            print_table(["Pages", *counts], [["The worker's MB", *megabytes]])

            with running(ours, other_folder) as (new_port, _), running(theirs, folder) as (empty_port, _):
                ports = {
                    "An empty FastAPI route": empty_port,
                    "`tlbandit serve`, after those pages": port,
                    "`tlbandit serve`, with a new bandit": new_port,
                }
                runs = in_turns(ports, requests)
                while_looking = asyncio.run(load_while_looking(new_port, requests, 20_000))
                print_rates(runs | {"The new bandit, with its status page open": [while_looking]})


if __name__ == "__main__":
    main()
