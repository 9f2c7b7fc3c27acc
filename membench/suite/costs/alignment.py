"""Loads and stores by their offset in a page (native/kernels/costs/alignment.c)."""

from __future__ import annotations

from functools import partial
from typing import Any

from membench.analysis.finding import ADVICE, Finding, rule
from membench.analysis.ratios import ratio
from membench.analysis.results import Results, Unresolved, require_narrow, require_trusted
from membench.analysis.sweeps import where
from membench.declare import Bytes, Effort, Experiment, Phase, Plan, Point, Site, Step, Threads, Timings
from membench.errors import BadInput, Inapplicable, Unavailable
from membench.lazy import Figure, np, pd
from membench.machine import Machine
from membench.present import figures
from membench.present.naming import which_point
from membench.present.tables import beside_baseline, relation, worst
from membench.schema.isas import VECTOR_ISAS
from membench.schema.units import KiB
from membench.suite.hierarchy.common.streaming import expect
from membench.suite.surveying import Options, SurveyPart, default_site

_ISAS = {8: ("scalar",), 16: ("sse2", "neon"), 32: ("avx2",), 64: ("avx512",)}  # by width
_ALIAS_BYTES = 4 * KiB  # a load is first matched against earlier stores by its address modulo this
_MOST_OFFSET = 64 * KiB
_MOST_BARS = 16
_ACCESSES, _TURNS = 16, 256  # of one turn, as in the kernel; of one call


def _isa(machine: Machine, width: int) -> str | None:
    return next((isa for isa in _ISAS[width] if machine.features.issuperset(VECTOR_ISAS.get(isa, ()))), None)


def _contents(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, size, np.uint8)


