"""Fits a run's clusterings, and keeps the slow ones in the user's cache."""

import contextlib
import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from itertools import count
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

import clustering
from bandits.kernels.jit import source_digest
from bandits.storage.files import write_text
from clustering import Clusters, Method, parse_clustering
from clustering.own import is_own
from tlbandit.errors import InputError

from ..datasets.download import cache_folder
from ..schema.dataset import frame_fingerprint


def name_own(clusterings: Sequence[Any]) -> tuple[list[str], dict[Method, Any]]:
    """A name for each, and by method those that are mappings or estimators. `{name: one}` names one."""
    names, own = [], dict[Method, Any]()
    for given in clusterings:
        if isinstance(given, str):
            names.append(given)
            continue
        if not is_own(given):
            raise InputError(
                f"a clustering is a name, a mapping from items to clusters, or an estimator, not {given!r:.60}"
            )
        is_named = isinstance(given, Mapping) and len(given) and all(map(is_own, given.values()))
        usual = type(given).__name__ if hasattr(given, "fit_predict") else "mapping"
        for name, source in given.items() if is_named else [(usual, given)]:
            choices = (parse_clustering(f"own:{name}" + f"-{number}" * (number > 1)) for number in count(1))
            own[method := next(choice for choice in choices if choice not in own)] = source
            names.append(str(method))
    return names, own


def fit_all(
    methods: Iterable[Method], items: pd.DataFrame, seed: int, own: Mapping[Method, Any] | None = None, jobs: int = 1
) -> dict[Method, Clusters]:
    """By method; a shuffled control is listed under its source."""
    sources = list(dict.fromkeys(method.source for method in methods))
    for method in sources:
        method.check(len(items))
    fitted = {
        method: clustering.fit((own or {}).get(method, method), items, seed)
        for method in sources
        if method.count is None
    }
    paths = {method: _cache_path(method, items, seed) for method in sources if method not in fitted}
    for method, path in paths.items():
        with contextlib.suppress(OSError, ValueError):
            fitted[method] = Clusters.named(json.loads(path.read_text()))

    def fit_and_keep(method: Method) -> None:
        fitted[method] = Clusters.named(assignment := clustering.fit(method, items, seed).assignment)
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            paths[method].parent.mkdir(parents=True, exist_ok=True)
            write_text(paths[method], json.dumps(assignment))

    if missing := sorted((method for method in paths if method not in fitted), key=lambda method: method.count or 0):
        fit_and_keep(missing[0])  # it loads the libraries and stems the text, for all of them
        # Each fit sets these two for a while, and would put back what another had set.
        with threadpool_limits(1), warnings.catch_warnings(), ThreadPool(jobs) as threads:
            list(threads.imap(fit_and_keep, missing[:0:-1]))
    return {method: fitted[method] for method in sources}


def _cache_path(method: Method, items: pd.DataFrame, seed: int) -> Path:
    libraries = [version(name) for name in ("numpy", "scipy", "scikit-learn", "gensim", "nltk")]
    key = [
        str(method),
        seed,
        frame_fingerprint(items),
        source_digest(Path(clustering.__file__).parent),
        libraries,
    ]
    return cache_folder() / "clusters" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
