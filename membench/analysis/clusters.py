"""Clusters of CPUs from a matrix of core-to-core latencies, complete or sampled."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from membench.lazy import Array, ArrayLike, np, pd

Labels = Array  # a group number for each CPU, or UNPLACED

UNPLACED = -1
LEAST_CONTRAST = 1.2  # between the median latencies across and within groups
FEW_PAIRS, FEW_PAIRS_CONTRAST = 6, 1.5  # a handful of pairs differ by 20% by chance
LEAST_GAP = 1.08  # between the slow end of one population of pairs and the fast end of the next
SLOWEST_SIBLINGS_NS = 30.0


@dataclass(frozen=True)
class Clusters:
    """The finest grouping above hardware threads of one core; no groups where there is none."""

    order: tuple[int, ...]  # all CPUs, with the members of each group, finer or coarser, adjacent
    groups: tuple[tuple[int, ...], ...] = ()
    unplaced: tuple[int, ...] = ()  # in no cluster: too few of their pairs were measured
    within_ns: float = 0  # exceeds `between_ns` where cores that share a cache are slowest to each other
    between_ns: float = 0


def find_clusters(matrix: ArrayLike | pd.DataFrame) -> Clusters:
    """A DataFrame's index and columns are CPU ids. NaN is unmeasured; either triangle is enough."""
    cpus, latency = _symmetric(matrix)
    tiers = _near_tiers(latency) if np.isfinite(latency).any(axis=1).sum() >= 4 else []
    labels = own = next((labels for labels in tiers if not _are_siblings(latency, labels)), None)
    if own is None and len(cpus) > 2 and (own := _slow_groups(latency)) is not None:
        # The other CPUs are a group too, whose pairs say nothing of the time within a slow one.
        labels = np.where((own == UNPLACED) & np.isfinite(latency).any(axis=1), len(own), own)
        tiers.append(labels)
    order = tuple(cpus[np.lexsort([cpus, *map(_first_members, tiers)])].tolist())
    if labels is None or own is None:
        return Clusters(order)
    groups = sorted(tuple(cpus[labels == number].tolist()) for number in set(labels.tolist()) - {UNPLACED})
    within, between = np.median(_populations(latency, own)[0]), np.median(_populations(latency, labels)[1])
    unplaced = tuple(cpus[labels == UNPLACED].tolist())
    return Clusters(order, tuple(groups), unplaced, float(within), float(between))


def _symmetric(matrix: ArrayLike | pd.DataFrame) -> tuple[Labels, Array]:
    frame = matrix if isinstance(matrix, pd.DataFrame) else pd.DataFrame(np.asarray(matrix, float))
    frame = frame.rename(index=int, columns=int)
    cpus = frame.index.union(frame.columns).sort_values()
    values = frame.reindex(index=cpus, columns=cpus).to_numpy(float, na_value=np.nan, copy=True)
    values[~(np.isfinite(values) & (values > 0))] = np.nan
    np.fill_diagonal(values, np.nan)
    return cpus.to_numpy(int), np.fmin(values, values.T)  # a disturbance only adds time


def _near_tiers(latency: Array) -> list[Labels]:
    """Cuts of an average-linkage tree at which measured pairs fall into two separate populations."""
    from scipy.cluster.hierarchy import fcluster, linkage

    upper = np.triu_indices(len(latency), 1)
    tree = linkage(np.log1p(_filled(latency)[upper]), "average")
    tiers: list[Labels] = []
    for below, above in pairwise(np.expm1(tree[:, 2])):
        if above < LEAST_GAP * below:
            continue
        labels = _drop_unproven(latency, fcluster(tree, np.log1p((below + above) / 2), "distance"))
        if _separates(latency, labels) and not (tiers and np.array_equal(labels, tiers[-1])):
            tiers.append(labels)
    return tiers


def _sizes(labels: Labels) -> Labels:
    return np.unique(labels[labels != UNPLACED], return_counts=True)[1]


