"""The event table against libpfm4, an encoder written independently of its sources."""

import ctypes
import json
import os
import subprocess
import sys

import pytest

from membench.counters import table

INTEL = {"skylake-sp": "skx", "cascadelake": "clx", "icelake-sp": "icx", "sapphirerapids": "spr"}
SKYLAKE_OFFCORE = {
    "read_hitm": "DMND_DATA_RD:L3_HIT:SNP_HITM",
    "read_clean_fwd": "DMND_DATA_RD:L3_HIT:SNP_HIT_WITH_FWD",
    "rfo_hitm": "DMND_RFO:L3_HIT:SNP_HITM",
    "hwpf_l2": "PF_L2_DATA_RD:ANY_RESPONSE",
}
# Each Zen's sources of a line: its L2, its CCX, another CCX, another node's cache, then memory.
ZEN_SOURCES = {
    "zen2": "MABRESP_LCL_L2 LS_MABRESP_LCL_CACHE - LS_MABRESP_RMT_CACHE "
    "LS_MABRESP_LCL_DRAM LS_MABRESP_RMT_DRAM",
    "zen3": "LCL_L2 INT_CACHE EXT_CACHE_LCL EXT_CACHE_RMT MEM_IO_LCL MEM_IO_RMT",
    "zen4": "LCL_L2 LOCAL_CCX NEAR_CACHE_NEAR_FAR FAR_CACHE_NEAR_FAR "
    "DRAM_IO_NEAR DRAM_IO_FAR ALT_MEM_NEAR_FAR",
}
ZEN_PREFETCHERS = {
    "zen2": "ANY",
    "zen3": "L2_HW_PREFETCHER:L1_HW_PREFETCHER",
    "zen4": "L2_STREAM:L2_NEXT_LINE:L2_UP_DOWN:L2_BURST:L2_STRIDE:L1_STREAM:L1_STRIDE:L1_REGION",
}
ABSENT_FROM_LIBPFM_4_13 = {("sapphirerapids", "l1d_hwpf_miss"), ("sapphirerapids", "l2_hwpf_miss")}
# Intel's or Linux's list sets mask bits here that libpfm4 has no name for.
WIDER_THAN_LIBPFM = {
    ("cascadelake", "read_clean_fwd"),
    ("zen2", "l2_hwpf_miss"),
    ("zen2", "swpf_any"),
    ("zen3", "swpf_any"),
    ("zen4", "l1_miss"),
}
# It reads its environment once, when it is initialised, hence a process of its own.
ENCODER = """
import ctypes, json, sys
pfm = ctypes.CDLL("libpfm.so.4")
assert pfm.pfm_initialize() == 0
def encode(name):
    if "|" in name:
        return [first | rest for first, rest in zip(*map(encode, name.split("|", 1)))]
    codes, count, user_mode = (ctypes.c_uint64 * 4)(), ctypes.c_int(4), 8
    outputs = ctypes.byref(ctypes.pointer(codes)), ctypes.byref(count)
    failed = pfm.pfm_get_event_encoding(name.encode(), user_mode, None, None, *outputs)
    return None if failed else [codes[0] & 0xF0000FFFF, codes[1]]
print(json.dumps({name: encode(name) for name in json.load(sys.stdin)}))
"""


def intel_names(model, role, entry):
    if entry.offcore and model in ("skylake-sp", "cascadelake"):
        name = f"OFFCORE_RESPONSE_0:{SKYLAKE_OFFCORE[role]}"
    elif role == "swpf_any":
        hints = ("NTA", "T0", "T1_T2", "PREFETCHW")
        return ["|".join(f"{INTEL[model]}::SW_PREFETCH_ACCESS:{hint}" for hint in hints)]
    else:
        name = entry.event.replace(".", ":", 1).replace(".", "_")
    if model == "icelake-sp":
        name = name.replace("XSNP_FWD", "XSNP_HITM").replace("XSNP_NO_FWD", "XSNP_HIT")
    return [f"{INTEL[model]}::{name}"]


def amd_names(model, role, entry):
    def served_by(first, last=None):
        return ":".join(source for source in ZEN_SOURCES[model].split()[first:last] if source != "-")

    fills = "DATA_CACHE_REFILLS_FROM_SYSTEM" if model == "zen2" else "DEMAND_DATA_CACHE_FILLS_FROM_SYSTEM"
    hints = {
        "swpf_any": "ANY",
        "swpf_t1_t2": "PREFETCH_T0_T1_T2",
        "swpf_nta": "PREFETCHNTA",
        "swpf_w": "PREFETCHW",
    }
    walks = ":".join(f"TLB_RELOAD_{size}_MISS" for size in ("1G_L2", "2M_L2", "4K_L2", "COALESCED_PAGE"))
    names = {
        "cycles": "CYCLES_NOT_IN_HALT",
        "l2_hit": f"{fills}:{served_by(0, 1)}",
        "l3_hit": f"{fills}:{served_by(1, 2)}",
        "xsnp_fwd": f"{fills}:{served_by(2, 3)}",
        "remote_hitm": f"{fills}:{served_by(3, 4)}",
        "l1_miss": f"{fills}:{served_by(0)}",
        "l2_miss": f"{fills}:{served_by(1)}",
        "l3_miss": f"{fills}:{served_by(2)}",
        "l1d_hwpf_miss": f"HARDWARE_PREFETCH_DATA_CACHE_FILLS:{served_by(0)}",
        "l2_hwpf_miss": " ".join(f"L2_PREFETCH_{end}_L3:{ZEN_PREFETCHERS[model]}" for end in ("HIT", "MISS")),
        "hwpf_l2": "REQUESTS_TO_L2_GROUP1:L2_HW_PF",
        "rfo_all": "REQUESTS_TO_L2_GROUP1:RD_BLK_X",
        "rfo_hit": "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS:LS_RD_BLK_X",
        "dtlb_load_walk": f"L1_DTLB_MISS:{walks}",
        **{name: f"PREFETCH_INSTRUCTIONS_DISPATCHED:{mask}" for name, mask in hints.items()},
    }.get(role, entry.event.replace(".", ":"))
    return [f"amd64_fam{17 if model == 'zen2' else 19}h_{model}::{name}" for name in names.split()]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="libpfm4 has x86 tables only on x86")
def test_codes_match_libpfm4():
    try:
        ctypes.CDLL("libpfm.so.4")
    except OSError:
        pytest.skip("libpfm4 is not installed")
    cases = [
        ((model, role), name, [code, entry.offcore])
        for vendor, models, spell in (("intel", INTEL, intel_names), ("amd", ZEN_SOURCES, amd_names))
        for model in models
        for role, entry in table.models(vendor)[model].events.items()
        for name, code in zip(spell(model, role, entry), entry.codes, strict=True)
    ]
    encoder = subprocess.run(
        [sys.executable, "-c", ENCODER],
        input=json.dumps([name for _, name, _ in cases]),
        env=os.environ | {"LIBPFM_ENCODE_INACTIVE": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    encoded = json.loads(encoder.stdout)
    for key, name, ours in cases:
        theirs = encoded[name]
        if theirs is None:
            assert key in ABSENT_FROM_LIBPFM_4_13, name
        elif key in WIDER_THAN_LIBPFM:
            assert ours[0] & 0xFF == theirs[0] & 0xFF, name
            assert [mine & other for mine, other in zip(ours, theirs, strict=True)] == theirs, name
        else:
            assert ours == theirs, name
