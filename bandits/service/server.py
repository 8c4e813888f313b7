"""Starts a service's workers under uvicorn, after checking all that could keep them from starting."""

import logging
import os
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import uvicorn
from pydantic import TypeAdapter
from starlette.types import ASGIApp

from tlbandit.errors import InputError

from .app import create_app
from .placement import Placement
from .processes import when_parent_ends
from .settings import TOKEN_VARIABLE, ServiceSettings, is_loopback

_SETTINGS_VARIABLE = "TLBANDIT_SERVICE"  # This environment variable carries the settings to the workers.
_AS_JSON = TypeAdapter(ServiceSettings)
_SECONDS_TO_FINISH_REQUESTS = 10
_SECONDS_TO_ANSWER_SUPERVISOR = 20  # A worker that is starting on a busy machine can be slow to answer.


def serve(
    settings: ServiceSettings,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve the bandits until SIGTERM or Ctrl-C, and then send their last feedback to the store.

    With several workers, one that dies is replaced. `announce` receives the service's URL just before they start.

    Raises:
        InputError: If other machines could reach `host` and there is no token, or if a bandit cannot be served.
    """
    if not settings.token and not is_loopback(host):
        raise InputError(
            f"anyone who can reach {host or 'this machine'} could drive the bandits. Set the environment variable "
            f"{TOKEN_VARIABLE} to a secret that callers must send, or leave out --host"
        )
    for name in settings.files:  # This also fills the cache of compiled code, so that the workers start quickly.
        Placement(name, settings).close(patience=0)
    port = _free_port(host, port)
    with tempfile.TemporaryDirectory(prefix="tlbandit-") as heartbeat_dir:
        os.environ[_SETTINGS_VARIABLE] = _AS_JSON.dump_json(
            replace(settings, heartbeat_dir=Path(heartbeat_dir))
        ).decode()
        # This handles the signal until uvicorn does, and again when uvicorn raises it after shutting down.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
        uvicorn.run(
            f"{__name__}:start_worker",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            lifespan="on",
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
            timeout_worker_healthcheck=_SECONDS_TO_ANSWER_SUPERVISOR,
        )


def _free_port(host: str, port: int) -> int:
    """Return the `port`, or any free port if it is 0. Raise `InputError` if the service could not listen on it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
        return int(probe.getsockname()[1])


def start_worker() -> ASGIApp:
    """Return the application of this worker process, which stops by itself if its supervisor is killed."""
    logging.basicConfig(format="%(asctime)s %(levelname)s worker %(process)d: %(message)s")
    logger = logging.getLogger("tlbandit")
    logger.setLevel(logging.INFO)
    # Python would print a warning with the file and line that caused it, which mean nothing to whoever runs a service.
    warnings.showwarning = lambda message, *_: logger.warning("%s", message)
    stop = partial(os.kill, os.getpid(), signal.SIGTERM)
    when_parent_ends(stop)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: stop())  # A closed terminal must not lose the last feedback.
    return create_app(_AS_JSON.validate_json(os.environ[_SETTINGS_VARIABLE]))
