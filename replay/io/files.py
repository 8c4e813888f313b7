"""Expands paths, patterns and folders into lists of files, and decodes files as text."""

import glob
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import chardet
import pyarrow as pa

from tlbandit.errors import InputError
from tlbandit.names import SERVED_LOG

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}  # These are Arrow's names for them, by file extension.
_COMPRESSION_SUFFIX = r"(?:\.(?:gz|bz2|zst))?"
# After the extension, logrotate adds either a number, which is higher for an older file, or a date.
_ENDING = re.compile(
    rf"\.(?P<extension>[a-z]+)(?:\.(?P<rotation>\d{{1,4}})|[-._](?P<date>\d[\d_-]{{5,}}))?{_COMPRESSION_SUFFIX}$"
)
_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\3\4": "zip",
    b"ORC\n": "ORC",
    b"ORC\x11": "ORC",
    b"Obj\1": "Avro",
    b"\xd0\xcf\x11\xe0": "Excel 97",
    b"SQLite format": "SQLite",
    b'{"': "json",
    b"{\n": "json",
}
_SIGNATURE_BYTES = max(map(len, _SIGNATURES))
# A damaged file is reported by the reader that its name asks for.
_FORMATS = {"parquet": "parquet", "pq": "parquet", "xlsx": "zip", "xlsm": "zip", "feather": "arrow"}
_FORMATS |= dict.fromkeys(["json", "jsonl", "ndjson"], "json")
# A folder with an entry that matches such a pattern is a versioned table, whose data files include outdated ones.
_VERSIONED_TABLES = {
    "_delta_log": ("Delta", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "metadata/*.metadata.json*": ("Iceberg", "table.scan().to_arrow() in PyIceberg"),
    ".hoodie": ("Hudi", "a query in Spark or Athena"),
}
_SAMPLE_BYTES = 200_000  # This much text is enough to guess an encoding from.
_BLOCK_BYTES = 2**23
_LONGEST_LINE = 2**24


def format_of(path: Path) -> str:
    """Return a file's format: one of `_SIGNATURES` by its first bytes, or else "json" or "text" by its name's ending.

    A name's suffixes for compression and log rotation are ignored.
    """
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    ending = _ENDING.search(path.name.lower())
    return _FORMATS.get(ending["extension"], "text") if ending else "text"


def expand(sources: Sequence[str | Path]) -> list[Path]:
    """Return the files that these paths, glob patterns and folders refer to, each once, with rotated logs oldest first.

    Raise an InputError if a source matches no file, or if a folder's files are not the parts of one table.
    """
    found: dict[Path, Path] = {}
    for source in sources:
        path = Path(source).expanduser()
        if path.is_dir():
            _refuse_versioned_table(path)
            paths = _parts_in(path)
        elif path.exists():
            paths = [path]
        elif re.search(r"[*?[]", str(source)):
            paths = [Path(name) for name in glob.glob(str(path), recursive=True) if _is_data(Path(name))]  # noqa: PTH207
            if not paths:
                raise InputError(f"{source}: no file matches this pattern")
        else:
            raise InputError(f"{source}: no such file")
        for file in sorted(paths, key=_rotation_key):
            found.setdefault(file.resolve(), file)
    paths = list(found.values())
    if len(paths) > 1:
        for folder in {folder for file in found for folder in file.parents}:
            _refuse_versioned_table(folder)
    stems = {_rotation_key(path)[0] for path in paths}
    return sorted(paths, key=_rotation_key) if len(stems) == 1 else paths


def _refuse_versioned_table(folder: Path) -> None:
    """Raise an InputError if the folder is a Delta, Iceberg or Hudi table, since its files would count rows twice."""
    for marker, (kind, reader) in _VERSIONED_TABLES.items():
        if any(folder.glob(marker)):
            raise InputError(
                f"{folder} is a table in the {kind} format, whose folder keeps outdated files beside the current ones. "
                f"Read it with {reader}, and pass that to replay.run or save it as one Parquet file"
            )


def _is_data(path: Path) -> bool:
    """Return whether a path is a file other than a hidden one or a marker such as `_SUCCESS`."""
    return path.is_file() and not path.name.startswith(("_", "."))


def _parts_in(folder: Path) -> list[Path]:
    """Return the data files under a folder, or raise an InputError if they are not the parts of one table.

    They are one table if all are Parquet files or all Feather files, or if their names differ only by numbers.
    """
    paths = [
        path
        for path in folder.rglob("*")
        if _is_data(path) and all("=" in part or part[0] not in "._" for part in path.relative_to(folder).parts)
    ]
    served = sorted({str(path.parent) for path in paths if path.name.startswith(SERVED_LOG)})
    if len(served) > 1:
        raise InputError(f"{folder} holds the logs of several bandits; give one of {', '.join(served)}")
    kinds = set()
    for path in paths:
        if not path.stat().st_size:
            continue
        stem = _ENDING.sub("", path.name.lower())
        unnumbered = re.sub(r"^part-.*|[\d._-]+", "", stem)
        kinds.add((format_of(path), unnumbered))
    if len(kinds) != 1 and {kind for kind, _ in kinds} not in ({"parquet"}, {"arrow"}):
        raise InputError(
            f"{folder} is not a known data set (MovieLens, Last.fm or Open Bandit), nor the parts of one table; "
            f"name the file, or give a pattern for the parts of one table, such as '{folder}/*.csv'"
        )
    return paths


def _rotation_key(path: Path) -> tuple[str, int, str]:
    """Return a sort key that orders files by their path without its ending, and a log's rotations oldest first."""
    stem = _ENDING.sub("", str(path).lower())
    padded_stem = re.sub(r"\d+", lambda digits: digits[0].zfill(20), stem)  # Padding sorts 2 before 10.
    ending = _ENDING.search(path.name.lower())
    rotation = int(ending["rotation"] or 0) if ending else 0
    date = ending["date"] if ending and ending["date"] else "now"  # The word sorts after any date.
    return padded_stem, -rotation, date


class Text:
    """A reader of a file's text, which decompresses it and turns every kind of line end into a newline.

    Attributes:
        encoding: The encoding that was given or detected.
        lines: The number of line ends read so far.
        bytes: The decompressed binary stream.
    """

    def __init__(self, path: Path, raw: io.BufferedReader, encoding: str) -> None:
        self.path = path
        self.encoding = encoding
        self.lines = 0
        self._raw = raw
        compressed = re.search(r"\.(gz|bz2|zst)$", path.name.lower())
        self.bytes = pa.input_stream(raw, _CODECS[compressed[1]]) if compressed else raw
        self._text = io.TextIOWrapper(self.bytes, encoding, errors="surrogateescape")

    def read(self, size: int) -> str:
        """Return the next `size` characters and the rest of their last line, or "" at the end of the file.

        If `size` is negative, return all the remaining text. A leading byte order mark is dropped.
        """
        block = self._text.read(size)
        rest_of_line = self._text.readline(_LONGEST_LINE)
        if len(rest_of_line) == _LONGEST_LINE and not block.lstrip().startswith("["):  # JSON arrays are read whole.
            line = self.lines + block.count("\n") + 1
            raise InputError(f"{self.path}, line {line} is longer than the limit of {_LONGEST_LINE // 2**20} MB")
        block += rest_of_line
        if not self.lines:
            block = block.removeprefix("\ufeff")
        if "\0" in block or not block.isascii():
            self._check(block)
        self.lines += block.count("\n")
        return block

    def _check(self, block: str) -> None:
        """Raise an InputError that names the line if the block holds a NUL or a byte that could not be decoded."""
        if bad := re.search("[\0\ud800-\udfff]", block):
            line = self.lines + block.count("\n", 0, bad.start()) + 1
            raise InputError(
                f"{self.path}, line {line}: this is not text in {self.encoding}; if it is text, name its encoding "
                "with --encoding"
            )

    @property
    def share_read(self) -> float:
        """Return the fraction of the file's bytes on disk that has been read so far."""
        return self._raw.tell() / max(self.path.stat().st_size, 1)


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[Text]:
    """Open a file, which may be compressed, as a `Text`, and detect its encoding if none is given.

    An unknown encoding or a failure to decode is raised as an InputError.
    """
    try:
        encoding = encoding or _guess_encoding(path)
        with path.open("rb") as raw:
            yield Text(path, raw, encoding)
    except (LookupError, UnicodeError) as error:
        if isinstance(error, KeyError | IndexError):
            raise
        raise InputError(f"{path} cannot be read: {error}") from error


def _guess_encoding(path: Path) -> str:
    """Return the file's most likely encoding, or "utf-8" if none can be detected.

    Only lines that are not plain ASCII are evidence. The first may come late, so the whole file may be scanned.
    """
    sample = b""
    with path.open("rb") as raw:
        text = Text(path, raw, "ascii")
        rest = b""
        while len(sample) < _SAMPLE_BYTES and (block := text.bytes.read(_BLOCK_BYTES)):
            if b"\0" in block:  # The file is UTF-16, or is not text at all.
                sample = block
            elif not (rest + block[:1]).isascii() or not block.isascii():
                *lines, rest = (rest + block).splitlines(keepends=True)
                sample += b"".join(line for line in lines if not line.isascii())
    guess = chardet.detect(sample + rest, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
    return guess["encoding"] or "utf-8"


def read_text(path: Path) -> str:
    """Return a file's whole text, decompressed if need be and decoded with its detected encoding."""
    with open_text(path, None) as text:
        return text.read(-1)
