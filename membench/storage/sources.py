"""The text of a file, of a compressed file or of standard input, within one size limit."""

import os
from pathlib import Path
from typing import IO

from membench.errors import BadInput
from membench.schema.units import GiB, MiB, format_size
from membench.storage.destinations import StrPath

MAX_FILE_BYTES = 2 * GiB
STANDARD_INPUT = "-"
_CHUNK_BYTES = 64 * MiB
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip", ".zst": "zstd"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# How files start that people take for CSV, and what to tell them.
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "is a workbook or an archive: export its sheet as 'CSV UTF-8'",
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): (
        f"is compressed: unpack it, or give a file whose name says how ({', '.join(_COMPRESSIONS)})"
    ),
}


def source_name(path: StrPath) -> str:
    """For messages."""
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def read_utf8(path: StrPath) -> bytes:
    """The file's text as UTF-8, which pandas parses without a copy."""
    from charset_normalizer import from_bytes
    from pandas.io.common import get_handle  # type: ignore[import-not-found]

    name, compression = source_name(path), _COMPRESSIONS.get(Path(path).suffix.lower())
    is_input = str(path) == STANDARD_INPUT
    try:
        with open(0 if is_input else path, "rb", closefd=not is_input) as file:
            _require_small(os.fstat(file.fileno()).st_size, name)
            data = _read_to_limit(get_handle(file, "rb", compression=compression, is_text=False).handle, name)
    except BadInput:
        raise
    except Exception as error:  # each compression has errors of its own
        if isinstance(error, OSError) and error.strerror:
            raise BadInput(f"cannot read {name}: {error.strerror}; check the path") from None
        raise BadInput(f"cannot unpack {name} ({error}): copy it again, or unpack it first") from None
    for starts, advice in _NOT_TEXT.items():
        if data.startswith(starts):
            raise BadInput(f"{name} {advice}")
    # The first encoding that fits is taken. Judging more text by its looks rejects UTF-8 such as "Xeon™".
    text = from_bytes(data, steps=1, chunk_size=4, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if text is None:
        raise BadInput(f"{name} is not text in UTF-8, UTF-16 or Windows-1252: save it as 'CSV UTF-8'")
    return str(text).encode()


def _read_to_limit(file: IO[bytes], name: str) -> bytes:
    """A pipe or a compressed file has no size to ask for."""
    chunks: list[bytes] = []
    while chunk := file.read(_CHUNK_BYTES):
        chunks.append(chunk)
        _require_small(sum(map(len, chunks)), name)
    return b"".join(chunks)


def _require_small(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise BadInput(f"{name} is over the limit of {format_size(MAX_FILE_BYTES)}: split it by experiment")
