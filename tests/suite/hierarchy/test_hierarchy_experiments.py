"""The eight experiments on the hierarchy: their rows, their checks, and their plans for larger machines."""

import itertools
import json
import tarfile
from dataclasses import replace

import pytest
from declaring import sabotaged
from places import SHARED

import membench
from membench import suite
from membench.declare.site import Site
from membench.engine.planner import make_request
from membench.errors import BadInput, CheckFailed
from membench.machine import read_machine
from membench.machine.topology import Cache, Cpu, Node
from membench.schema.units import GiB, KiB, MiB
from membench.suite.hierarchy.common.pairings import disjoint_pairs, sample_by_topology

NAMES = ["bandwidth", "latency", "stride", "tlb", "parallelism", "core-to-core", "loaded-latency", "numa"]
CAPTURES = sorted((SHARED / "inputs/topologies").glob("*.tar.xz"))


def request(name, machine, **options):
    return make_request(suite.named(name), options, machine)


@pytest.fixture(scope="module")
def server(larger_machine):
    """server(2, 12, 12): packages (a node each), L3s in a package and cores in an L3; two threads a core."""

    def build(packages, dies, cores_per_die):
        cores = packages * dies * cores_per_die
        of_package = cores // packages

        def threads(first, count):
            return (*range(first, first + count), *range(cores + first, cores + first + count))

        caches = [
            Cache(n, size, 64, threads(core, 1))
            for core in range(cores)
            for n, size in ((1, 48 * KiB), (2, MiB))
        ]
        caches += [Cache(3, 32 * MiB, 64, threads(c, cores_per_die)) for c in range(0, cores, cores_per_die)]
        homes = [cpu % cores // of_package for cpu in range(2 * cores)]
        return larger_machine(
            2 * cores,
            cpus=tuple(Cpu(cpu, cpu % cores, home, home) for cpu, home in enumerate(homes)),
            caches=tuple(caches),
            nodes=tuple(Node(n, threads(n * of_package, of_package), 128 * GiB) for n in range(packages)),
            allowed_nodes=tuple(range(packages)),
        )

    return build


def test_bandwidth_counts_bytes_read_plus_bytes_written(isa):
    moved = {"read": 5952, "write-stream": 5952, "update": 11904, "copy": 5888, "triad": 5952, "memcpy": 5888}
    for planned in request(
        "bandwidth", read_machine(), case=list(moved), size=6000, threads=1, isa=isa
    ).points:
        (step,) = planned.timed_steps()
        assert step.bytes == 64 * step.ops == step.integers[1] * moved[planned.point.case]


def test_every_bandwidth_case_passes_its_check_at_odd_sizes(isa):
    cases = list(suite.named("bandwidth").cases)
    samples = membench.run(
        "bandwidth", case=cases, size=[257, 70_001], threads=1, isa=isa, smoke=True, rounds=1
    )
    assert len(membench.summarize(samples)) == 2 * len(cases)


def test_scale_and_add_are_swept_only_on_request(larger_machine):
    def sizes_by_case(**options):
        sizes = {}
        for planned in request("bandwidth", larger_machine(1), **options).points:
            sizes.setdefault(planned.point.case, []).append(planned.point.size)
        return sizes

    default = sizes_by_case()
    assert len(default["copy"]) > 5
    assert default["scale"] == default["add"] == [max(default["copy"])]
    assert sizes_by_case(case="scale")["scale"] == default["copy"]
    assert sizes_by_case(size="16KiB")["add"] == [16384]


def test_narrower_vectors_enter_the_trial_only_if_no_isa_was_named(larger_machine):
    machine = larger_machine(1, features=frozenset({"sse2", "avx2", "fma", "avx512f"}))
    for options, narrower in (({}, True), ({"isa": "avx512"}, False)):
        (planned,) = request("bandwidth", machine, case="copy", size="1GiB", **options).points
        assert any(plan.variant.endswith("avx2") for plan in planned.plans) == narrower


def short_by(amount, prefix, index):
    def change(step):
        integers = list(step.integers)
        if step.kernel.startswith(prefix) and not step.kernel.endswith(
            ("_link", "_warm", "_evict", "_reset")
        ):
            integers[index] -= amount
        return replace(step, integers=integers)

    return change


@pytest.mark.parametrize("case", suite.named("bandwidth").cases)
def test_a_streaming_kernel_that_skips_its_last_line_fails(case):
    with pytest.raises(CheckFailed, match="wrong result"):
        membench.run(sabotaged("bandwidth", short_by(64, "bandwidth", 0)), case=case, threads=1, smoke=True)


@pytest.mark.parametrize(
    ("name", "case", "change"),
    [
        ("bandwidth", "update", short_by(63, "bandwidth", 1)),
        ("latency", "page-local", short_by(2000, "chase", 7)),
        ("stride", "forward", short_by(2000, "chase", 7)),
        ("tlb", "spread", short_by(2000, "chase", 7)),
        ("parallelism", "random", short_by(500, "chase", 7)),
        ("numa", "latency", short_by(2000, "chase", 7)),
        ("numa", "bandwidth", short_by(64, "bandwidth", 0)),
        ("core-to-core", "cas", short_by(1, "ping_pong", 2)),
        ("core-to-core", "store-load", short_by(1, "ping_pong", 0)),
        ("loaded-latency", "read", short_by(64, "traffic", 0)),
        ("loaded-latency", "read1-write1", short_by(64, "traffic", 0)),
    ],
)
def test_doing_less_than_the_declared_work_fails(name, case, change, two_cpus):
    with pytest.raises(CheckFailed):
        membench.run(sabotaged(name, change), case=case, smoke=True)


def test_core_to_core_reports_both_directions_from_the_serving_cpu(two_cpus):
    samples = membench.run("core-to-core", cpus=two_cpus, smoke=True)
    assert set(zip(samples.from_cpu, samples.to_cpu, strict=True)) == set(itertools.permutations(two_cpus))
    assert (samples.cpu == samples.from_cpu).all()
    assert set(samples.ops) == {2 * 32 * 50}


def test_a_delay_of_a_million_instructions_a_line_caps_the_load(two_cpus):
    samples = membench.run("loaded-latency", cpus=two_cpus, delay=1_000_000, smoke=True)
    assert set(samples.cpu) == {two_cpus[0]}
    assert samples.load_gb_per_s.between(0, 64 * 10 / 1e6, inclusive="neither").all()  # at 10 GHz


def test_the_default_sweeps_cover_the_hierarchy(larger_machine):
    machine = larger_machine(8)
    one, eight = Site(machine, (0,)), Site(machine, tuple(range(8)))
    sizes = request("latency", machine, case="random").dry_run().size_bytes
    assert (sizes.min(), sizes.max()) == (4 * KiB, one.beyond_caches)
    for low in (4 * KiB << doubling for doubling in range(13)):
        assert sizes.between(low, 2 * low, inclusive="left").sum() == 4
    by_threads = request("bandwidth", machine).dry_run().groupby("threads").size_bytes
    assert by_threads.max().to_dict() == {1: one.beyond_caches, 8: eight.beyond_caches}
    assert by_threads.min().max() <= 16 * KiB


@pytest.mark.parametrize(("cores", "second_threads"), [(2, 0), (3, 0), (8, 0), (1, 1), (7, 7), (6, 3)])
def test_every_ordered_pair_plays_once_and_no_core_plays_twice_at_once(larger_machine, cores, second_threads):
    count = cores + second_threads
    machine = larger_machine(count, cpus=tuple(Cpu(cpu, cpu % cores, 0, 0) for cpu in range(count)))
    batches = list(disjoint_pairs(machine, range(count)))
    assert sorted(itertools.chain(*batches)) == list(itertools.permutations(range(count), 2))
    for batch in batches:
        busy = [core for pair in batch for core in {cpu % cores for cpu in pair}]
        assert len(busy) == len(set(busy))
    assert second_threads or len(batches) == 2 * (cores - 1 + cores % 2)


def test_576_cpus_are_sampled_from_every_die_and_plan_to_under_a_minute(server):
    machine = server(2, 12, 12)
    chosen = sample_by_topology(machine, machine.allowed_cpus, 64)
    for die in (cache for cache in machine.caches if cache.level == 3):
        members = set(chosen) & set(die.cpus)
        assert 2 <= len({machine.cpu(cpu).core for cpu in members}) < len(members)
    planned = request("core-to-core", machine)
    assert planned.seconds < 60
    assert len(planned.dry_run()) == 2 * len(chosen) * (len(chosen) - 1)


def test_every_pair_is_planned_on_request(server):
    (planned,) = request("core-to-core", server(2, 3, 8), case="cas", pairs="all").points
    assert len({tuple(step.labels.values()) for step in planned.timed_steps()}) == 96 * 95


def test_numa_binds_each_buffer_and_runs_on_the_cpu_node(server):
    machine = server(4, 2, 4)
    points = request("numa", machine).points
    assert len(points) == 2 * 4 * 4
    for planned in points:
        point = planned.point
        assert {buffer.node for buffer in point.buffers} == {point.memory_node}
        assert {machine.cpu(cpu).node for cpu in planned.cpus} == {point.cpu_node}
        assert len(planned.cpus) == planned.columns["threads"] == (8 if point.case == "bandwidth" else 1)
        assert planned.columns["size_bytes"] * len(planned.cpus) >= 4 * machine.cache_in_reach(planned.cpus)
    assert set(request("numa", machine, size="1GiB").dry_run().size_bytes) == {GiB}
    for option in ("cpu_node", "memory_node"):
        with pytest.raises(BadInput, match=r"node 4 has .*: choose from 0-3"):
            request("numa", machine, **{option: 4})


@pytest.mark.parametrize(
    ("changes", "options", "threads"), [({"cpu_quota": 3.0}, {}, 3), ({}, {"threads": 4}, 4)]
)
def test_numa_keeps_every_node_when_threads_are_few(server, changes, options, threads):
    rows = request("numa", replace(server(2, 2, 4), **changes), case="bandwidth", **options).dry_run()
    assert rows[["cpu_node", "threads"]].drop_duplicates().values.tolist() == [[0, threads], [1, threads]]


def test_numa_keeps_to_the_cpus_named(server):
    assert set(request("numa", server(2, 2, 4), case="bandwidth", cpus="9,10").dry_run().cpus) == {"9,10"}


@pytest.mark.parametrize("name", ["numa", "loaded-latency", "parallelism"])
def test_a_size_within_the_caches_is_not_passed_off_as_memory(server, name):
    for options, expected in (({}, []), ({"size": "8MiB"}, ["fits-in-cache"])):
        assert all(
            list(p.plans[0].warnings) == expected for p in request(name, server(2, 2, 4), **options).points
        )


def test_libc_is_measured_once_whatever_the_isas(larger_machine):
    machine = larger_machine(1, features=frozenset({"sse2", "avx2", "fma"}))
    rows = request("bandwidth", machine, case="memcpy", size="4KiB", isa="sse2,avx2").dry_run()
    assert rows.isa.tolist() == ["libc"]


def test_a_pair_is_warned_only_of_its_own_cpus_and_is_measured_once(server):
    for step in request("core-to-core", server(1, 1, 2)).points[0].timed_steps():
        assert tuple(step.involves) == (step.labels["from_cpu"], step.labels["to_cpu"])
    with pytest.raises(BadInput, match="takes one count"):
        request("core-to-core", server(1, 1, 2), threads="2,4")


def test_the_check_holds_after_a_set_in_l2_has_settled(machine):
    size = Site(machine, machine.choose_cpus(1)).l2 // 2
    samples = membench.run("bandwidth", case="read,triad,update", size=size, threads=1, rounds=1)
    assert set(samples.case) == {"read", "triad", "update"}


def test_all_but_one_core_make_load_that_exceeds_their_caches(server):
    machine = server(2, 2, 4)
    (planned,) = request("loaded-latency", machine, case="read", delay=0).points
    steps = planned.plans[0].phases[0].by_thread()
    assert [step.background for step in steps.values()] == [False] + [True] * 15
    assert sum(steps[t].integers[0] for t in range(1, 16)) >= 4 * machine.cache_in_reach(planned.cpus[1:])


@pytest.mark.slow
@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name.split(".")[0])
def test_each_experiment_plans_on_a_real_capture(capture, cli, tmp_path):
    with tarfile.open(capture) as archive:
        archive.extractall(tmp_path, filter="data")
    root = next(tmp_path.glob("**/sys/devices")).parents[1]
    machine = read_machine(root)
    outcome = cli("numa", "--case", "latency", "--dry-run", "--sysroot", root, "--format", "json")
    with_cpus = [node.id for node in machine.nodes if node.cpus]
    measured = [(row["cpu_node"], row["memory_node"]) for row in json.loads(outcome.stdout)]
    assert sorted(measured) == list(itertools.product(with_cpus, machine.allowed_nodes))
    for name in NAMES:
        for planned in request(name, machine, case=next(iter(suite.named(name).cases))).points:
            assert set(planned.cpus) <= set(machine.allowed_cpus)
            assert 0 < planned.footprint.memory_bytes < machine.memory_bytes