def _plan(point: Point) -> Plan:
    offset, width = point.offset, point.width
    if width not in _ISAS:
        raise BadInput(f"--width: no access is {width} bytes wide: choose from {', '.join(map(str, _ISAS))}")
    if not (isa := _isa(point.machine, width)):
        raise Unavailable(f"{width} bytes at once need {' or '.join(_ISAS[width])}: choose a smaller --width")
    if point.case == "alias" and offset % width and "offset" not in point.given:
        raise Inapplicable("a misaligned load would hide what aliasing costs")
    buffer = point.buffer(_MOST_OFFSET + 2 * _ALIAS_BYTES)
    loaded = stored = buffer.part(offset, width)
    if point.case == "alias":
        loaded, stored = buffer.part(_ALIAS_BYTES + offset, width), buffer.part(0, width)
    kernel = f"alignment_{point.case}_{isa}"
    timed = Phase([Step(kernel, [loaded, stored], [_TURNS], ops=_TURNS * _ACCESSES)], timed=True, steady=True)

    def prepare() -> None:
        buffer.array()[:] = _contents(buffer.size)

    def check(timings: Timings) -> None:
        expected = _contents(buffer.size)
        if point.case != "load":
            expected[stored.offset : stored.offset + width].view(np.uint64)[:] = _TURNS
        expect(np.array_equal(buffer.array(), expected), kernel, 0)
        if point.case != "store":
            total = _TURNS * int(loaded.array("uint64").sum()) % 2**64
            expect((timings[timed, 0].result == total).all(), kernel, 0)

    units = {"lines_touched": point.line, "pages_touched": point.machine.page_bytes}
    spans = {name: (offset + width - 1) // unit - offset // unit + 1 for name, unit in units.items()}
    return Plan([timed], prepare=prepare, check=check, derive=lambda *_: spans, columns={"isa": isa})


def _offsets(site: Site) -> list[int]:
    line, page = site.line, site.machine.page_bytes
    return [0, 1, 8, 28, 32, line - 8, line - 4, line, 2 * KiB, page - 8, page - 4]


def _meaning(summary: pd.DataFrame) -> str:
    spans = summary.reindex(columns=["lines_touched", "pages_touched"])
    compared = beside_baseline(summary, EXPERIMENT.baseline)
    is_alias, offsets = compared["case"] == "alias", compared["offset_bytes"]
    over_page = spans["pages_touched"] > 1
    sentences = []
    for boundary, crosses in (("line", (spans["lines_touched"] > 1) & ~over_page), ("page", over_page)):
        if row := worst(compared[crosses & ~is_alias]):
            at = which_point(row, summary)
            sentences.append(f"Across a {boundary}, a {row.case}{at} is {relation(row)} an aligned one.")
    # The aligned offset that is farthest from aliasing, against offset 0 as in the table.
    compared["nearness"] = (offsets % _ALIAS_BYTES - _ALIAS_BYTES // 2).abs()
    clear = compared[is_alias & (offsets % compared["width_bytes"] == 0) & (offsets % _ALIAS_BYTES > 0)]
    for row in clear.dropna(subset="slowdown").nsmallest(1, "nearness").itertuples():
        load = f"A load 4 KiB + {row.offset_bytes} B past a store"
        at = which_point(row, summary, ("case", "offset_bytes"))
        sentences.append(f"{load}{at} is {relation(row)} one exactly 4 KiB past it.")
    return " ".join(sentences) or "To see a cost, give --offset 0 beside 60, or for alias beside 2048."


def _figure(summary: pd.DataFrame) -> Figure:
    # Renamed, so that the ticks are plain numbers of bytes.
    rows = summary.rename(columns={"offset_bytes": "offset"}).sort_values("offset", kind="stable")
    draw: Any = partial(figures.lines, log_x=False) if rows["offset"].nunique() > _MOST_BARS else figures.bars
    # On a linear scale, a store across a page would dwarf the rest.
    title = "Accesses by their offset in a page"
    return draw(rows, "offset", "case", "width_bytes", title=title, xlabel="offset, bytes", log_y=True)


def _survey_runs(machine: Machine) -> list[Options]:
    widest = max(width for width in _ISAS if _isa(machine, width))
    offsets = [0, default_site(machine).line - 4, machine.page_bytes - 4]
    return [{"case": "load,store", "width": widest, "offset": offsets}]


@rule("alignment", ADVICE, "Crossing a line", "alignment")
def _crossing(finding: Finding, results: Results) -> None:
    points = results.sweep("alignment", ["offset_bytes", "case"], case=("load", "store"))
    aligned, split = where(points, offset_bytes=0), where(points, lines_touched=2, pages_touched=1)
    pairs = [pd.concat([where(split, case=c).head(1), where(aligned, case=c)]) for c in ("load", "store")]
    if any(len(pair) < 2 for pair in pairs):
        raise Unresolved("It needs loads and stores at offset 0 and at an offset that crosses a line.")
    finding.rests_on(*pairs)
    require_trusted(pd.concat(pairs))
    load, store = (ratio(pair.iloc[0], pair.iloc[1]) for pair in pairs)
    require_narrow("The cost to a load", load, "times")
    require_narrow("The cost to a store", store, "times")
    width = int(points["width_bytes"].iloc[0])
    is_slower = max(load.low, store.low) > 1
    advice = f" An array that starts on a multiple of {width} bytes avoids this." if is_slower else ""
    finding.resolve(
        f"{load.value:.1f} times as long for a load of {width} B, {store.value:.1f} for a store",
        f"Across two lines in L1, a load of {width} bytes takes {load} times as long as an aligned one, "
        f"and a store {store} times.{advice}",
        width_bytes=width,
        load_slowdown=load.value,
        store_slowdown=store.value,
    )


EXPERIMENT = Experiment(
    name="alignment",
    question="What does an access cost when it crosses a line or a page, or follows a store 4 KiB away?",
    cases={
        "load": "load from the offset, again and again",
        "store": "store to it",
        "alias": "store to the start of a page, then load from 4 KiB plus the offset further on",
    },
    plan=_plan,
    unit="ns",
    axes=[
        Bytes(
            "offset",
            "Bytes past the start of a page; a range such as 0..64 takes every one.",
            _offsets,
            smoke=lambda site: [0, site.line - 4, 2 * KiB, site.machine.page_bytes - 4],
            least=0,
            most=_MOST_OFFSET,
            consecutive=True,
        ),
        Bytes("width", "Bytes of each access: 8, or a vector of 16, 32 or 64.", [8], least=8, most=64),
    ],
    metrics=["lines_touched", "pages_touched"],
    threads=Threads(most=1),
    isas={},
    effort=Effort(round_seconds=0.001, steady_seconds=50e-6),
    baseline={"offset_bytes": 0},
    figure=_figure,
    meaning=_meaning,
)
SURVEY = SurveyPart(_survey_runs, [_crossing], smoke={"case": "load"})
