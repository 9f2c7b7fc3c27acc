"""Level finding, on curves generated from a model of caches and TLBs and on real machines' curves."""

import numpy as np
import pandas as pd
import pytest
from places import SHARED

from membench.analysis.levels import find_levels
from membench.schema.units import GiB, KiB, MiB

REAL = SHARED / "inputs/latency-curves"
CLOUD = SHARED / "inputs/cloud-curves"
needs_real = pytest.mark.skipif(not REAL.is_dir(), reason="no real latency curves beside the checkout")


def miss_share(sizes, capacity, policy):
    if policy == "adaptive":  # keeps a fixed part of the cycle
        return np.clip(1 - capacity / sizes, 0, 1)
    return 1 / (1 + (1.1 * capacity / sizes) ** {"sharp": 30, "coloured": 5}[policy])


def latency_curve(sizes, caches, memory_ns, tlbs=()):
    """`caches`: (bytes, ns, policy) each. `tlbs`: (reach in bytes, ns per miss) each."""
    latency = np.full(len(sizes), caches[0][1])
    for (capacity, ns, policy), next_ns in zip(caches, [c[1] for c in caches[1:]] + [memory_ns], strict=True):
        latency += (next_ns - ns) * miss_share(sizes, capacity, policy)
    return latency + sum(ns * miss_share(sizes, reach, "adaptive") for reach, ns in tlbs)


def random_machine(seed, per_doubling, noise):
    rng = np.random.default_rng(seed)
    cycle = 1 / rng.uniform(2, 5)
    l2 = rng.choice([256, 512, 1024, 1280, 2048]) * KiB
    caches = [
        (rng.choice([32, 48, 64]) * KiB, rng.choice([4, 5]) * cycle, "sharp"),
        (l2, rng.uniform(12, 18) * cycle, rng.choice(["sharp", "coloured"])),
    ]
    if rng.random() < 0.85:
        policy = rng.choice(["sharp", "coloured", "adaptive"])
        caches.append((l2 * rng.choice([8, 16, 32]), rng.uniform(45, 85) * cycle, policy))
    tlbs = [(rng.choice([192, 256, 384]) * KiB, 7 * cycle), (rng.choice([4, 8]) * MiB, 25 * cycle)]
    sizes = 2 ** np.arange(12, 30.01, 1 / per_doubling)
    memory_ns = rng.uniform(85, 160)
    latency = latency_curve(sizes, caches, memory_ns, tlbs if rng.random() < 0.6 else ())
    latency *= np.exp(rng.normal(0, noise, len(sizes)))
    latency *= np.where(rng.random(len(sizes)) < noise, rng.uniform(1.3, 5, len(sizes)), 1)
    return sizes, latency, caches, memory_ns


def is_right(found, caches, memory_ns):
    return (
        len(found.caches) == len(caches)
        and all(
            level.size_bytes and 0.5 <= level.size_bytes / size <= 2 and 0.8 < level.latency_ns / ns < 1.7
            for level, (size, ns, _) in zip(found.caches, caches, strict=True)
        )
        and found.memory is not None
        and 0.75 < found.memory.latency_ns / memory_ns < 1.3
    )


@pytest.mark.parametrize(("per_doubling", "noise"), [(1, 0.0), (1, 0.02), (2, 0.03), (4, 0.0), (4, 0.08)])
def test_generated_machines(per_doubling, noise):
    right = 0
    for seed in range(100):
        sizes, latency, caches, memory_ns = random_machine(seed, per_doubling, noise)
        found = find_levels(sizes, latency)
        right += is_right(found, caches, memory_ns)
        for level in found.caches:
            assert level.size_low_bytes <= level.size_bytes <= level.size_high_bytes
    assert right >= 95


def test_generated_machines_with_a_single_size_in_l1():
    right = 0
    for seed in range(100):
        _, _, caches, memory_ns = random_machine(seed, 1, 0)
        (l1, *_), (l2, *_), (last, *_) = caches[0], caches[1], caches[-1]
        sizes = np.array([l1 / 2, 2 * l1, l2 / 2, l2, 2 * l2, *(last * 2.0 ** np.arange(-1, 4))])
        found = find_levels(sizes, latency_curve(sizes, caches, memory_ns))
        right += is_right(found, caches, memory_ns)
    assert right >= 95


SIZES = 2 ** np.arange(12, 32.01, 0.25)
CACHES = [(32 * KiB, 1.0, "sharp"), (2 * MiB, 3.0, "sharp"), (32 * MiB, 12.0, "sharp")]


def names(found):
    return [level.name for level in found.levels]


@pytest.mark.parametrize("stride", [1, 4])
def test_tlb_steps_in_every_level_are_not_levels(stride):
    tlbs = [(192 * KiB, 2.0), (4 * MiB, 12.0), (512 * MiB, 200.0)]
    found = find_levels(SIZES[::stride], latency_curve(SIZES, CACHES, 90, tlbs)[::stride])
    assert names(found) == ["L1", "L2", "L3", "memory"]
    assert 1.5 * MiB < found.levels[1].size_bytes < 3 * MiB
    assert found.memory.latency_ns < 110


