"""Column slices of one matrix: where they lie, and from what width sharing the matrix is harmless."""

from __future__ import annotations

from typing import Any

from membench.analysis.finding import HARMLESS, HARMLESS_AT_WORST
from membench.analysis.ratios import NO_RATIO, estimate, in_slower_mode, ratios
from membench.declare import Count, Point
from membench.declare.steps import Part
from membench.errors import Unresolved
from membench.lazy import pd
from membench.present.naming import describe, which_point
from membench.schema.columns import point_columns

_LINE_BYTES = 64
USUAL_ROWS = 256
ROWS = Count("rows", "Rows that each thread writes.", [USUAL_ROWS], most=1 << 24)


def lay_out(point: Point, rows: int, width: int) -> tuple[list[Part], int]:
    """Each thread's rows, from its first byte to its last, and the distance between rows."""
    stride = width if point.case == "partitioned" else width * point.threads
    if point.case == "interleaved":
        buffers = [point.buffer(rows * stride)] * point.threads
    else:
        buffers = point.buffer_per_thread(rows * stride)
    span = (rows - 1) * stride + width
    return [buffer.part(thread * width % stride, span) for thread, buffer in enumerate(buffers)], stride


def slowdowns(summary: pd.DataFrame, width: str) -> pd.DataFrame:
    """For each `width`, the worst of its `interleaved` points, in the slower mode if it has two.

    `value`, `low` and `high` are its time over that of the case `control`. Where `strided` was measured that
    is the control, since it has the same footprint and differs only in sharing nothing.
    """
    control = "strided" if (summary["case"] == "strided").any() else "partitioned"
    shared, private = (summary[summary["case"] == case] for case in ("interleaved", control))
    keys = [column for column in point_columns(summary) if column != "case"]
    pairs = pd.concat([shared, in_slower_mode(shared)]).merge(private, on=keys, suffixes=("", "_private"))
    if pairs.empty:
        raise Unresolved(f"Run '{control}' and 'interleaved' together to see what sharing a buffer costs.")
    sides = zip(pairs["by_round_private"], pairs["by_round"], strict=True)
    found = pairs.assign(**ratios(({"by_round": above}, {"by_round": below}) for above, below in sides))
    found = found.dropna(subset="value").assign(control=control)
    if found.empty:
        raise Unresolved(NO_RATIO)
    found["hurts"] = (found["value"] > HARMLESS) & ~(found["low"] <= 1)
    found["harmless"] = (found["value"] <= HARMLESS) & (found["high"] <= HARMLESS_AT_WORST)
    found["harmless"] &= found.get("width_bytes", _LINE_BYTES) >= _LINE_BYTES  # narrower ones share lines
    worst_first = found.sort_values(["hurts", "harmless", "value"], ascending=[False, True, False])
    return worst_first.drop_duplicates(width).sort_values(width, ignore_index=True)


def turn(found: pd.DataFrame) -> tuple[Any, Any]:
    """Of `slowdowns`, the widest row that hurts, and the first harmless one past all that even seem to.
    Either may be None."""
    hurting = next(found[found["hurts"]].tail(1).itertuples(), None)
    stays_low = (found["value"] <= HARMLESS)[::-1].cummin()
    return hurting, next(found[stays_low.sort_index() & found["harmless"]].itertuples(), None)


def in_which_rounds(row: Any) -> str:
    other_share = getattr(row, "other_share", 0)
    return f" in {1 - other_share:.0%} of the counted rounds" if other_share > 0 else ""


def recovery(summary: pd.DataFrame, width: str) -> str:
    """Sentences on how much slower `interleaved` is at worst, and from what `width` it recovers."""
    found = slowdowns(summary, width)
    hurting, safe = turn(found)

    def takes(row: Any) -> str:
        when = in_which_rounds(row) + " with both disturbed" * row.unlike_values
        return f"takes {row.value:.3g} times as long{when}{which_point(row, summary)}"

    worst: Any = next(found[found["hurts"] == bool(hurting)].nlargest(1, "value").itertuples())
    text = f"Against '{worst.control}', writing into one buffer {takes(worst)} at worst"
    if not hurting:
        return f"{text}; no point is clearly over {HARMLESS - 1:.0%} slower."
    if hurting.Index != worst.Index:
        text += f", and still {takes(hurting)}"
    if safe:
        where = describe(width, getattr(safe, width))
        text += f"; it recovers at {where}, where it takes {estimate(safe._asdict())} times as long"
    return f"{text}."
