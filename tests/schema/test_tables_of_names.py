import re

from places import ROOT

from membench.schema.isas import MATRIX_ISAS, VECTOR_ISAS, isa_rank
from membench.schema.warnings import ALWAYS_SHOWN, DELAYING, DISCREDITING, WARNINGS


def test_matrix_units_rank_above_the_vector_units_beside_them():
    assert sorted(["scalar", "avx2", "amx", "avx512", "avx512-bf16", "sse2", "other"], key=isa_rank) == [
        *("amx", "avx512-bf16", "avx512", "avx2", "sse2", "scalar", "other")
    ]
    assert isa_rank("neon-bf16") < isa_rank("neon")
    assert all(isa_rank(isa) < isa_rank("scalar") for isa in VECTOR_ISAS | MATRIX_ISAS)


def test_every_kind_of_warning_names_only_warnings():
    assert set(WARNINGS) >= ALWAYS_SHOWN | DELAYING | DISCREDITING


def test_the_manual_explains_every_warning():
    rows = [line for line in (ROOT / "docs/trust.md").read_text().splitlines() if line.startswith("| `")]
    explained = {name for row in rows for name in re.findall(r"`([\w-]+)`", row.split("|")[1])}
    assert explained >= set(WARNINGS)