@pytest.mark.parametrize(("end", "reason"), [(16 * MiB, "may still be a cache"), (39 * MiB, "still rising")])
def test_a_curve_that_stops_short_names_no_memory(end, reason):
    sizes = SIZES[end >= SIZES]
    found = find_levels(sizes, latency_curve(sizes, CACHES, 90))
    assert names(found) == ["L1", "L2", "L3"]
    assert reason in found.notes[0]
    assert (found.levels[2].size_bytes is None) == (end < 32 * MiB)


def test_a_slow_last_cache_is_not_memory_until_the_curve_is_past_it():
    caches = [*CACHES[:2], (300 * MiB, 50.0, "sharp")]
    latency, reported = latency_curve(SIZES, caches, 140), {1: 32 * KiB, 2: 2 * MiB, 3: 300 * MiB}
    assert names(find_levels(SIZES, latency)) == ["L1", "L2", "L3", "memory"]
    short = 128 * MiB >= SIZES
    assert find_levels(SIZES[short], latency[short], reported=reported).memory is None


def test_a_curve_that_starts_past_l1_is_not_misnamed():
    sizes = SIZES[256 * KiB <= SIZES]
    latency = latency_curve(sizes, CACHES, 90)
    assert names(find_levels(sizes, latency)) == ["memory"]
    assert names(find_levels(sizes, latency, reported={1: 32 * KiB, 2: 2 * MiB})) == ["L2", "L3", "memory"]


@pytest.mark.parametrize(("start", "expected"), [(32 * KiB, [3, 12, 90]), (2 * MiB, [12, 90])])
def test_a_curve_that_starts_where_a_cache_ends_is_not_named_after_it(start, expected):
    sizes = SIZES[start <= SIZES]
    caches = [(0.75 * size, ns, policy) for size, ns, policy in CACHES]
    found = find_levels(sizes, latency_curve(sizes, caches, 90), reported={1: 32 * KiB, 2: 2 * MiB})
    assert names(found) == ["L2", "L3", "memory"][-len(expected) :]
    assert [level.latency_ns for level in found.levels] == pytest.approx(expected, rel=0.1)


def test_a_slow_shared_l2_stays_one_level():
    caches = [(64 * KiB, 1.5, "sharp"), (2 * MiB, 18.0, "sharp")]
    assert names(find_levels(SIZES, latency_curve(SIZES, caches, 120))) == ["L1", "L2", "memory"]


@pytest.mark.parametrize(("ledge", "reported"), [(600 * KiB, None), (400 * KiB, {1: 32 * KiB, 2: MiB})])
def test_a_ledge_inside_l2_is_not_an_l3(ledge, reported):
    latency = np.select([32 * KiB >= SIZES, ledge >= SIZES, MiB >= SIZES], [1.7, 6, 15], 120)
    found = find_levels(SIZES, latency, reported=reported)
    assert names(found) == ["L1", "L2", "memory"]
    assert found.levels[1].latency_ns == 6
    assert found.levels[1].size_bytes == pytest.approx(ledge, rel=0.1)


def test_a_gradual_end_is_printed_as_a_range():
    def l2_text(policy):
        caches = [CACHES[0], (MiB, 3.0, policy), (32 * MiB, 7.0, "sharp")]
        return (
            find_levels(SIZES[::4] * 0.75, latency_curve(SIZES[::4] * 0.75, caches, 90)).levels[1].size_text
        )

    assert " to " in l2_text("adaptive") and " to " not in l2_text("sharp")


def test_the_l2_of_an_emerald_rapids_guest_ends_where_its_latency_does():
    near = [6.8, 62.4, 57.4, 38.5, 48.3, 70.6, 61.4, 108.7, 80.0, 90.3, 89.8]  # from 1.41 MiB
    sizes = 2 ** np.arange(13, 28.01, 0.25)
    latency = np.r_[[2.1] * 11, [6.8] * 19, near, [140] * 20]
    assert 1.41 * MiB <= find_levels(sizes, latency).levels[1].size_bytes < 1.68 * MiB


@pytest.mark.parametrize(
    ("outer", "last_cache"), [({}, "L3"), ({3: 32 * MiB}, "L3"), ({3: 3 * MiB, 4: 12 * MiB}, "L4")]
)
def test_no_fourth_cache_lies_inside_the_third(outer, last_cache):
    steps = {32 * KiB: 1.5, 512 * KiB: 4, 3 * MiB: 17, 12 * MiB: 56}
    sizes = [4 * KiB * 2 ** (half / 2) for half in range(34)]
    times = [next((ns for end, ns in steps.items() if size <= end), 170) for size in sizes]
    found = find_levels(sizes, times, reported=outer and {1: 32 * KiB, 2: 512 * KiB} | outer)
    assert [level.name for level in found.levels][-2:] == [last_cache, "memory"]


