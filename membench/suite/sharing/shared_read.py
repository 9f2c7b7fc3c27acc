"""Many threads reading the same data, from cold to warm."""

from __future__ import annotations

from dataclasses import replace

from membench.declare import Count, Effort, Experiment, Phase, Plan, Threads, Timings, kernels, size_axis
from membench.declare.site import Point, Site
from membench.lazy import np, pd
from membench.present import figures
from membench.present.naming import which_point
from membench.present.tables import beside_baseline, divided, relation
from membench.schema.units import KiB
from membench.suite.sharing.common.ring import COHERENCE_COUNTERS, expect_sums, fill_with_owner, one_per_core
from membench.suite.surveying import SurveyPart, default_site

_SHARES_OF_L2 = (0.5, 0.75, 1, 1.9)
_MOST_READERS_SHOWN = 8


def sizes(site: Site) -> list[int]:
    return [int(share * site.l2) // KiB * KiB for share in _SHARES_OF_L2]


def plan(point: Point) -> Plan:
    buffers = point.buffer_per_thread(point.size) if point.case == "private" else [point.buffer(point.size)]
    read = {thread: buffers[thread % len(buffers)] for thread in range(point.threads)}
    steps = {thread: kernels.read(buffer, point.line) for thread, buffer in read.items()}

    def visit(timed: bool) -> list[Phase]:
        if point.case != "in-turn":
            return [Phase(steps, timed)]
        return [Phase({t: replace(step, labels={"reader": t})}, timed) for t, step in steps.items()]

    flush = Phase([kernels.flush(buffer, point.line) for buffer in buffers])
    earlier, timed = visit(False) * (point.visit - 1), visit(True)

    def check(timings: Timings) -> None:
        for phase in timed:
            expect_sums(timings, phase, ((thread, read[thread]) for thread in phase.by_thread()))

    return Plan([flush, *earlier, *timed], setup=[fill_with_owner(buffers)], check=check)


def readers_at_once(summary: pd.DataFrame) -> pd.Series:
    """In turn, one thread reads at a time: the three cases compare only per reading thread."""
    return summary["threads"].where(summary["case"] != "in-turn", 1)


def with_few_readers(summary: pd.DataFrame) -> pd.DataFrame:
    """Of many readers in turn: the first, which meets memory, and some from the second to the last."""
    readers = sorted(summary["reader"].dropna().unique()) if "reader" in summary else []
    if len(readers) <= _MOST_READERS_SHOWN:
        return summary
    later = np.linspace(1, len(readers) - 1, _MOST_READERS_SHOWN - 1).round().astype(int)
    return summary[summary["reader"].isna() | summary["reader"].isin([readers[at] for at in (0, *later)])]


def table(summary: pd.DataFrame) -> pd.DataFrame:
    summary = with_few_readers(summary)
    shown = summary.assign(ratio_divisor=readers_at_once(summary))
    shown.insert(list(shown).index("high") + 1, "per reader", shown["value"] / shown["ratio_divisor"])
    return shown


def figure(summary: pd.DataFrame) -> figures.Figure:
    summary = with_few_readers(summary)
    return figures.lines(
        divided(summary, readers_at_once(summary)),
        "visit",
        panels="size_bytes",
        title="Reading private and shared buffers after a flush",
        ylabel="GB/s per reading thread",
        log_x=False,
    )


def meaning(summary: pd.DataFrame) -> str:
    if len(with_few_readers(summary)) == len(summary):
        return gain_of_sharing(summary)
    shown = f"{_MOST_READERS_SHOWN} of the {summary['reader'].nunique()} readers in turn are shown"
    return f"{gain_of_sharing(summary)} Only {shown}; --format csv has them all."


def gain_of_sharing(summary: pd.DataFrame) -> str:
    together = summary[summary["case"] != "in-turn"]
    compared = beside_baseline(together, {"case": "private"})
    same = compared[(compared["case"] == "same") & compared["slowdown"].notna()]
    if same.empty:
        return "Run 'private' and 'same' together to see what sharing a buffer gains."
    same = same[same["size_bytes"] == same["size_bytes"].max()].sort_values("visit", kind="stable")
    first, *later = same.drop_duplicates("visit").itertuples()
    at = which_point(first, together, ("case", "visit"))
    text = f"On visit {first.visit} after a flush{at}, all threads reading one buffer is {relation(first)}"
    ending = f"; on visit {later[-1].visit} it is {relation(later[-1])} that" if later else ""
    return f"{text} each reading its own{ending}."


EXPERIMENT = Experiment(
    "shared-read",
    "Do threads that read the same data get it faster than from private copies?",
    {
        "private": "all threads at once, each from its own buffer",
        "same": "all threads at once, from one buffer",
        "in-turn": "one thread after another, from one buffer; a row for each reader",
    },
    plan,
    axes=[
        size_axis(sizes, [64 * KiB], least=64),
        Count("visit", "Which pass after the flush.", range(1, 6), [1, 2], most=100, consecutive=True),
    ],
    labels=["reader"],
    threads=Threads(least=2, default=one_per_core(most=8)),
    counters=COHERENCE_COUNTERS,
    effort=Effort(round_seconds=0.0015, most_samples=5),
    baseline={"case": "private"},
    figure=figure,
    meaning=meaning,
    table=table,
    method=2,
)
SURVEY = SurveyPart(lambda machine: [{"size": default_site(machine).l2 // 2, "visit": "1,2,3"}])
