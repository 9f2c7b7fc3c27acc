"""What the survey measures of `bandwidth`, and its findings on saturation and on streaming stores."""

from contextlib import suppress

from membench.analysis.finding import ADVICE, CACHES, LEAST_GAIN, Chart, Finding, rule
from membench.analysis.ratios import estimate
from membench.analysis.results import USE_SURVEY_POINTS, Results, Unresolved, ratios_along, require_trusted
from membench.analysis.sweeps import where
from membench.declare.site import Site
from membench.machine import Machine
from membench.machine.ordering import SPREAD
from membench.schema.units import KiB, MiB, format_size, geometric_range, rounded
from membench.suite.hierarchy.common.level_findings import require_in_memory
from membench.suite.surveying import FEWEST_ROUNDS, Options, default_site, near_and_far, usable_cores

MOST_THREAD_COUNTS = 10
SATURATED = 0.9  # of the best rate
_WIDEST_STEP = 4  # from one of the survey's thread counts to the next
_USE_MORE_CORES = "Run it where more cores are allowed, such as on the whole machine or in a larger guest."


def bandwidth_runs(machine: Machine) -> list[Options]:
    site, cores, cases = default_site(machine), usable_cores(machine), "read,write,write-stream"
    # Every size is tried where streaming stores may begin to win; in fours elsewhere.
    doublings = geometric_range(16 * KiB, 1 << (site.beyond_caches // 4).bit_length() - 1)
    sizes = [size for size in doublings if site.l2 // 2 <= size <= 64 * MiB or size.bit_length() % 2]
    counts = geometric_range(1, cores, per_doubling=2)
    if len(counts) > MOST_THREAD_COUNTS:
        counts = geometric_range(1, cores)
    return [
        *(run | {"case": cases, "threads": 1} for run in near_and_far(site, [*sizes, site.beyond_caches])),
        *(
            {"case": cases if threads == cores else "read", "rounds": FEWEST_ROUNDS}
            | _spread(machine, threads)
            for threads in counts[1:]
        ),
    ]


def _spread(machine: Machine, threads: int) -> Options:
    """Threads on one L3 would find that die's limit, and not the memory's."""
    site = Site(machine, machine.choose_cpus(threads, SPREAD))
    options: Options = {"threads": threads, "size": site.beyond_caches}
    # On the same CPUs it is the same point, and pairs with runs that named no placement.
    return options if set(site.cpus) == set(machine.choose_cpus(threads)) else options | {"placement": SPREAD}


@rule("saturation", CACHES, "Threads to saturate", "bandwidth")
def saturation(finding: Finding, results: Results) -> None:
    points = results.sweep("bandwidth", ["threads", "size_bytes", "placement"], case="read")
    points = points.sort_values(["threads", "size_bytes"]).drop_duplicates("threads", keep="last")
    finding.rests_on(points, chart=Chart(points, "threads"))
    if len(points) < 2:
        raise Unresolved(
            f"Reads were measured on {points['threads'].iloc[0]} thread(s) only.", _USE_MORE_CORES
        )
    # Threads that should have had a core each, and did not, gain nothing for another reason.
    cores = results.sidecar("bandwidth").get("machine", {}).get("cores", points["threads"].max())
    require_trusted(points[points["threads"] <= cores], also=["smt-siblings"], share=0.75)
    require_in_memory(results, points)
    best, most = points.nlargest(1, "value").iloc[0], points.iloc[-1]
    enough = points[points["value"] >= SATURATED * best["value"]].iloc[0]
    finding.values = {"most_threads": int(most["threads"]), "best_gb_per_s": float(best["value"])}
    fewer = points["threads"][points["threads"] < enough["threads"]].max()
    if enough["threads"] > _WIDEST_STEP * fewer:
        raise Unresolved(f"No count between {fewer} and {enough['threads']} was measured.", USE_SURVEY_POINTS)
    if enough["threads"] == most["threads"]:
        raise Unresolved(
            f"Reads still gain at {most['threads']} threads, the most measured: {estimate(most)} GB/s.",
            _USE_MORE_CORES,
        )
    require_trusted(where(points, threads=(enough["threads"], best["threads"])))
    if enough["low"] < SATURATED**3 * best["value"] or most["high"] > enough["value"] / SATURATED**4:
        raise Unresolved(
            f"The intervals leave it open: {estimate(enough)} GB/s on {enough['threads']} thread(s), "
            f"{estimate(most)} on {most['threads']}."
        )
    order = "nearest first" if where(points, placement=SPREAD).empty else "going round the L3s and nodes"
    finding.comparable["GB/s"] = enough["value"]
    finding.mark((enough["threads"], most["threads"]))
    finding.resolve(
        f"{enough['threads']} of {most['threads']}, for {rounded(enough['value'])} GB/s",
        f"That many threads read memory at {estimate(enough)} GB/s, within 10% of the best, "
        f"{rounded(best['value'])} GB/s on {best['threads']}. Threads are added one per core, {order}.",
        threads=int(enough["threads"]),
        gb_per_s=float(enough["value"]),
        **finding.values,
    )


@rule("streaming-stores", ADVICE, "Streaming stores win", "bandwidth")
def streaming_stores(finding: Finding, results: Results) -> None:
    cases = ("write-stream", "write")
    points = results.sweep("bandwidth", ["size_bytes", "case"], case=cases)
    finding.rests_on(points, chart=Chart(points, "size_bytes"))
    gains = ratios_along(points, "size_bytes", *cases)
    threads, largest = int(points["threads"].iloc[0]), max(gains)
    require_trusted(where(points, size_bytes=largest))
    if len(gains) < 3:
        raise Unresolved("Fewer than three sizes were measured with both kinds of store.", USE_SURVEY_POINTS)
    on = "one thread" if threads == 1 else f"{threads} threads"
    detail = (
        f"On {on} at {format_size(largest)}, streaming is {gains[largest]} times as fast as plain stores."
    )
    # One core is limited by its write buffers, and many by memory, where saving the read pays more.
    crowd, most = "", int(results.points("bandwidth")["threads"].max())
    with suppress(Unresolved):
        if most > threads:
            many = results.sweep("bandwidth", ["size_bytes", "case"], case=cases, threads=most)
            size_each, gain = max(ratios_along(many, "size_bytes", *cases).items())
            finding.rests_on(points, where(many, size_bytes=size_each))
            crowd = f" On {most} threads at {format_size(size_each)} each, {gain} times."
    if gains[largest].high < LEAST_GAIN:
        answer, size = f"at no size up to {format_size(largest)} on {on}", None
    elif gains[largest].low > 1 and gains[largest].value >= LEAST_GAIN:
        last_loss = max((size for size, gain in gains.items() if gain.value < LEAST_GAIN), default=0)
        size = min(size for size, gain in gains.items() if size > last_loss and gain.low > 1)
        require_trusted(where(points, size_bytes=size))
        finding.mark((size, largest))
        # The turn lies somewhere between the last loss and the first clear gain.
        turn = [other for other in gains if last_loss <= other <= size and other < largest]
        detail += "".join(f" At {format_size(other)}, {gains[other]} times." for other in reversed(turn))
        answer = f"from {format_size(size)} on {on}"
        answer += f" (not at {format_size(last_loss)})" if last_loss else ""
    else:
        raise Unresolved(f"{detail} That interval shows neither a gain nor its absence.{crowd}")
    finding.resolve(answer, detail + crowd, from_bytes=size, threads=threads, speedup=gains[largest].value)
