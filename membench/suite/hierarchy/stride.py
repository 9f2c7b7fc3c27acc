"""Line size and the reach of the hardware prefetchers, from dependent loads at a constant stride."""

from __future__ import annotations

from dataclasses import replace

from membench.analysis.sweeps import curve, first_configuration
from membench.declare import Bytes, Experiment, Phase, Plan, Point, Threads
from membench.declare.chase import Chase, buffer_bytes
from membench.lazy import Axes, Figure, pd
from membench.present import figures
from membench.present.naming import format_number, which_rows
from membench.schema.units import KiB, format_size, geometric_range
from membench.suite.hierarchy.common.marks import mark_sizes
from membench.suite.surveying import SurveyPart

_LOADS = 2048  # a sample stops one short of a lap, so that the check sees the chase move
_PROBES = 256  # few enough to stay in L2
_USUAL_LINE, _WIDEST_LINE = 64, 256
_PREFETCHED = 0.6  # of the shuffled order's time; open DRAM rows alone do not gain this much
_FLUSHED = 3  # a flushed line takes at least this many times as long as a cached one


def _plan(point: Point) -> Plan:
    if point.case == "same-line":
        # An odd number of the widest lines, so that the probes spread over the cache's sets.
        pitch = (point.stride // _WIDEST_LINE + 2 | 1) * _WIDEST_LINE
        buffer = point.buffer(buffer_bytes(point.stride + _PROBES * pitch))
        chase = Chase(buffer, _PROBES, pitch, offset=point.stride, loads=_PROBES - 1)
    else:
        buffer = point.buffer(buffer_bytes(_LOADS * point.stride))
        chase = Chase(buffer, _LOADS, point.stride, order=point.case, loads=_LOADS - 1)
    evict = Phase([replace(chase, offset=0).step("chase_evict")])
    timed = Phase([chase.follow], timed=True)
    return Plan(
        [evict, timed],
        setup=[chase.link],
        finish=[chase.verify],
        check=lambda timings: chase.check(timings, timed),
    )


def line_bytes(rows: pd.DataFrame) -> int | None:
    """The first distance at which a load no longer suffers from a flush, if the one before it does."""
    times = curve(rows, "same-line", "stride_bytes")
    if times.empty or times.iloc[0] < _FLUSHED * times.min():
        return None
    first_cached = int((times < (times.iloc[0] * times.min()) ** 0.5).argmax())
    inside, outside = times.index[first_cached - 1 : first_cached + 1]
    line = 1 << int(inside).bit_length()
    return line if line <= outside < 2 * line else None


def prefetch_reach_bytes(rows: pd.DataFrame, case: str = "forward") -> int | None:
    """The longest stride of a line or more that clearly beats the same loads in shuffled order."""
    share = (curve(rows, case, "stride_bytes") / curve(rows, "shuffled", "stride_bytes")).dropna()
    helped = share[(share < _PREFETCHED) & (share.index >= (line_bytes(rows) or _USUAL_LINE))]
    return None if helped.empty else int(helped.index[-1])


def _meaning(summary: pd.DataFrame) -> str:
    rows = first_configuration(summary, "case", "stride_bytes")
    line = line_bytes(rows)
    sentences = [f"A cache line is {line} B." if line else "These points do not show the line size."]
    cases = [case for case in ("forward", "backward") if {case, "shuffled"} <= set(rows["case"])]
    if cases and rows["stride_bytes"].max() < (line or _USUAL_LINE):
        sentences.append("Loads this close share lines, so add longer strides to see the prefetchers.")
    else:
        sentences += [_reach_sentence(rows, case) for case in cases]
    return " ".join(sentences) + which_rows(rows, summary)


def _reach_sentence(rows: pd.DataFrame, case: str) -> str:
    reach = prefetch_reach_bytes(rows, case)
    if reach is None:
        return (
            f"Going {case}, no stride of a line or more takes under {_PREFETCHED:.0%} of the shuffled "
            "order's time, which would show a prefetcher."
        )
    helped, control = (curve(rows, name, "stride_bytes")[reach] for name in (case, "shuffled"))
    longest = ", the longest measured" if reach == rows["stride_bytes"].max() else ""
    return (
        f"Going {case}, the prefetchers reach strides of up to {format_size(reach)}{longest}: "
        f"a load there takes {format_number(helped)} ns, against {format_number(control)} ns shuffled."
    )


def _figure(summary: pd.DataFrame) -> Figure:
    def mark(axes: Axes, rows: pd.DataFrame) -> None:
        rows = first_configuration(rows, "case", "stride_bytes")
        reach = prefetch_reach_bytes(rows)
        is_last = bool(reach == rows["stride_bytes"].max())
        found = {"line": line_bytes(rows), "prefetch reach" + (" at least" if is_last else ""): reach}
        mark_sizes(axes, {f"{name} {format_size(size)}": size for name, size in found.items() if size})

    return figures.lines(
        summary, "stride_bytes", title="Dependent loads by stride", log_y=True, decorate=mark
    )


EXPERIMENT = Experiment(
    name="stride",
    question="How long is a cache line, and up to what stride do the hardware prefetchers help?",
    cases={
        "forward": "loads from memory at rising addresses",
        "backward": "loads from memory at falling addresses",
        "shuffled": "the same addresses in random order: the control",
        "same-line": "loads one stride past a flushed address: slow only within its line",
    },
    plan=_plan,
    unit="ns",
    axes=[
        Bytes(
            "stride",
            "Bytes from one load to the next.",
            geometric_range(8, 16 * KiB),
            smoke=[32, 64, 128, 4 * KiB],
            least=8,
            most=1024 * KiB,
            multiple=8,
        )
    ],
    threads=Threads(most=1),
    isas={},
    baseline={"case": "shuffled"},
    figure=_figure,
    meaning=_meaning,
    method=2,
)
SURVEY = SurveyPart([{"case": "forward,shuffled,same-line", "stride": "32..4KiB"}])