def test_a_true_fourth_cache_is_found_unreported():
    caches = [*CACHES[:1], (256 * KiB, 3.0, "sharp"), (6 * MiB, 10.0, "sharp"), (128 * MiB, 35.0, "sharp")]
    assert names(find_levels(SIZES, latency_curve(SIZES, caches, 90))) == ["L1", "L2", "L3", "L4", "memory"]


def test_a_cache_that_ends_in_a_wide_gap_gets_a_note_and_no_size():
    sizes = KiB * np.array([16, 64, 4096, 8192, 16384, 65536, 131072, 262144])
    found = find_levels(sizes, latency_curve(sizes, CACHES, 90))
    assert names(found) == ["L1", "L2", "L3", "memory"]
    assert found.levels[1].size_bytes is None
    assert "L2 has no size: it ends somewhere from 64 KiB to 4 MiB" in found.notes[0]


@pytest.mark.parametrize("at_40_kib", [1.1, 2.0, 3.7])
def test_four_sparse_sizes_give_no_level_the_latency_or_size_of_another(at_40_kib):
    """40 KiB is inside L1, partly inside it, or past it."""
    l1, *later = find_levels(KiB * np.array([16, 40, 512, 1024]), [1.1, at_40_kib, 3.8, 4.0]).levels
    assert (l1.name, l1.latency_ns) == ("L1", 1.1)
    assert l1.size_bytes is None if at_40_kib == 1.1 else 16 * KiB < l1.size_bytes < 40 * KiB
    assert [(level.name, level.latency_ns) for level in later] == [("L2", pytest.approx(3.9))]


def test_a_curve_with_no_step_out_of_l1_names_none():
    sizes = KiB * 2 ** np.arange(5, 19)
    found = find_levels(sizes, latency_curve(sizes, CACHES[1:], 90))
    assert names(found) == ["L2", "L3", "memory"]
    assert found.notes[0].startswith("No L1")


def test_gpu_levels_are_closer_together():
    caches = [(224 * KiB, 20.0, "sharp"), (24 * MiB, 150.0, "sharp"), (50 * MiB, 240.0, "sharp")]
    sizes = SIZES[GiB >= SIZES]
    found = find_levels(sizes, latency_curve(sizes, caches, 350), gpu=True)
    assert names(found) == ["L1", "L2", "L2-far", "memory"]
    assert found.memory.latency_ns == pytest.approx(350, rel=0.02)


def test_order_repeats_and_gaps_do_not_matter():
    latency = latency_curve(SIZES, CACHES, 90)
    shuffled = np.random.default_rng(0).permutation(2 * len(SIZES) + 1)
    sizes, latencies = np.r_[SIZES, SIZES, 5000][shuffled], np.r_[latency, latency, np.nan][shuffled]
    assert find_levels(sizes, latencies) == find_levels(SIZES, latency)


def test_arbitrary_curves_never_raise_and_ranges_hold_their_sizes():
    rng = np.random.default_rng(1)
    for _ in range(300):
        count = rng.integers(0, 40)
        sizes = 2 ** rng.uniform(6, rng.uniform(7, 34), count)
        latency = np.exp(rng.uniform(-1, 6, count))
        if rng.random() < 0.7:
            sizes, latency = np.sort(sizes), np.sort(latency)
        found = find_levels(sizes, latency, gpu=rng.random() < 0.2)
        assert found.memory or found.notes
        for level in found.caches:
            assert not level.size_bytes or level.size_low_bytes <= level.size_bytes <= level.size_high_bytes


@needs_real
def test_real_curves():
    for machine in pd.read_csv(REAL / "index.csv").itertuples():
        curve = pd.read_csv(REAL / machine.file)
        found = find_levels(curve.size_bytes, curve.latency_ns)
        for level, size in zip(found.caches[:2], [machine.l1d_bytes, machine.l2_bytes], strict=True):
            assert 0.5 <= level.size_bytes / size <= 2, (machine.file, level)
        assert len(found.caches) <= 3
        assert (found.memory is None) == ("gb10" in machine.file)
        assert found.memory or "prefetcher" in found.notes[0]


@pytest.mark.skipif(not CLOUD.is_dir(), reason="no cloud servers' curves beside the checkout")
def test_sparse_curves_of_cloud_servers():
    reported, right = pd.read_csv(CLOUD / "index.csv", index_col="machine"), {"L1": 0, "L2": 0}
    for machine, curve in pd.read_csv(CLOUD / "curves.csv").groupby("machine"):
        found = find_levels(curve.size_bytes, curve.latency_ns)
        sizes = {level.name: level.size_bytes for level in found.caches}
        assert "L4" not in sizes
        for name in right:
            assert sizes.get(name) or any(name in note for note in found.notes), machine
            right[name] += 0.5 <= (sizes.get(name) or 0) / reported.at[machine, f"{name.lower()}_bytes"] <= 2
    assert right["L1"] >= 0.85 * len(reported) and right["L2"] >= 0.75 * len(reported)
