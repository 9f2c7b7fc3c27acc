"""Memory-level parallelism: independent chains of dependent loads on one core."""

from __future__ import annotations

from dataclasses import replace

from membench.analysis.finding import CACHES, Chart, Finding, rule
from membench.analysis.ratios import ratio
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, require_narrow, require_trusted
from membench.analysis.sweeps import curve, first_configuration, where
from membench.declare import Count, Effort, Experiment, Plan, Point, Threads, size_axis
from membench.declare.chase import MOST_CHAINS, Chase, buffer_bytes, unless_in_memory
from membench.lazy import Axes, Figure, pd
from membench.present import figures
from membench.present.naming import which_rows
from membench.schema.units import KiB, MiB, format_size
from membench.suite.hierarchy.common.level_findings import require_in_memory
from membench.suite.hierarchy.common.marks import annotate_at
from membench.suite.surveying import FEWEST_ROUNDS, SurveyPart

_FALLING = 1.1


def _plan(point: Point) -> Plan:
    buffer = point.buffer(buffer_bytes(point.size))
    chase = Chase(buffer, point.size // point.line, point.line, chains=point.chains)
    return replace(chase.plan(point, among_other_chains=True), warnings=unless_in_memory(point, point.size))


def _is_still_falling(times: pd.Series) -> bool:
    """Whether more chains than were measured might overlap still more misses."""
    # With about as many in flight as there are chains, the chains were the limit and not the core.
    return bool(
        times.iloc[-2] > _FALLING * times.iloc[-1] or times.iloc[0] > 0.7 * times.index[-1] * times.min()
    )


def _in_flight(times: pd.Series) -> str:
    """By Little's law: one chain's time per load over the best time per load. Empty without both."""
    if 1 not in times.index or len(times) < 2:
        return ""
    bound = "at least" if _is_still_falling(times) else "about"
    return f"{bound} {times[1] / times.min():.1f} loads in flight"


def _meaning(summary: pd.DataFrame) -> str:
    rows = first_configuration(summary[summary["size_bytes"] == summary["size_bytes"].max()], "chains")
    times = curve(rows, "random", "chains")
    if not (in_flight := _in_flight(times)):
        return "The loads in flight are the speed-up over one chain: give --chains 1 and at least one more."
    size = format_size(rows["size_bytes"].iloc[0])
    return (
        f"Over {size}, one core keeps {in_flight}: "
        f"{times[1]:.1f} ns a load with one chain, {times.min():.1f} ns with {times.idxmin()}."
    ) + which_rows(rows, summary, ["size_bytes"])


def _figure(summary: pd.DataFrame) -> Figure:
    def mark(axes: Axes, rows: pd.DataFrame) -> None:
        if text := _in_flight(curve(first_configuration(rows, "chains"), "random", "chains")):
            annotate_at(axes, text, (1, 1), (-4, -4), xycoords="axes fraction", ha="right", va="top")

    title, ylabel = "Independent chains on one core", "ns per load (lower is better)"
    return figures.lines(
        summary, "chains", panels="size_bytes", title=title, ylabel=ylabel, log_y=True, decorate=mark
    )


@rule("misses", CACHES, "Misses in flight", "parallelism")
def _misses(finding: Finding, results: Results) -> None:
    points = results.points("parallelism")
    points = results.sweep("parallelism", ["chains"], size_bytes=points["size_bytes"].max())
    finding.rests_on(points, chart=Chart(points, "chains"))
    single, best = where(points, chains=1), points.nsmallest(1, "value")
    if single.empty or len(points) < 3:
        raise Unresolved("It needs one chain and at least two larger numbers of chains.", USE_SURVEY_POINTS)
    require_trusted(pd.concat([single, best]))
    require_in_memory(results, single)
    overlap = ratio(single.iloc[0], best.iloc[0])
    require_narrow("The overlap", overlap, "misses")
    rising = _is_still_falling(curve(points, "random", "chains"))
    count = f"{'at least' if rising else 'about'} {overlap.value:.0f}"
    finding.resolve(
        f"{count} from one core",
        f"With {best['chains'].iloc[0]} independent chains, loads from memory complete {overlap} times "
        f"as fast as with one. To hide memory's latency, keep {count} independent loads going.",
        misses=overlap.value,
        is_lower_bound=rising,
    )


EXPERIMENT = Experiment(
    name="parallelism",
    question="How many cache misses does one core keep in flight?",
    cases={"random": "independent cursors spaced evenly round one random cycle"},
    plan=_plan,
    unit="ns",
    axes=[
        Count(
            "chains",
            "Independent chains of loads.",
            [1, 2, 3, 4, 6, 8, 10, 12, 14, 16, 20, 24, 32],
            smoke=[1, 2, 8, 32],
            most=MOST_CHAINS,
            consecutive=True,
        ),
        size_axis(lambda site: [site.beyond_caches], [2 * MiB], least=8 * KiB),
    ],
    metrics=["measured_ghz"],
    threads=Threads(most=1),
    isas={},
    effort=Effort(rounds=6),
    baseline={"chains": 1},
    figure=_figure,
    meaning=_meaning,
    method=2,
)
SURVEY = SurveyPart([{"chains": "1,16,32", "rounds": FEWEST_ROUNDS}], [_misses])
