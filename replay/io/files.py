"""Which files a name stands for, and their bytes as text."""

import glob
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import chardet
import pyarrow as pa

from tlbandit.errors import InputError

_PACKED = r"(?:\.(?:gz|bz2|zst))?"
# logrotate adds a number, which is higher for an older file, or a date.
_ENDING = re.compile(rf"\.([a-z]+)(?:\.(\d{{1,4}})|[-._](\d[\d_-]{{5,}}))?{_PACKED}$")
_FORMATS = {"pq": "parquet", "xlsm": "xlsx", "jsonl": "json", "ndjson": "json"}
_SAMPLE_BYTES, _BLOCK_BYTES = 200_000, 2**23


def format_of(path: Path) -> str:
    """By the name's ending: parquet, xlsx, json, or anything else for delimited text."""
    ending = _ENDING.search(path.name.lower())
    return _FORMATS.get(ending[1], ending[1]) if ending else ""


def expand(sources: Sequence[str | Path]) -> list[Path]:
    """The files that these files, patterns and folders of parts stand for: each once, and rotated logs oldest first."""
    found: dict[Path, Path] = {}
    for source in sources:
        path = Path(source).expanduser()
        if path.is_dir():
            paths = _parts_in(path)
        elif path.exists():
            paths = [path]
        elif re.search(r"[*?[]", str(source)):
            paths = [Path(name) for name in glob.glob(str(path), recursive=True) if _is_data(Path(name))]  # noqa: PTH207
            if not paths:
                raise InputError(f"{source}: no file matches this pattern")
        else:
            raise InputError(f"{source}: no such file")
        for own in sorted(paths, key=_age):
            found.setdefault(own.resolve(), own)
    paths = list(found.values())
    return sorted(paths, key=_age) if len({_age(path)[0] for path in paths}) == 1 else paths


def _is_data(path: Path) -> bool:
    return path.is_file() and not path.name.startswith(("_", "."))


def _parts_in(folder: Path) -> list[Path]:
    """A folder is one table if it has Parquet parts, or if its files differ only by a number or a date."""
    paths = [
        path
        for path in folder.rglob("*")
        if _is_data(path) and all("=" in part or part[0] not in "._" for part in path.relative_to(folder).parts)
    ]
    kinds = {(format_of(path), re.sub(r"^part-.*|[\d._-]+", "", _ENDING.sub("", path.name.lower()))) for path in paths}
    if len(kinds) != 1 and {kind for kind, _ in kinds} != {"parquet"}:
        raise InputError(
            f"{folder} is not a known data set (MovieLens, Last.fm or Open Bandit), nor the parts of one table; "
            f"give the files, or a pattern such as '{folder}/*.csv'"
        )
    return paths


def _age(path: Path) -> tuple:
    ending = _ENDING.search(path.name.lower())
    stem = _ENDING.sub("", str(path).lower())
    numbered = re.sub(r"\d+", lambda digits: digits[0].zfill(20), stem)  # 2 before 10
    return numbered, -int(ending[2] or 0) if ending else 0, (ending and ending[3]) or "now"


class Text:
    """A file's text, with one kind of line end. `encoding` is the one given or found."""

    def __init__(self, path: Path, raw: io.BufferedReader, encoding: str) -> None:
        self.path, self.encoding, self.lines, self._raw = path, encoding, 0, raw
        packed = re.search(r"\.(gz|bz2|zst)$", path.name.lower())
        stream = pa.input_stream(raw, {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}[packed[1]]) if packed else raw
        self.bytes = stream
        self._text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")

    def read(self, size: int) -> str:
        """About so many characters, up to the end of a line; "" at the end of the file."""
        block = self._text.read(size) + self._text.readline(2 * _BLOCK_BYTES) if size > 0 else self._text.read()
        block = block if self.lines else block.removeprefix("\ufeff")
        if "\0" in block or not block.isascii():
            self._check(block)
        self.lines += block.count("\n")
        return block

    def _check(self, block: str) -> None:
        if bad := re.search("[\0\ud800-\udfff]", block):
            line = self.lines + block.count("\n", 0, bad.start()) + 1
            raise InputError(
                f"{self.path}, line {line}: this is not text in {self.encoding}; if it is text, name its encoding "
                "with --encoding"
            )

    @property
    def share_read(self) -> float:
        return self._raw.tell() / max(self.path.stat().st_size, 1)


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[Text]:
    try:
        encoding = encoding or _guess_encoding(path)
        with path.open("rb") as raw:
            yield Text(path, raw, encoding)
    except (LookupError, UnicodeError) as error:
        if isinstance(error, KeyError | IndexError):
            raise
        raise InputError(f"{path} cannot be read: {error}") from error


def _guess_encoding(path: Path) -> str:
    """Only lines that are not plain ASCII say anything, and the first may come late."""
    sample = b""
    with path.open("rb") as raw:
        text = Text(path, raw, "ascii")
        rest = b""
        while len(sample) < _SAMPLE_BYTES and (block := text.bytes.read(_BLOCK_BYTES)):
            if b"\0" in block:  # UTF-16, or no text at all
                sample = block
            elif not (rest + block[:1]).isascii() or not block.isascii():
                *lines, rest = (rest + block).splitlines(keepends=True)
                sample += b"".join(line for line in lines if not line.isascii())
    guess = chardet.detect(sample + rest, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
    return guess["encoding"] or "utf-8"


def read_text(path: Path) -> str:
    with open_text(path, None) as text:
        return text.read(-1)
