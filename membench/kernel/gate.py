"""The gate: its file of benchmarks, a table of their results, and whether paired versions pass."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from membench.errors import REGRESSED, UNJUDGED, BadInput
from membench.kernel.trees import WORKING_TREE, commit_of, git, repository
from membench.lazy import pd
from membench.present.naming import groups, varying

Benchmarks = dict[str, dict[str, Any]]  # each one's options, by its name
_SHOWN = ("value", "unit", "ratio", "ratio_low", "ratio_high", "verdict", "warnings")


def exit_status(summary: pd.DataFrame, threshold: float, unpartnered: Collection[str] = ()) -> int:
    """Passes unless a pair is worse or may well be, or one of the base's functions had no partner."""
    if (summary["verdict"] == "worse").any():
        return REGRESSED
    looks_worse = (summary["verdict"] == "inconclusive") & ~(summary["ratio"] >= 1 / (1 + threshold))
    return UNJUDGED if looks_worse.any() or summary["case"].isin(unpartnered).any() else 0


def read_benchmarks(path: Path, keys: Mapping[str, str]) -> Benchmarks:
    """`keys` maps each key that is allowed to its option. Those above the benchmarks apply to all."""
    try:
        common = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read as TOML: {error}") from None

    def options(table: Mapping[str, Any]) -> dict[str, Any]:
        found = {}
        for key, value in table.items():
            if (option := keys.get(key.replace("-", "_"))) is None:
                close = difflib.get_close_matches(key, [*keys, "benchmark"], n=1)
                fix = f"did you mean {close[0]}?" if close else "see 'membench kernel --help'"
                raise BadInput(f"{path} has the unknown key {key!r}: {fix}")
            if option in found:
                raise BadInput(f"{path} gives {key!r} twice, under two spellings: keep one list")
            found[option] = value
        return found

    tables = common.pop("benchmark", None)
    defaults, benchmarks = options(common), {}
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise BadInput(f"{path} has no benchmark: start each with the line [[benchmark]]")
    for number, table in enumerate(tables, 1):
        own = defaults | options(table)
        name = own.pop("name", None)
        if not (name and isinstance(name, str) and own.get("files")) or name in benchmarks:
            raise BadInput(f'benchmark {number} of {path} needs a name of its own, and files = ["FILE.c"]')
        benchmarks[name] = own
    return benchmarks


def benchmarks_in(revision: str, path: Path, keys: Mapping[str, str]) -> Benchmarks | None:
    """Those of the file in a revision; None if that has no such file that can be read."""
    commit = commit_of(repository(path), revision)
    text = git(path.parent, "show", f"{commit}:./{path.name}") or ""
    try:
        common = tomllib.loads(text.removeprefix("\ufeff"))
        return {
            table["name"]: {
                keys.get(key.replace("-", "_"), key): each for key, each in (common | table).items()
            }
            for table in common.pop("benchmark")
        }
    except (ValueError, KeyError, TypeError):
        return None


def table_rows(summary: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """One for each point, with the working tree's value. The base's may be from other moments."""
    is_new = summary["source"] == WORKING_TREE if "source" in summary else summary["case"].notna()
    for case, of_case in summary.groupby("case", sort=False, observed=True):
        for point, rows in groups(of_case, varying(summary, ["case", "source"])):
            last = rows.iloc[is_new[rows.index].argmax()]
            row = {"case": case, "point": point} | {column: last.get(column) for column in _SHOWN}
            yield row if len(rows) > 1 else row | {"verdict": "new" if is_new[rows.index].any() else "gone"}
