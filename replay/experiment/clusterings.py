"""Fitting a run's clusterings of the items, with the slow ones cached in the user's cache folder."""

import contextlib
import hashlib
import json
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from importlib.metadata import version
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
    """Give a name of the form "own:NAME" to each clustering that the user passed as a mapping or an estimator.

    Args:
        clusterings: Each entry is a clustering's name, a mapping from items to clusters, a scikit-learn estimator, or
            a dict `{NAME: mapping or estimator}`. Without such a dict, NAME is "mapping" or the estimator's class name.

    Returns:
        The names of all the clusterings in order, and a dict from each new name, parsed, to its mapping or estimator.
    """
    names = []
    custom: dict[Method, Any] = {}
    for given in clusterings:
        if isinstance(given, str):
            names.append(given)
            continue
        if not is_own(given):
            raise InputError(
                f"a clustering is a name, a mapping from items to clusters, or an estimator, not {given!r:.60}"
            )
        is_named = isinstance(given, Mapping) and len(given) > 0 and all(map(is_own, given.values()))
        default_name = type(given).__name__ if hasattr(given, "fit_predict") else "mapping"
        named_sources = given.items() if is_named else [(default_name, given)]
        for name, source in named_sources:
            method = _unused_method(name, custom)
            custom[method] = source
            names.append(str(method))
    return names, custom


def _unused_method(name: str, taken: Container[Method]) -> Method:
    """Return the first of the clusterings "own:NAME", "own:NAME-2", "own:NAME-3" and so on that is not in `taken`."""
    method = parse_clustering(f"own:{name}")
    number = 1
    while method in taken:
        number += 1
        method = parse_clustering(f"own:{name}-{number}")
    return method


def fit_all(
    methods: Iterable[Method], items: pd.DataFrame, seed: int, own: Mapping[Method, Any] | None = None, jobs: int = 1
) -> dict[Method, Clusters]:
    """Cluster `items` by each of `methods`, and return a dict from each distinct method to its clusters.

    A shuffled control is not shuffled here: the dict holds the clustering that it shuffles, under `method.source`.
    Methods that take a number of clusters, such as `kmeans:17`, are slow, so they are cached on disk and fitted on
    `jobs` threads. `own` holds the mapping or estimator of each user-supplied method, as `name_own` returns them.
    """
    sources = list(dict.fromkeys(method.source for method in methods))
    for method in sources:
        method.check(len(items))
    custom = own or {}
    fitted = {
        method: clustering.fit(custom.get(method, method), items, seed) for method in sources if method.count is None
    }
    cache_paths = {method: _cache_path(method, items, seed) for method in sources if method not in fitted}
    for method, path in cache_paths.items():
        with contextlib.suppress(OSError, ValueError):
            fitted[method] = Clusters.named(json.loads(path.read_text()))

    def fit_and_cache(method: Method) -> None:
        assignment = clustering.fit(method, items, seed).assignment
        fitted[method] = Clusters.named(assignment)
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            cache_paths[method].parent.mkdir(parents=True, exist_ok=True)
            write_text(cache_paths[method], json.dumps(assignment))

    missing = [method for method in cache_paths if method not in fitted]
    if missing:
        smallest, *others = sorted(missing, key=lambda method: method.count or 0)
        # The first fit runs alone, because it loads the libraries and stems the text for all the others.
        fit_and_cache(smallest)
        # Each fit changes the process's thread limits and warning filters for a while, and may then restore what a
        # concurrent fit had set. Setting both here restores the right values at the end.
        with threadpool_limits(1), warnings.catch_warnings(), ThreadPool(jobs) as threads:
            list(threads.imap(fit_and_cache, reversed(others)))
    return {method: fitted[method] for method in sources}


def _cache_path(method: Method, items: pd.DataFrame, seed: int) -> Path:
    """Return the path of the JSON file that caches a clustering's result.

    The file's name is a hash of the method, the seed, the items, the clustering code and the libraries' versions.
    """
    libraries = [version(name) for name in ("numpy", "scipy", "scikit-learn", "gensim", "nltk")]
    key = [
        str(method),
        seed,
        frame_fingerprint(items),
        source_digest(Path(clustering.__file__).parent),
        libraries,
    ]
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return cache_folder() / "clusters" / f"{digest}.json"
