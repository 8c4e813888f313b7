import ctypes
import logging
import resource
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from unittest import mock

import pytest
import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def fork_without_hooks():
    """Fork as uWSGI does. No other thread may ask for the GIL meanwhile, or the child would wait for it for ever."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        time.sleep(0.02)  # Threads that were already waiting get their turn.
        return ctypes.PyDLL(None).fork()
    finally:
        sys.setswitchinterval(interval)


class RedisServer:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self, durable=True, options=()):
        saving = ["--save", "", "--appendonly", "yes" if durable else "no", "--appendfsync", "always"]
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder, *saving]
        self.process, deadline = (
            subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL),
            time.monotonic() + 30,
        )
        while True:
            try:
                return redis.Redis.from_url(self.url).ping()
            except redis.ConnectionError:
                assert time.monotonic() < deadline
                time.sleep(0.02)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis_server(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("no redis-server on PATH")
    server = RedisServer(tmp_path)
    server.start()
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    return tmp_path / "counts.db" if request.param == "sqlite" else request.getfixturevalue("redis_server").url


class Failover:
    """An address that leads to one of two Redis servers. Open connections stay with the server that they reached."""

    def __init__(self, primary):
        (folder := primary.folder / "replica").mkdir()
        self.servers = [primary, RedisServer(folder)]
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        self._own = self.servers[1]
        self._own.start()
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._own.kill()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self.servers[0].port))
                except ConnectionError:
                    client.close()
                    continue
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=self._forward, args=pair, daemon=True).start()

    @staticmethod
    def _forward(source, target):
        with suppress(OSError), source:
            while data := source.recv(2**16):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def switch(self):
        """Copy the data to the other server and lead new connections there. The old primary becomes read-only."""
        old, new = (redis.Redis.from_url(server.url) for server in self.servers)
        new.replicaof("NO", "ONE")
        new.flushall()
        for key in old.scan_iter():
            new.restore(key, 0, old.dump(key))
        self.servers.reverse()
        old.replicaof("127.0.0.1", self.servers[0].port)


@contextmanager
def full_disk(size):
    """No file of this process can grow beyond this size."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    logging.disable()  # pytest may keep what is logged in a file.
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def skewed_clock(seconds):
    """This process's clock is wrong by so much more."""
    before = time.time
    return mock.patch("time.time", lambda: before() + seconds)