def _filled(latency: Array) -> Array:
    """An unmeasured pair counts as near as the slowest link on the best chain of measured pairs."""
    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    known = np.nan_to_num(latency, nan=np.nanmax(latency))[np.triu_indices(len(latency), 1)]
    return np.where(np.isnan(latency), squareform(cophenet(linkage(known, "single"))), latency)


def _drop_unproven(latency: Array, labels: Labels) -> Labels:
    """Two groups with no measured pair between them may be one: the smaller is left unplaced."""
    numbers, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    compared = np.zeros((len(numbers), len(numbers)), bool)
    rows, columns = np.nonzero(np.isfinite(latency))
    compared[labels[rows], labels[columns]] = True
    kept: list[int] = []
    for group in np.argsort(-sizes, kind="stable"):
        if compared[group, kept].all():
            kept.append(group)
    return np.where(np.isin(labels, kept), _first_members(labels), UNPLACED)


def _first_members(labels: Labels) -> Labels:
    """Each CPU's group, numbered by its first member; the unplaced come last."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.where(labels == UNPLACED, len(labels), first[inverse])


def _populations(latency: Array, labels: Labels) -> tuple[Array, Array]:
    placed = labels != UNPLACED
    measured = np.triu(np.isfinite(latency), 1) & np.outer(placed, placed)
    same = labels[:, None] == labels[None, :]
    return latency[measured & same], latency[measured & ~same]


def _separates(latency: Array, labels: Labels) -> bool:
    sizes = _sizes(labels)
    sampled = np.isfinite(latency).any(axis=1).sum()
    # One slow CPU is no cluster, and neither are a few pairs that happen to be quick.
    if (sizes > 1).sum() < 2 or 2 * sizes[sizes > 1].sum() <= sampled:
        return False
    within, between = _populations(latency, labels)
    if not len(within) or not len(between):
        return False
    contrast = LEAST_CONTRAST if min(len(within), len(between)) >= FEW_PAIRS else FEW_PAIRS_CONTRAST
    if np.quantile(between, 0.1) < LEAST_GAP * np.quantile(within, 0.85):
        return False
    # One threshold must lie between every group's inside and its nearest neighbour. Far sockets then
    # cannot vouch for a split inside one, nor whole groups for one that a disturbed pair has broken.
    medians = _medians_by_group(latency, labels)
    inside = np.diag(medians).copy()
    np.fill_diagonal(medians, np.nan)
    nearest = np.nanmin(medians, axis=1)
    threshold = np.sqrt(np.median(within) * np.median(nearest))
    return bool(
        np.median(nearest) >= contrast * np.median(within) and np.nanmax(inside) < threshold < nearest.min()
    )


def _medians_by_group(latency: Array, labels: Labels) -> Array:
    rows, columns = np.nonzero(np.isfinite(latency) & np.outer(labels != UNPLACED, labels != UNPLACED))
    medians = pd.Series(latency[rows, columns]).groupby([labels[rows], labels[columns]]).median()
    return medians.unstack().sort_index(axis=1).to_numpy(float, copy=True)


def _slow_groups(latency: Array) -> Labels | None:
    """Groups whose members are all slowest to each other, as Intel's E-cores on one L2 are."""
    from scipy.sparse.csgraph import connected_components

    values = np.unique(latency[np.isfinite(latency)])
    gaps = np.flatnonzero(values[1:] >= LEAST_GAP * values[:-1])
    if not len(gaps):
        return None
    slow = latency > values[gaps[-1]]
    labels = np.where(slow.any(axis=1), connected_components(slow)[1], UNPLACED)
    sizes = _sizes(labels)
    within = _populations(latency, labels)[0]
    complete = len(within) == (sizes * (sizes - 1) // 2).sum() and within.min() > values[gaps[-1]]
    has_fast_pairs = (latency[labels != UNPLACED] <= values[gaps[-1]]).any()
    return labels if complete and sizes.min() >= 4 and has_fast_pairs else None


def _are_siblings(latency: Array, labels: Labels) -> bool:
    within = _populations(latency, labels)[0]
    return bool(np.median(_sizes(labels)) <= 2 and np.median(within) < SLOWEST_SIBLINGS_NS)
