"""The event table and the planning of groups, on generated machines of every listed model."""

import csv
import functools
import operator

import pytest
from places import SHARED
from sysroots import PMUS, Sysroot, amd, arm, hybrid, x86

from membench.counters import is_counter_name, plan_counters, syscall, table
from membench.counters.names import GENERIC_CACHE, ROLES, parse_names
from membench.counters.pmu import find_pmus
from membench.errors import BadInput

IDENTITIES = {
    "skylake-sp": x86(model=0x55, stepping=4),
    "cascadelake": x86(model=0x55, stepping=7),
    "icelake-sp": x86(model=0x6A),
    "sapphirerapids": x86(model=0x8F),
    "emeraldrapids": x86(model=0xCF),
    "graniterapids": x86(model=0xAD),
    "alderlake-p": x86(model=0x97),
    "meteorlake-p": x86(model=0xAA),
    "alderlake-e": x86(model=0x97),
    "alderlake-n": x86(model=0xBE),
    "zen2": amd(23, 0x31),
    "zen3": amd(25, 0x01),
    "zen4": amd(25, 0x11),
    "zen5": amd(26, 0x02),
    "neoverse-n1": arm(0xD0C),
    "neoverse-v1": arm(0xD40),
    "neoverse-v2": arm(0xD4F),
    "neoverse-n2": arm(0xD49),
    "neoverse-v3": arm(0xD84),
}
IN_REFERENCE_AS = {
    "alderlake-n": "alderlake-e",
    "meteorlake-p": "alderlake-p",
    "neoverse-n2": "neoverse-n1",
    "neoverse-v3": "neoverse-n1",
}


def machine_of(root, model):
    tree = Sysroot(root).core([0], l1="48K" if model.endswith("-p") else "32K", identity=IDENTITIES[model])
    return tree.read()


def pmu_of(root, identity):
    return find_pmus(Sysroot(root).core([0], identity=identity).read(), [0])[0]


def test_every_model_is_found_and_names_only_known_roles(tmp_path):
    listed = {name: model for vendor in table.VENDORS for name, model in table.models(vendor).items()}
    assert listed.keys() == IDENTITIES.keys()
    for name, model in listed.items():
        assert find_pmus(machine_of(tmp_path, name), [0])[0].model is model
        assert model.events.keys() <= ROLES.keys()


@pytest.mark.parametrize(
    "identity",
    [
        x86(model=0x4F),
        x86(model=0xAA),
        x86(family=19, model=0x55),
        amd(6, 0x8F),
        amd(23, 0x01),
        amd(26, 0x50),
        x86("HygonGenuine", 25, 0x01),
        arm(0xD0C, implementer=0x48),
    ],
    ids=range(8),
)
def test_an_unlisted_cpu_gets_cycles_and_no_code_of_another(tmp_path, identity):
    machine = Sysroot(tmp_path).core([0], identity=identity).read()
    plan = plan_counters(list(ROLES), machine, [0])
    assert ROLES.keys() - plan.missing.keys() == {"cycles", "llc_loads_generic", "llc_load_misses_generic"}
    assert "does not cover this CPU" in plan.notice


@pytest.mark.skipif(not (SHARED / "facts/events.csv").exists(), reason="no reference event list")
@pytest.mark.parametrize("model", IDENTITIES)
def test_codes_match_the_reference_list(tmp_path, model):
    with open(SHARED / "facts/events.csv", encoding="utf-8") as file:
        rows = [
            row for row in csv.DictReader(file) if row["uarch"] in ("any", IN_REFERENCE_AS.get(model, model))
        ]
    listed = {row["role"] for row in rows}
    assert ROLES.keys() - listed == {"any_hitm"}  # which libpfm4 confirms
    pmu = find_pmus(machine_of(tmp_path, model), [0])[0]
    for role in listed:
        expected = [row for row in rows if row["role"] == role and not row["meaning"].startswith("none")]
        counter = pmu.counter(role)
        assert [(event.config, event.config1) for event in (counter.events if counter else ())] == [
            (int(row["config_hex"], 16), int(row["config1_hex"], 16)) for row in expected
        ], role
        if counter:
            assert (counter.approximate is None) == expected[0]["meaning"].startswith("exact"), role


def test_each_kind_of_core_gets_its_own_pmu_and_codes(tmp_path):
    machine = hybrid(tmp_path).read()
    big, small = find_pmus(machine, [0, 2, 4])
    assert (big.cpus, small.cpus) == ((0, 2), (4,))
    encoded = [
        (event.type, event.config)
        for name in ("xsnp_fwd", "instructions", "r01c2")
        for pmu in (big, small)
        for event in pmu.counter(name).events
    ]
    assert encoded == [(4, 0x4D2), (10, 0x20D1), (0, 4 << 32 | 1), (0, 10 << 32 | 1), (4, 0x1C2), (10, 0x1C2)]
    plan = plan_counters("xsnp_fwd,fb_hit", machine, [0, 4])
    assert plan.missing["fb_hit"].startswith("on CPU 4, alderlake-e has no such event")
    assert list(plan.approximate) == ["xsnp_fwd"]
    assert not plan_counters("xsnp_fwd", machine, [0, 2]).approximate


