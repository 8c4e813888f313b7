"""Fetches MovieLens from GroupLens into the user's cache."""

import http.client
import os
import shutil
import ssl
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import platformdirs
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from tlbandit.errors import InputError

_DAT_FILES = ("ratings.dat", "movies.dat")
_CSV_FILES = ("ratings.csv", "movies.csv")
# These are the releases that can be downloaded, each with the files that its archive must contain.
RELEASES = {
    "ml-100k": ("u.data", "u.item"),
    "ml-1m": _DAT_FILES,
    "ml-10m": _DAT_FILES,
    "ml-20m": _CSV_FILES,
    "ml-25m": _CSV_FILES,
    "ml-32m": _CSV_FILES,
    "ml-latest-small": _CSV_FILES,
    "ml-latest": _CSV_FILES,
}
_ALSO_KEPT = ("README", "README.txt", "README.html", "tags.csv", "tags.dat", "users.dat", "u.user")
_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_TERMS = (
    "MovieLens belongs to GroupLens Research, University of Minnesota. Its licence terms allow research use. "
    "Cite it (Harper and Konstan, 2015), imply no endorsement, and ask GroupLens before any commercial use; "
    "most releases may not be redistributed. The full terms are in the README that comes with it."
)


def cache_folder() -> Path:
    """Return tlbandit's cache folder: `TLBANDIT_CACHE` if that is set, and otherwise the platform's usual one."""
    return Path(os.environ.get("TLBANDIT_CACHE") or platformdirs.user_cache_path("tlbandit"))


def fetch(name: str) -> Path:
    """Return the cached folder of a MovieLens release such as "ml-1m", downloading it first if need be.

    The folder is moved into place only when it is complete, so one that exists can be trusted.
    """
    folder = cache_folder() / "data" / name
    if folder.is_dir():
        return folder
    base_url = os.environ.get("TLBANDIT_MOVIELENS_URL", _GROUPLENS).rstrip("/")
    url = f"{base_url}/{name}.zip"
    console = Console(stderr=True, markup=False, highlight=False)
    console.print(f"{_TERMS}\nDownloading {url} into {folder}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        archive = Path(scratch) / "archive.zip"
        unpacked = Path(scratch) / name
        try:
            _download(url, archive, console)
            _unpack(archive, unpacked, RELEASES[name])
        except (OSError, EOFError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                reason = f"the server's certificate cannot be trusted ({reason.verify_message})"
            raise InputError(
                f"could not download {name}: {reason}. Fetch {url} by hand, unzip it and give its folder instead"
            ) from error
        try:
            unpacked.rename(folder)
        except OSError:
            if not folder.is_dir():  # If the folder exists, another run finished the same download first.
                raise
    return folder


def _download(url: str, archive: Path, console: Console) -> None:
    """Save the contents of `url` to the file `archive`, with a progress bar on the console."""
    bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=console)
    with urllib.request.urlopen(url, timeout=60) as response, archive.open("wb") as file, bar:
        task = bar.add_task(url.rsplit("/", 1)[1], total=response.length)
        while chunk := response.read(2**16):
            bar.advance(task, file.write(chunk))


def _unpack(archive: Path, folder: Path, required: tuple[str, ...]) -> None:
    """Extract the `required` files of a zip archive, and any README, tags and users, into a new folder.

    Only these known names are written, and reading each to its end checks its CRC. Raise BadZipFile if a required
    file is missing or empty.
    """
    folder.mkdir()
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            name = PurePosixPath(member.filename).name
            if name in required + _ALSO_KEPT:
                with members.open(member) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    for name in required:
        if not (folder / name).is_file() or not (folder / name).stat().st_size:
            raise zipfile.BadZipFile(f"the archive has no {name}")
