"""The one list of instruction sets, best first."""

from collections.abc import Mapping, Sequence
from typing import Any

_AVX512_BYTES = ("avx512f", "avx512bw", "avx512vl", "avx512dq")
# Each with the CPU features that the vector kernels and the matrix kernels need, spelled as in /proc/cpuinfo.
# None: no such kernels are built for it.
_TABLE: Mapping[str, tuple[Sequence[str] | None, Sequence[str] | None]] = {
    "amx": (None, (*_AVX512_BYTES, "amx_tile", "amx_bf16", "amx_int8")),
    "avx512-bf16": (None, (*_AVX512_BYTES, "avx512_bf16", "avx512_vnni")),
    "avx512": (("avx512f",), _AVX512_BYTES),
    "avx2": (("avx2", "fma"), ("avx2", "fma", "f16c")),
    "sse2": (("sse2",), None),
    "neon-bf16": (None, ("asimd", "asimddp", "bf16")),
    "neon": (("asimd",), ("asimd",)),
    "reference": (None, ()),
    "scalar": (None, None),
}
VECTOR_ISAS = {isa: needs for isa, (needs, _) in _TABLE.items() if needs is not None}
MATRIX_ISAS = {isa: needs for isa, (_, needs) in _TABLE.items() if needs is not None}


def isa_rank(isa: Any) -> int:
    """Lower is better; a name that is not listed comes last."""
    return list(_TABLE).index(isa) if isa in _TABLE else len(_TABLE)
