"""The bytes of a file, of a compressed file or of standard input, within one size limit."""

from __future__ import annotations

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


def read_bytes(path: StrPath) -> bytes:
    name, compression = source_name(path), _COMPRESSIONS.get(Path(path).suffix.lower())
    is_input = str(path) == STANDARD_INPUT
    try:
        with open(0 if is_input else path, "rb", closefd=not is_input) as file:
            _require_small(os.fstat(file.fileno()).st_size, name)
            data = _unpack(file, compression, name) if compression else _read_to_limit(file, name)
    except IsADirectoryError:
        raise BadInput(f"{name} is a folder: name a CSV file in it") from None
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}; check the path") from None
    for starts, advice in _NOT_TEXT.items():
        if data.startswith(starts):
            raise BadInput(f"{name} {advice}")
    return data


def _unpack(file: IO[bytes], compression: str, name: str) -> bytes:
    from pandas.io.common import get_handle  # type: ignore[import-not-found]

    try:
        with get_handle(file, "rb", compression=compression, is_text=False) as unpacked:
            return _read_to_limit(unpacked.handle, name)
    except BadInput:
        raise
    except Exception as error:  # each format has errors of its own
        raise BadInput(f"cannot unpack {name} ({error}): copy it again, or unpack it first") from None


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
