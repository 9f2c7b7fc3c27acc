"""What may be written after --counters. A counter's column has the name's canonical spelling."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from membench.errors import BadInput
from membench.lazy import pd
from membench.schema.columns import KNOWN_AXES, declared_names, metric_columns

MAX_COUNTERS = 128

# A role is a question; each CPU model's table says which of its events answers it.
ROLES = {
    "cycles": "core cycles while not halted",
    "xsnp_fwd": "loads whose data came from another core of the socket",
    "xsnp_no_fwd": "loads whose snoop found a clean copy in another core",
    "xsnp_miss": "loads that hit L3 after a snoop that found nothing",
    "xsnp_none": "loads that hit L3 with no snoop",
    "read_hitm": "read requests that took a modified line from another core",
    "read_clean_fwd": "read requests that got a clean line from another core",
    "rfo_hitm": "stores' own requests that took a modified line from another core; not prefetches",
    "any_hitm": "loads', stores' and prefetchers' requests that took a modified line from another core",
    "remote_hitm": "loads that took a modified line from another socket",
    "l1d_hwpf_miss": "L1D hardware prefetches that missed L1D",
    "l2_hwpf_miss": "hardware prefetches that missed L2",
    "hwpf_l2": "L2 hardware prefetches sent beyond the core",
    "useless_hwpf": "prefetched lines that left L2 without being used",
    "l1_hit": "loads served by L1D",
    "l1_miss": "loads that missed L1D",
    "l2_hit": "loads served by L2",
    "l2_miss": "loads that missed L2",
    "l3_hit": "loads served by L3",
    "l3_miss": "loads that missed L3",
    "fb_hit": "loads that missed L1D when their line was already on its way",
    "rfo_hit": "ownership requests served by L2",
    "rfo_miss": "ownership requests that missed L2",
    "rfo_all": "ownership requests that reached L2",
    "all_loads": "load instructions",
    "all_stores": "store instructions",
    "llc_miss": "requests of any kind that missed the last cache level",
    "uops_executed_core": "micro-ops executed on the core, by either SMT thread",
    "swpf_any": "prefetch instructions",
    "swpf_t0": "PREFETCHT0 instructions",
    "swpf_t1_t2": "PREFETCHT1 and PREFETCHT2 instructions",
    "swpf_nta": "PREFETCHNTA instructions",
    "swpf_w": "PREFETCHW instructions",
    "dtlb_load_walk": "page walks finished for loads",
    "dtlb_store_walk": "page walks finished for stores",
    "llc_loads_generic": "loads that reached the last cache level",
    "llc_load_misses_generic": "loads that missed the last cache level",
}

# In the order of their numbers in linux/perf_event.h.
_GENERIC = """cycles instructions cache-references cache-misses branches branch-misses bus-cycles
    stalled-cycles-frontend stalled-cycles-backend ref-cycles"""
_SOFTWARE = """cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults major-faults
    alignment-faults emulation-faults"""
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_OPERATIONS = (("load", "loads"), ("store", "stores"), ("prefetch", "prefetches"))
GENERIC = {name: number for number, name in enumerate(_GENERIC.split())}
SOFTWARE = {name: number for number, name in enumerate(_SOFTWARE.split())}
GENERIC_CACHE = {
    f"{cache}-{f'{one}-misses' if missed else many}": cache_id | operation << 8 | missed << 16
    for cache_id, cache in enumerate(_CACHES)
    for operation, (one, many) in enumerate(_OPERATIONS)
    for missed in (0, 1)
}
GENERIC_CACHE["llc_loads_generic"] = GENERIC_CACHE["LLC-loads"]
GENERIC_CACHE["llc_load_misses_generic"] = GENERIC_CACHE["LLC-load-misses"]

# A digit is required, or the word "read" would be the raw code 0xead.
RAW = re.compile(r"r(?:0x)?((?=[a-f]*[0-9])[0-9a-f]{1,16})")
WATCHPOINT = re.compile(r"mem:(0x[0-9a-f]{1,16})(?::(w|rw))?")
# perf's spelling of an event by its fields, and the most bits that each may have.
FIELDS = re.compile(r"cpu/([^/]*)/")
_FIELD_BITS = {"event": 16, "umask": 8, "edge": 1, "inv": 1, "cmask": 8, "offcore_rsp": 64}

NAMED = dict.fromkeys([*ROLES, *GENERIC, *SOFTWARE, *GENERIC_CACHE])
_SPELLINGS = {name.lower().replace("_", "-"): name for name in NAMED} | {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}


def is_counter_name(column: str) -> bool:
    return column in NAMED or any(form.fullmatch(column) for form in (RAW, FIELDS, WATCHPOINT))


def watchpoint(address: int, access: str = "w") -> str:
    """The counter of writes ("w") or all accesses ("rw") to one aligned 8-byte word. It needs no PMU."""
    return f"mem:{address:#x}:{access}"


def parse_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Canonical names, each once, from a list or from text with commas. "none" is the empty list."""
    text = names if isinstance(names, str) else ",".join(names)
    words = [word.strip() for word in re.findall(r"(?:/[^/]*/|[^,])+", text) if word.strip()]
    if [word.lower() for word in words] == ["none"]:
        return ()
    parsed = tuple(dict.fromkeys(map(_canonical, words)))
    if len(parsed) > MAX_COUNTERS:
        raise BadInput(f"{len(parsed)} counters are past the limit of {MAX_COUNTERS}: name fewer")
    return parsed


