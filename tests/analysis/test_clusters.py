import numpy as np
import pandas as pd
import pytest
from places import SHARED

from membench.analysis.clusters import find_clusters

REAL = SHARED / "inputs/core-to-core"


def groups_of(size, cpus):
    return tuple(tuple(range(first, first + size)) for first in range(0, cpus, size))


def nested(cpus, tiers, rng, noise=0.04):
    """`tiers`: (CPUs in a group, ns inside it), finest first."""
    ids = np.arange(cpus)
    matrix = np.zeros((cpus, cpus))
    for size, ns in reversed(tiers):
        matrix[ids[:, None] // size == ids[None, :] // size] = ns
    return matrix * np.exp(rng.normal(0, noise, matrix.shape))


def test_the_clusters_are_the_finest_groups_above_siblings():
    found = find_clusters(nested(128, [(2, 8), (16, 25), (64, 110), (128, 220)], np.random.default_rng(0)))
    assert found.groups == groups_of(16, 128)
    assert found.within_ns == pytest.approx(25, rel=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_disturbed_pairs_do_not_break_clusters(seed):
    rng = np.random.default_rng(seed)
    matrix = np.tril(nested(32, [(8, 25), (32, 80)], rng, noise=0.08))
    matrix *= np.where(rng.random(matrix.shape) < 0.04, 4, 1)
    assert find_clusters(matrix).groups == groups_of(8, 32)


@pytest.mark.parametrize("seed", range(10))
def test_a_sampled_matrix_never_splits_or_mixes_clusters(seed):
    rng = np.random.default_rng(seed)
    matrix = nested(96, [(16, 25), (96, 90)], rng)
    matrix[rng.random(matrix.shape) > 0.12] = np.nan
    found = find_clusters(matrix)
    assert [{cpu // 16 for cpu in group} for group in found.groups] == [{die} for die in range(6)]
    assert len(found.unplaced) <= 10


def test_a_chain_inside_each_domain_and_one_pair_between_are_enough():
    full = nested(576, [(24, 30), (288, 110), (576, 240)], np.random.default_rng(0))
    matrix = np.full_like(full, np.nan)
    matrix[::24, ::24] = full[::24, ::24]
    for cpu in range(1, 576):
        matrix[cpu, cpu - 1] = full[cpu, cpu - 1]
    assert find_clusters(matrix).groups == groups_of(24, 576)


@pytest.mark.parametrize("cpus", [0, 1, 2, 3, 4, 6, 8, 16, 48])
@pytest.mark.parametrize("share", [1, 0.3])
def test_noise_is_not_clusters(cpus, share):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        matrix = np.tril(nested(cpus, [(max(cpus, 1), 50)], rng, noise=0.1))
        matrix[rng.random(matrix.shape) > share] = np.nan
        found = find_clusters(matrix)
        assert found.groups == ()
        assert sorted(found.order) == list(range(cpus))


def test_a_mesh_a_slow_cpu_and_siblings_are_not_clusters():
    x, y = np.divmod(np.arange(36), 6)
    mesh = 45.0 + 2.5 * (abs(x[:, None] - x) + abs(y[:, None] - y))
    one_slow = nested(16, [(16, 50)], np.random.default_rng(0))
    one_slow[3] = one_slow[:, 3] = 150
    siblings = nested(16, [(2, 8), (16, 50)], np.random.default_rng(0))
    assert [find_clusters(matrix).groups for matrix in (mesh, one_slow, siblings)] == [(), (), ()]


def test_cpu_ids_come_from_a_frame_and_order_joins_each_cluster():
    ids = [10, 30, 50, 70, 20, 40, 60, 80]
    found = find_clusters(pd.DataFrame(nested(8, [(4, 20), (8, 90)], np.random.default_rng(0)), ids, ids))
    assert found.groups == ((10, 30, 50, 70), (20, 40, 60, 80))
    assert found.order == tuple(ids)


@pytest.mark.skipif(not REAL.is_dir(), reason="no real matrices beside the checkout")
@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("AMD-Ryzen-9-7950X", groups_of(16, 32)),
        ("Intel-Core-i9-12900K", (tuple(range(16)), (16, 17, 18, 19), (20, 21, 22, 23))),
        (
            "Dual-Intel-R-Xeon-Gold-6242-2.8GHz",
            ((*range(16), *range(32, 48)), (*range(16, 32), *range(48, 64))),
        ),
    ],
)
def test_real_machines(name, groups):
    assert find_clusters(pd.read_csv(REAL / f"{name}.csv", header=None)).groups == groups
