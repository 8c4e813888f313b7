"""A real `tlbandit serve` on 127.0.0.1, for tests to call."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from ..servers import free_port

PROGRAM = [sys.executable, "-c", "from tlbandit.commands.serving import main; main()"]


class Reply(NamedTuple):
    status: int
    body: object
    headers: dict


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, folder, *arguments, workers=1, token=""):
        self.folder, self.workers, self.token, self.port = folder, workers, token, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._options = [*map(str, arguments), "--host", "127.0.0.1", f"--port={self.port}", f"--workers={workers}"]

    def __enter__(self):
        environment = os.environ | {"TLBANDIT_TOKEN": self.token}
        with (self.folder / "output.txt").open("a") as output:
            command = [*PROGRAM, "serve", *self._options]
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=output, stderr=output)
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.process.terminate()
            raise
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.output
        with suppress(ConnectionError):
            return self.call("GET", "/health").body["workers"] == self.workers

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0 and "Traceback" not in self.output, self.output

    @property
    def output(self):
        return (self.folder / "output.txt").read_text()

    def worker_processes(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if child.status() != "zombie" and "spawn_main" in " ".join(child.cmdline())]

    def call(self, method, path, body=None, headers=()):
        """Each call has a connection of its own, so that any worker may answer it."""
        usual = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
        sent = {name: value for name, value in (usual | dict(headers)).items() if value is not None}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict | list) else body, sent)
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.headers.get_content_type() == "application/json"
        return Reply(response.status, json.loads(text) if is_json else text, response.headers)

    def decide(self, name="policy", **body):
        reply = self.call("POST", f"/v1/bandits/{name}/decide", body)
        assert reply.status == 200, reply
        return reply.body["decisions"]

    def reward(self, decision, name="policy", **body):
        return self.call("POST", f"/v1/bandits/{name}/reward", {"id": decision["id"], "item": decision["item"]} | body)

    def metrics(self, name="policy"):
        families = text_string_to_metric_families(self.call("GET", "/metrics").body)
        samples = [sample for family in families for sample in family.samples if sample.labels["bandit"] == name]
        return {
            " ".join(
                [sample.name.removeprefix("tlbandit_"), *(v for k, v in sample.labels.items() if k != "bandit")]
            ): sample.value
            for sample in samples
        }
