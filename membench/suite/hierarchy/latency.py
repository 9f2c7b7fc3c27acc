"""Load-to-use latency by working-set size."""

from __future__ import annotations

from membench.analysis.finding import CACHES, HARMLESS_AT_WORST, Chart, Finding, rule
from membench.analysis.levels import Level, levels_of_points
from membench.analysis.reported_caches import reported_shares
from membench.analysis.results import Results, Unresolved, ratios_along, require_trusted
from membench.analysis.sweeps import sweeps, where
from membench.declare import Effort, Experiment, Plan, Threads, size_axis
from membench.declare.chase import Chase, buffer_bytes
from membench.declare.site import MEMORY_TO_CACHE_RATIO, Point, Site
from membench.lazy import Axes, Figure, pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import format_number, which_rows
from membench.schema.columns import mixes_machines
from membench.schema.units import KiB, MiB, format_size, geometric_range
from membench.suite.hierarchy.common.level_findings import level_findings
from membench.suite.hierarchy.common.marks import annotate_at, mark_reported
from membench.suite.surveying import FEWEST_ROUNDS, Options, SurveyPart, default_site, near_and_far

_PER_DOUBLING = 4
_SHARED_BUFFER_BYTES = 32 * MiB
_LOCAL_PAGES = 64  # few enough for the TLB, and more than a stream prefetcher tracks
_NEAR_SECONDS = 2.5  # in a survey; the ends of L1 and L2 show only in undisturbed samples


def _sizes(site: Site) -> list[int]:
    """Close together through the caches, then doublings."""
    last = site.beyond_caches
    caches_end = 1.2 * last / MEMORY_TO_CACHE_RATIO
    sizes = geometric_range(4 * KiB, last, _PER_DOUBLING, multiple=256)
    far = [size for size in sizes if caches_end < size < last / 1.4 and size.bit_count() == 1]
    return [*(size for size in sizes if size <= caches_end), *far, last]