def test_a_hybrid_with_one_pmu_is_told_by_its_caches_but_not_in_a_guest(tmp_path):
    native = find_pmus(hybrid(tmp_path / "native", pmus=False).read(), [0, 4])
    assert [pmu.model.name for pmu in native] == ["alderlake-p", "alderlake-e"]
    guest = find_pmus(hybrid(tmp_path / "guest", pmus=False, flags="hypervisor").read(), [0, 4])
    assert [pmu.model for pmu in guest] == [None]


def test_arm_uses_its_own_pmu_type_and_asks_for_user_access_where_allowed(tmp_path):
    tree = Sysroot(tmp_path).core([0], identity=arm(0xD49))
    tree.write({f"{PMUS}/armv8_pmuv3_0/type": 9, f"{PMUS}/armv8_pmuv3_0/cpus": 0})
    for allowed, config1 in ((0, 0), (1, 2)):
        machine = tree.write({"proc/sys/kernel/perf_user_access": allowed}).read()
        (event,) = find_pmus(machine, [0])[0].counter("cycles").events
        assert (event.type, event.config, event.config1) == (9, 0x11, config1)


def test_arm_events_that_the_pmu_does_not_report_are_missing(tmp_path):
    pmu = f"{PMUS}/armv8_pmuv3_0"
    files = {f"{pmu}/type": 9, f"{pmu}/cpus": 0}
    files |= {f"{pmu}/events/cpu_cycles": "event=0x0011", f"{pmu}/events/l1d_cache_refill": "event=0x0003"}
    machine = Sysroot(tmp_path).core([0], identity=arm()).write(files).read()
    plan = plan_counters(
        "cycles,l1_miss,l2_miss,l3_miss,r03,r04,r4005,instructions,page-faults", machine, [0]
    )
    assert list(plan.missing) == ["l2_miss", "l3_miss", "r04"]
    assert "this PMU lacks the event" in plan.notice


@pytest.mark.parametrize(
    ("model", "responses"),
    [
        ("skylake-sp", [0x10003C0002, 0x103FC00002]),  # L3_HIT.HITM_OTHER_CORE, L3_MISS.REMOTE_HITM
        ("sapphirerapids", [0x10003C0002, 0x1008000002, 0x1030000002]),  # L3_HIT, SNC_CACHE, REMOTE_CACHE
    ],
)
def test_lines_from_another_node_count_too(tmp_path, model, responses):
    machine = Sysroot(tmp_path).cores([0, 1], identity=IDENTITIES[model]).node(0, [0]).node(1, [1]).read()
    (event,) = find_pmus(machine, [0])[0].counter("rfo_hitm").events
    assert event.config1 == functools.reduce(operator.or_, responses)


@pytest.mark.parametrize(
    ("identity", "name", "encoding"),
    [
        (amd(25, 1), "cpu/event=0x120,umask=1/", (syscall.RAW, 0x100000120, 0)),
        (amd(25, 1), "r100000120", (syscall.RAW, 0x100000120, 0)),
        (amd(25, 1), "cpu/event=0x2a,offcore_rsp=1/", None),
        (x86(), "cpu/event=0x120,umask=1/", None),
        (x86(), "cpu/event=0x2a,umask=1,offcore_rsp=0x10070/", (syscall.RAW, 0x12A, 0x10070)),
        (x86(), "cpu/event=0xa3,umask=4,cmask=4,inv,edge/", (syscall.RAW, 0x48404A3, 0)),
        (arm(), "cpu/event=0x4005/", (syscall.RAW, 0x4005, 0)),
        (arm(), "cpu/event=5,umask=1/", None),
        (x86(), "dTLB-store-misses", (syscall.HARDWARE_CACHE, 0x10103, 0)),
    ],
    ids=range(9),
)
def test_encodings(tmp_path, identity, name, encoding):
    counter = pmu_of(tmp_path, identity).counter(*parse_names(name))
    assert (
        counter and (counter.events[0].type, counter.events[0].config, counter.events[0].config1)
    ) == encoding


def test_generic_cache_misses_are_approximate_on_zen(tmp_path):
    assert pmu_of(tmp_path, amd(25, 1)).counter("cache-misses").approximate
    assert not pmu_of(tmp_path, x86()).counter("cache-misses").approximate


def test_names_as_people_type_them():
    typed = [
        " Cycles:u, xsnp-fwd,",
        "page_faults",
        "faults",
        "R04D2",
        "llc-loads",
        "cpu/event=210",
        "umask=4/",
    ]
    names = parse_names(typed)
    assert names == ("cycles", "xsnp_fwd", "page-faults", "r04d2", "LLC-loads", "cpu/event=0xd2,umask=0x4/")
    assert parse_names(names) == names
    assert all(map(is_counter_name, [*names, *ROLES, *GENERIC_CACHE]))
    assert not any(map(is_counter_name, ["read", "reader", "rows", "resident", "run", "bytes", "cpu"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xsnp_fw", "did you mean xsnp_fwd"),
        ("read", "unknown counter"),
        ("r" + "1" * 17, "unknown counter"),
        ("cycles:k", "unknown counter"),
        ("cycles,none", "either"),
        ("mem:0x1004:w", "misaligned"),
        ("cpu/umask=1/", "names no event"),
        ("cpu/event=1,umask=256/", "too large"),
        ("cpu/event=1,period=9/", "not a field"),
        pytest.param(",".join(f"r{code:04}" for code in range(129)), "limit of 128", id="too many"),
    ],
)
def test_bad_names(text, message):
    with pytest.raises(BadInput, match=message):
        parse_names(text)
