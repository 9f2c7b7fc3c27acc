"""Reads a shared library's symbols and code from its file, without loading it."""

import hashlib
import io
from pathlib import Path
from typing import Any

from membench.errors import BadInput

_CONTENTS = ("SHT_PROGBITS", "SHT_RELA", "SHT_INIT_ARRAY")
_ALLOCATED = 2  # SHF_ALLOC


def exports(library: Path) -> dict[str, Any]:
    """The symbols that it defines, in the order of their addresses."""
    defined = [symbol for symbol in _symbols(_elf(library)) if symbol["st_shndx"] != "SHN_UNDEF"]
    return {symbol.name: symbol for symbol in sorted(defined, key=lambda symbol: symbol["st_value"])}


def kernels(library: Path) -> list[str]:
    """The functions that MB_KERNEL defined, which it marks with protected visibility."""
    return [
        name
        for name, symbol in exports(library).items()
        if symbol["st_other"]["visibility"] == "STV_PROTECTED"
        and symbol["st_info"]["type"] in ("STT_FUNC", "STT_LOOS")  # the second is an ifunc
    ]


def dynamic_names(library: Path, tag: str) -> list[str]:
    """Its `needed`, `soname`, `rpath` or `runpath` entries."""
    sections = _elf(library).iter_sections("SHT_DYNAMIC")
    return [getattr(each, tag) for section in sections for each in section.iter_tags(f"DT_{tag.upper()}")]


def thread_local_bytes(library: Path) -> int:
    return sum(segment["p_memsz"] for segment in _elf(library).iter_segments("PT_TLS"))


def code_digest(library: Path) -> str:
    """Covers its code and data, and those of the libraries in its run path, but no folder's name."""
    elf = _elf(library)
    loaded = [section for section in elf.iter_sections() if section["sh_flags"] & _ALLOCATED]
    parts = [section.data() for section in loaded if section["sh_type"] in _CONTENTS]
    parts += [symbol.name for symbol in _symbols(elf)]
    run_path = ":".join(dynamic_names(library, "rpath") + dynamic_names(library, "runpath"))
    folders = run_path.replace("$ORIGIN", str(library.parent)).split(":")
    for name in dynamic_names(library, "needed"):
        found = [path for folder in folders if folder and (path := Path(folder, name)).is_file()]
        parts.append(code_digest(found[0]) if found else name)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _symbols(elf: Any) -> list[Any]:
    return [symbol for table in elf.iter_sections("SHT_DYNSYM") for symbol in table.iter_symbols()]


def _elf(library: Path) -> Any:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        return ELFFile(io.BytesIO(library.read_bytes()))
    except ELFError as error:
        raise BadInput(f"{library} is not a shared library ({error}): check the path") from None