def _plan(point: Point) -> Plan:
    window = _LOCAL_PAGES * point.machine.page_bytes // point.line if point.case == "page-local" else 0
    # Close sizes ask for equal buffers, and so share a round's page faults.
    span = 1 << (point.size - 1).bit_length() if point.size <= _SHARED_BUFFER_BYTES else point.size
    buffer = point.buffer(buffer_bytes(span))
    return Chase(buffer, point.size // point.line, point.line, window=window).plan(point)


def _main_curve(summary: pd.DataFrame) -> pd.DataFrame:
    """A page-local chase lets prefetchers and open DRAM rows help, so it is the second choice."""
    curves = sweeps(where(summary, case="random"), ["size_bytes"]) or sweeps(summary, ["size_bytes"])
    return curves[0] if curves else summary


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    if "measured_ghz" not in summary:
        return summary
    return summary.assign(derived_cycles=(summary["value"] * summary["measured_ghz"]).round(1))


def _meaning(summary: pd.DataFrame) -> str:
    rows = _main_curve(summary)
    hierarchy = levels_of_points(rows, reported_shares(summary))
    parts = [_latency_of(level) for level in hierarchy.levels]
    notes = hierarchy.notes if parts else ()
    if not parts:
        last = rows.iloc[-1]
        parts = [f"{format_number(last['value'])} ns at {format_size(last['size_bytes'])}"]
    takes = f"A dependent load takes {', '.join(parts)}."
    return " ".join([takes + which_rows(rows, summary, ["size_bytes"]), *notes])


def _latency_of(level: Level) -> str:
    """A cache that the curve gives no size gets a note instead."""
    end = f" ({level.size_text})" if level.size_bytes else ""
    return f"{format_number(level.latency_ns)} ns from {level.name}{end}"


def _figure(summary: pd.DataFrame) -> Figure:
    def mark_levels(axes: Axes, rows: pd.DataFrame) -> None:
        for level in levels_of_points(_main_curve(rows), reported_shares(summary)).levels:
            text = f"{level.name}: {level.latency_ns:.3g} ns"
            if level.size_bytes and level.size_low_bytes and level.size_high_bytes:
                axes.axvspan(level.size_low_bytes, level.size_high_bytes, color="#E69F00", alpha=0.18, lw=0)
                text += f"\n{level.size_text}"
            middle = (level.first_bytes * level.last_bytes) ** 0.5, level.latency_ns
            is_above = level.name in ("L1", "L2")  # later plateaus are short, and have room only below
            rise, va = (12, "bottom") if is_above else (-12, "top")
            ha = "left" if level.size_bytes and not is_above else "center"
            annotate_at(axes, text, middle, (0, rise), ha=ha, va=va)
        if axes.patches:
            axes.patches[0].set_label("measured end of a cache")
        axes.margins(y=0.18)
        mark_reported(axes, rows, reported_shares(summary))

    title = "Latency of a dependent load"
    marks = None if mixes_machines(summary) else mark_levels  # they are one curve's
    return figures.lines(summary, "size_bytes", title=title, xlabel="working set", log_y=True, decorate=marks)


def _survey_runs(machine: Machine) -> list[Options]:
    site = default_site(machine)
    fine = geometric_range(16 * KiB, 4 * site.l2, per_doubling=4, multiple=256)
    coarse = geometric_range(4 * site.l2, site.beyond_caches, per_doubling=2, multiple=256)[1:-1]
    dense_up_to = min(64 * MiB, site.beyond_caches / 3)
    coarse = [size for size in coarse if size <= dense_up_to or size.bit_count() == 1]
    near, far = near_and_far(site, [8 * KiB, *fine, *(s for s in coarse if s < site.beyond_caches / 1.4)])
    largest = {"size": site.beyond_caches, "pages": "huge,base", "rounds": FEWEST_ROUNDS}
    return [{"case": "random"} | run for run in (near | {"max_time": _NEAR_SECONDS}, far, largest)]


@rule("huge-pages", CACHES, "Huge pages", "latency")
def _huge_pages(finding: Finding, results: Results) -> None:
    points = results.sweep("latency", ["size_bytes", "pages"], case="random")
    slowdown = ratios_along(points, "size_bytes", "base", "huge", by="pages")
    size, gain = max(slowdown.items())
    pair, shown = where(points, size_bytes=size), points[points["size_bytes"] >= min(slowdown) / 16]
    finding.rests_on(pair, chart=Chart(shown, "size_bytes", "pages", marks=[(size, size)]))
    if where(pair, pages="huge")["warnings"].str.contains("no-huge-pages").any():
        raise Unresolved(
            "The buffer got no huge pages. Very large ones are not used for a buffer under half their size.",
            "Set /sys/kernel/mm/transparent_hugepage/enabled to madvise or always.",
        )
    require_trusted(pair)
    loads = f"random loads over {format_size(size)}"
    detail = f"On huge pages, {loads} run {gain} times as fast as on base pages."
    if gain.low > 1:
        answer = f"{gain.value:.2f} times as fast for {loads}"
    elif gain.high < HARMLESS_AT_WORST:
        answer = f"no clear gain for {loads}: at most {gain.high:.2f} times as fast"
    else:
        raise Unresolved(f"{detail} That interval shows neither a gain nor its absence.")
    finding.resolve(answer, detail, size_bytes=size, speedup=gain.value, low=gain.low, high=gain.high)


EXPERIMENT = Experiment(
    name="latency",
    question="How long does one load take from each level of the hierarchy?",
    cases={
        "random": "one random cycle through the whole buffer; includes TLB misses",
        "page-local": f"random within {_LOCAL_PAGES} base pages at a time, so that TLB misses are rare",
    },
    plan=_plan,
    unit="ns",
    axes=[size_axis(_sizes, geometric_range(4 * KiB, 1024 * KiB), per_doubling=_PER_DOUBLING)],
    metrics=["measured_ghz"],
    threads=Threads(most=1),
    isas={},
    effort=Effort(rounds=5, round_seconds=0.001, further_until=6),
    figure=_figure,
    meaning=_meaning,
    table=_table,
    method=2,
)
SURVEY = SurveyPart(_survey_runs, [level_findings, _huge_pages], leads=True)
