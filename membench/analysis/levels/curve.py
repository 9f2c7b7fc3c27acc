"""A measured latency curve, and a fit to it that never falls."""

from dataclasses import dataclass

from membench.lazy import Array, ArrayLike, np

Plateau = list[int]  # indices into a curve's arrays, in order

WIDEST_GAP = 4.1  # between two sizes that still place a step between them to a factor of 2
_POINTS_PER_DOUBLING = 8  # a denser curve is thinned to this
_FIT_QUANTILE = 0.3  # low, because a disturbance only adds time
_END_SPAN = 3  # a plateau's start and its end each span this factor in size


@dataclass(frozen=True)
class Curve:
    sizes: Array
    measured: Array
    fitted: Array

    def typical_ns(self, points: Plateau) -> float:
        """The median, kept near the fit so that a burst of odd points cannot carry it away."""
        fitted = self.fitted[points]
        return float(np.median(np.clip(self.measured[points], fitted / 1.1, 1.1 * fitted)))

    def start_ns(self, points: Plateau) -> float:
        return self.typical_ns([i for i in points if self.span(points[0], i) <= _END_SPAN])

    def end_ns(self, points: Plateau) -> float:
        return self.typical_ns([i for i in points if self.span(i, points[-1]) <= _END_SPAN])

    def span(self, first: int, last: int) -> float:
        """The factor between two points' sizes."""
        return float(self.sizes[last] / self.sizes[first])

    def rise(self, first: int, last: int) -> float:
        """The factor by which latency grows per doubling of the size."""
        doublings = np.log2(self.span(first, last))
        return float((self.fitted[last] / self.fitted[first]) ** (1 / doublings))

    def first_from(self, size: float) -> int:
        """The first point of that size or more; failing that, the last point."""
        return min(int(np.searchsorted(self.sizes, size)), len(self.sizes) - 1)

    def count_up_to(self, latency_ns: float) -> int:
        """How many points are that fast, which is also the index of the first slower one."""
        return int(np.searchsorted(self.fitted, latency_ns, "right"))


def fit_curve(sizes_bytes: ArrayLike, latencies_ns: ArrayLike) -> Curve:
    sizes, latencies = np.asarray(sizes_bytes, float), np.asarray(latencies_ns, float)
    usable = np.isfinite(sizes) & np.isfinite(latencies) & (sizes > 0) & (latencies > 0)
    order = np.argsort(sizes[usable])
    sizes, latencies = sizes[usable][order], latencies[usable][order]
    if not len(sizes):
        return Curve(sizes, latencies, latencies)
    starts = np.flatnonzero(np.diff(np.round(np.log2(sizes) * _POINTS_PER_DOUBLING))) + 1
    sizes = np.array([part[len(part) // 2] for part in np.split(sizes, starts)])
    latencies = np.array([np.median(part) for part in np.split(latencies, starts)])
    return Curve(sizes, latencies, _rising_fit(latencies))


def _rising_fit(values: Array) -> Array:
    """Isotonic quantile regression, by pooling. scipy's fits the mean, which one disturbed point moves."""
    pools: list[tuple[int, float]] = []
    for end in range(len(values)):
        start, level = end, values[end]
        while pools and pools[-1][1] > level:
            start = pools.pop()[0]
            level = np.quantile(values[start : end + 1], _FIT_QUANTILE, method="inverted_cdf")
        pools.append((start, level))
    starts, levels = zip(*pools, strict=True)
    return np.repeat(np.array(levels, float), np.diff([*starts, len(values)]))
