"""A steady load on the memory for a set time, flat out or held to a rate."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from membench.declare import Effort, Experiment, Phase, Plan, Point, Threads
from membench.declare.axes import DURATION, Number, size_axis
from membench.declare.lasting import STRETCHES, Lasting
from membench.lazy import Axes, Figure, np, pd
from membench.present import figures
from membench.present.naming import format_number, groups, varying, which_point
from membench.schema.units import KiB, MiB, counted
from membench.schema.warnings import DISTURBING, warning_names
from membench.suite.costs.common.slices import in_slices
from membench.suite.hierarchy import bandwidth
from membench.suite.hierarchy.common.streaming import LINE
from membench.suite.hierarchy.common.traffic import MIXES, READ_SHARE, Traffic, is_wanted

_HELD_WITHIN = 0.05  # of --rate
_LEAST_CALL_BYTES, _MOST_CALL_BYTES = 1 * KiB, 8 * MiB
_PACING_SECONDS = 100e-6  # between the calls of a load that is held to a rate
_AXIS_UNITS = {"duration": " s", "rate": " GB/s", "read_share": "%"}
_COURSE = ["seconds", "mean", "slowest", "fastest", "first_tenth", "last_tenth"]


def _plan(point: Point) -> list[Plan]:
    if not is_wanted(point, by_default=["read"]):
        return []
    if point.case in MIXES:
        plans = [_mixed_plan(point)]
    else:
        whole = bandwidth.streaming_plans(point, point.case, point.size, point)
        plans = in_slices(point, whole, _call_bytes(point))
    lasting = Lasting(point.duration, point.rate)
    samples = lasting.windows(point.threads)
    return [replace(plan, lasting=lasting, samples=samples, seconds=point.duration) for plan in plans]


def _call_bytes(point: Point) -> int:
    """A call runs flat out, so a slow load is even only if its calls are small."""
    if point.rate is None:
        return _MOST_CALL_BYTES
    due = point.rate * 1e9 / point.threads * _PACING_SECONDS
    return int(min(max(due, _LEAST_CALL_BYTES), _MOST_CALL_BYTES))


def _mixed_plan(point: Point) -> Plan:
    traffic = Traffic(point, point.case, point.size, range(point.threads))
    timed = Phase(traffic.steps(_call_bytes(point) // LINE), timed=True)
    return Plan(
        [timed],
        setup=[*traffic.fills, Phase(traffic.steps(traffic.lap_turns))],
        finish=traffic.verify,
        prepare=traffic.rewind,
        check=lambda timings: traffic.check(timings, timed),
        columns=traffic.columns,
    )


def _loads(row: Any) -> list[pd.DataFrame]:
    """The windows of each unbroken load of a point, with `start_s` counted from the load's start."""
    windows = row.by_round.timeline()
    loads = windows.groupby([windows["run"], windows["round_id"] // STRETCHES], sort=False)
    return [load.assign(start_s=load["start_s"] - load["start_s"].min()) for _, load in loads]


def _course(row: Any) -> dict[str, float]:
    """Of every window, disturbed or not."""
    loads = _loads(row)
    windows = pd.concat(loads, ignore_index=True)
    seconds = windows["seconds"].sum()
    tenths = [np.array_split(load["value"].to_numpy(), min(10, len(load))) for load in loads]
    return {
        "seconds": seconds,
        "mean": (windows["value"] * windows["seconds"]).sum() / seconds,
        "slowest": windows["value"].min(),
        "fastest": windows["value"].max(),
        "first_tenth": np.mean([parts[0].mean() for parts in tenths]),
        "last_tenth": np.mean([parts[-1].mean() for parts in tenths]),
        "slowest_at": windows["start_s"].iloc[int(windows["value"].argmin())],
        "window_seconds": windows["seconds"].median(),
    }


def _with_course(summary: pd.DataFrame) -> pd.DataFrame:
    return summary.join(pd.DataFrame(map(_course, summary.itertuples()), summary.index))


def _with_units(summary: pd.DataFrame) -> pd.DataFrame:
    """For headings and legends, which would give these axes as bare numbers."""
    units = {name: unit for name, unit in _AXIS_UNITS.items() if name in summary}
    named = {name: summary[name].map(f"{{:g}}{unit}".format, "ignore") for name, unit in units.items()}
    return summary.assign(**named)


def _table(summary: pd.DataFrame) -> pd.DataFrame:
    columns, at = list(summary), list(summary).index("unit")
    return _with_course(_with_units(summary))[[*columns[:at], *_COURSE, *columns[at:]]]


def _meaning(summary: pd.DataFrame) -> str:
    """Of the point that fell furthest short of its rate, or else of the least steady."""
    points = _with_course(summary)
    held = points["mean"] / (points["rate"].astype(float) if "rate" in points else np.nan)
    order = held if (held < 1 - _HELD_WITHIN).any() else points["slowest"] / points["mean"]
    row: Any = next(points.loc[[order.idxmin()]].itertuples())
    seconds, mean, slowest, fastest, first, last = (format_number(getattr(row, name)) for name in _COURSE)
    at = which_point(row, summary, ("case", "threads", "rate"))
    return (
        f"On {counted(row.threads, 'thread')}, {row.case}{at} averaged {mean} GB/s over {seconds} s"
        f"{_against_rate(row)}. Its windows of {row.window_seconds:.2g} s ranged from {slowest} "
        f"(at {row.slowest_at:.1f} s) to {fastest} GB/s. It ran at {first} GB/s in the first tenth of the "
        f"time, and at {last} in the last.{_disturbances(row)}"
    )


def _disturbances(row: Any) -> str:
    windows = row.by_round.timeline()
    names = ", ".join(name for name in warning_names([row.warnings]) if name in DISTURBING)
    if not (names or windows["disturbed"].any()):
        return ""
    count = f"{windows['disturbed'].sum()} of the {len(windows)}"
    return f" These figures include the disturbed windows, {count}{f' ({names})' if names else ''}."


def _against_rate(row: Any) -> str:
    if pd.isna(rate := getattr(row, "rate", np.nan)):
        return ""
    if abs(miss := row.mean / rate - 1) <= _HELD_WITHIN:
        return f", which holds the {rate:g} GB/s asked for"
    return f", which is {abs(miss):.0%} {'below' if miss < 0 else 'above'} the {rate:g} GB/s asked for"


def _figure(summary: pd.DataFrame) -> Figure:
    has_clock = "measured_ghz" in summary and summary["measured_ghz"].notna().any()
    heights, named = [3, 1] if has_clock else [3], _with_units(summary)
    grid: dict[str, Any] = {"columns": 1, "height": 4.6 / len(heights), "height_ratios": heights}
    figure, cells = figures.new_figure(
        named, "Bandwidth over time", len(heights), statistic="every window", sharex=True, **grid
    )
    series = varying(named)
    styles = figures.series_styles(named, series, marker="", linewidth=1.2)
    for name, point in groups(named, series):
        for load in _loads(next(point.itertuples())):
            _draw_load(cells, load, name, styles[name])
    # A rate far out of reach would flatten what was measured.
    in_view = 2 * cells[0].get_ylim()[1]
    for rate in summary.loc[summary["rate"] <= in_view, "rate"].unique() if "rate" in summary else ():
        cells[0].axhline(rate, color="#555555", linestyle=":", linewidth=1, label="rate asked for")
    for axes, label in zip(cells, ["GB/s of all threads", "clock, GHz"], strict=False):
        axes.set(ylabel=label, xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
    cells[-1].set_xlabel("seconds since the load began")
    figures.add_legend(figure)
    return figure


def _draw_load(cells: list[Axes], load: pd.DataFrame, name: str, style: dict[str, Any]) -> None:
    """Its bandwidth in the first panel, and its clock in the second if there is one."""
    middles = load["start_s"] + load["seconds"] / 2
    cells[0].plot(middles, load["value"], label=figures.plain(name) or None, **style)
    if (disturbed := load["disturbed"]).any():
        ring: dict[str, Any] = {"color": style["color"], "markerfacecolor": "white", "markersize": 3.5}
        cells[0].plot(middles[disturbed], load["value"][disturbed], "o", label="disturbed window", **ring)
    for axes in cells[1:]:
        axes.plot(middles, load["measured_ghz"], **style)


EXPERIMENT = Experiment(
    name="sustained",
    question="Does bandwidth hold up over time, flat out or at a set rate?",
    cases={
        **{name: text.removesuffix(" (only if named)") for name, text in bandwidth.CASES.items()},
        "read": "load a (the default; the others run only if named)",
        **MIXES,
    },
    plan=_plan,
    axes=[
        DURATION,
        Number(
            "rate",
            "GB/s of all threads together; by default as fast as they can.",
            lambda site: [None],
            least=0.001,
            most=100_000,
            units={"GB/s": 1, "MB/s": 0.001},
            metavar="GB/s,...",
        ),
        READ_SHARE,
        size_axis(lambda site: [site.beyond_caches], [256 * KiB]),
    ],
    metrics=["measured_ghz"],
    threads=Threads(default=lambda machine: [machine.core_count()]),
    effort=Effort(rounds=1, span_seconds=0),
    figure=_figure,
    meaning=_meaning,
    tells_of=[*DISTURBING, "partial"],
    table=_table,
)
