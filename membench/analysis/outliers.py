"""Hosts that are slower than their peers, and what is slow on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from membench.analysis.compare import check_threshold
from membench.analysis.points import point_names, shared_columns, varying_columns
from membench.analysis.samples import first_rows, number_groups
from membench.analysis.summary import summarize
from membench.counters.names import counter_columns
from membench.errors import BadInput
from membench.lazy import Array, np, pd
from membench.schema.columns import ORIGIN, metric_columns, point_columns
from membench.schema.isas import isa_rank
from membench.schema.units import higher_is_better
from membench.storage.fleet import read_fleet

LEAST_PEERS = 3
_FALSE_ALARMS = 0.05  # the chance of naming any host of a healthy fleet, were its spread log-normal
_SOURCE = ["host", "path"]


@dataclass(frozen=True)
class Outliers:
    slow: pd.DataFrame  # a row per slow point of a host, the slowest host first
    hosts: int
    notes: list[str]


def summarize_fleet(paths: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """A row for each path, host and point, and why each file that gave none did not."""
    summaries, unreadable = read_fleet(paths, _summarize_by_origin)
    axes = dict.fromkeys(column for summary in summaries for column in point_columns(summary))
    ordered = [*(column for column in axes if column not in ORIGIN), "rounds"]
    points = pd.concat(summaries, ignore_index=True)
    return points[[*ordered, *points.columns.drop(ordered)]], unreadable


def _summarize_by_origin(samples: pd.DataFrame, paths: pd.Categorical) -> pd.DataFrame:
    """Ranks of one host share its name, so the path too keeps results apart."""
    origins = samples.reindex(columns=list(ORIGIN)).assign(path=paths)
    number = number_groups(origins, [*ORIGIN, "path"])
    further = (*counter_columns(samples), *metric_columns(samples), "extra_metrics", "variant")
    summary = summarize(samples.drop(columns=[*ORIGIN, *further], errors="ignore").assign(host=number))
    summary.attrs = {}
    rows = first_rows(number)[summary.pop("host") if "host" in summary else np.zeros(len(summary), int)]
    origin = {str(name): cells.array.take(rows).to_numpy(object) for name, cells in origins.items()}
    return summary.drop(columns="samples").assign(**origin)


def find_outliers(points: pd.DataFrame, threshold: float) -> Outliers:
    """Each point of each host against the median of the hosts with the same CPU model and method."""
    check_threshold(threshold)
    columns = shared_columns(points)
    points = points.assign(source=number_groups(points, _SOURCE), peers=_peer_groups(points, columns))
    measured = points[points["value"] > 0]
    judged = measured[measured.groupby("peers")["source"].transform("size") >= LEAST_PEERS].copy()
    if judged.empty:
        raise BadInput(
            f"no point was measured by {LEAST_PEERS} hosts of one CPU model: "
            "name more results, or compare two without --outliers"
        )

    sign = judged["unit"].map({unit: 1 if higher_is_better(unit) else -1 for unit in judged["unit"].unique()})
    judged["median"] = judged.groupby("peers")["value"].transform("median")
    judged["ratio"] = (judged["value"] / judged["median"]) ** sign
    best_end = judged["high"].where(sign > 0, judged["low"]).fillna(judged["value"])
    at_best = (best_end / judged["median"]) ** sign
    distance = np.log(judged["ratio"])
    spread = distance.abs().groupby(judged["peers"]).transform("median") / NormalDist().inv_cdf(0.75)
    cutoff = -NormalDist().inv_cdf(_FALSE_ALARMS / len(judged))
    slow = judged[(at_best < 1 / (1 + threshold)) & (distance < -cutoff * spread)]

    slow = slow.assign(worst=slow.groupby("source")["ratio"].transform("min"), verdict="worse")
    slow = slow.sort_values(["worst", "source", "ratio"], kind="stable").reset_index(drop=True)
    shown = [*_SOURCE, *columns, "value", "low", "high", "median", "unit", "ratio", "verdict", "warnings"]
    return Outliers(slow[shown], judged["source"].nunique(), _notes(points, judged))


def slow_by_experiment(slow: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """A row per host and experiment: how many points are slow, and the slowest of them."""
    by = [*_SOURCE, "experiment"]
    counts = slow.groupby(by, dropna=False).size().rename("slow_points")
    totals = points[points["path"].isin(slow["path"])].groupby(by, dropna=False).size().rename("of")
    worst = slow.drop_duplicates(by).join(counts, on=by).join(totals, on=by)
    for experiment, rows in worst.groupby("experiment"):
        axes = [column for column in shared_columns(points) if column not in ("experiment", "case")]
        named = varying_columns(points[points["experiment"] == experiment], axes)
        worst.loc[rows.index, "slowest"] = point_names(rows, ["case", *named])
    return worst[[*by, "slow_points", "of", "slowest", "value", "median", "unit", "ratio", "warnings"]]


def _peer_groups(points: pd.DataFrame, columns: list[str]) -> Array:
    """A host that lacks its peers' instruction set is compared with them: that may be why it is slow."""
    keys = points.reindex(columns=["isa", *_SOURCE])
    keys["point"] = number_groups(
        points, ["cpu_model", "method", "unit", *(c for c in columns if c != "isa")]
    )
    keys["rank"] = keys["isa"].map({isa: isa_rank(isa) for isa in keys["isa"].unique()})
    is_widest = keys["rank"] == keys.groupby(["point", *_SOURCE], dropna=False)["rank"].transform("min")
    return number_groups(keys.assign(isa=keys["isa"].mask(is_widest)), ["point", "isa"])


def _notes(points: pd.DataFrame, judged: pd.DataFrame) -> list[str]:
    notes = []
    alone = points[~points["source"].isin(judged["source"])]
    if len(alone):
        notes.append(
            f"not judged, with too few peers of the same CPU model, method and points: {_hosts(alone)}"
        )
    sources = judged.drop_duplicates("source").set_index("source")
    models = number_groups(sources, ["cpu_model"])
    ran = points.groupby(["source", "experiment"]).size().unstack().reindex(sources.index).notna()
    lacking = ~ran & (ran.groupby(models).transform("mean") > 0.5)
    notes += [
        f"no {name} results from {_hosts(sources[hosts])}" for name, hosts in lacking.items() if hosts.any()
    ]
    return notes


def _hosts(rows: pd.DataFrame, most: int = 10) -> str:
    names = [f"{host} ({path})" for host, path in rows[_SOURCE].drop_duplicates().itertuples(index=False)]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