def parse_fields(name: str) -> dict[str, int]:
    fields = {}
    for term in name.removeprefix("cpu/").removesuffix("/").split(","):
        match = re.fullmatch(r"\s*(\w+)(?:=(0x[0-9a-f]{1,16}|[1-9][0-9]{0,19}|0))?\s*", term)
        if not match or match[1] not in _FIELD_BITS or match[1] in fields:
            raise BadInput(f"{term!r} is not a field: give each of {', '.join(_FIELD_BITS)} at most once")
        fields[match[1]] = int(match[2] or "1", 0)
        if fields[match[1]] >> _FIELD_BITS[match[1]]:
            raise BadInput(f"{term!r} is too large: this field has {_FIELD_BITS[match[1]]} bits")
    if "event" not in fields:
        raise BadInput(f"{name!r} names no event: write it like cpu/event=0xd2,umask=0x04/")
    return fields


def _canonical(word: str) -> str:
    if FIELDS.fullmatch(word.lower()):
        return f"cpu/{','.join(f'{key}={value:#x}' for key, value in parse_fields(word.lower()).items())}/"
    # Only user mode is ever counted, so perf's :u changes nothing.
    key = word.lower().removesuffix(":u").replace("_", "-")
    if key in _SPELLINGS:
        return _SPELLINGS[key]
    if RAW.fullmatch(key):
        return key
    if match := WATCHPOINT.fullmatch(key):
        if int(match[1], 16) % 8:
            raise BadInput(f"the watchpoint {word!r} is misaligned: give an address that is a multiple of 8")
        return key
    if key == "none":
        raise BadInput("the counter list has 'none' beside other names: give either 'none' or the names")
    close = difflib.get_close_matches(key[:64], _SPELLINGS, n=1)
    hint = f"did you mean {_SPELLINGS[close[0]]}? " if close else ""
    raise BadInput(
        f"unknown counter {word!r}: {hint}'membench info' lists the names; a raw code looks like r04d2"
    )


def counter_columns(samples: pd.DataFrame) -> list[str]:
    taken = {*KNOWN_AXES, *declared_names(samples, "extra_axes"), *metric_columns(samples)}
    return sorted(c for c in samples.columns if isinstance(c, str) and c not in taken and is_counter_name(c))
