"""Scores `membench kernel --explain` on a folder of slow kernels: score.py [FOLDER] [--only NAME ...]

FOLDER/kernels.toml has a table for each kernel, with its `cause` and its `options`. NAME.c or NAME.cpp
defines the kernels `slow` and `mended`. A mend that lies in the options has `mended_options` in their place.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
import tomllib
from pathlib import Path


def kernel(source, options, *more):
    command = [sys.executable, "-m", "membench", "kernel", source.name, *shlex.split(options), *more]
    done = subprocess.run(
        [*command, "--format", "json", "--no-save"], cwd=source.parent, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)


def explained(source, options, function):
    began = time.monotonic()
    rows = kernel(source, options, "--function", function, "--explain")
    return rows, time.monotonic() - began


def speed_up(source, entry, slow, mended):
    """The mended form's, with the low end of its interval. Forms with different options cannot be paired."""
    if "mended_options" in entry:
        has_intervals = slow["ns_low"] and mended["ns_high"]
        return slow["ns"] / mended["ns"], slow["ns_low"] / mended["ns_high"] if has_intervals else None
    pairing = ["--function", "slow,mended", "--baseline", "slow", "--tolerance", "none", "--precision", "20%"]
    state = [] if "--state" in entry["options"] or not slow.get("state") else ["--state", slow["state"]]
    row = next(row for row in kernel(source, entry["options"], *pairing, *state) if row["case"] == "mended")
    return row["ratio"], row["ratio_low"]


def score(folder, name, entry):
    source = next(path for suffix in ("c", "cpp") if (path := folder / f"{name}.{suffix}").exists())
    slow, slow_seconds = explained(source, entry["options"], "slow")
    mended, mended_seconds = explained(source, entry.get("mended_options", entry["options"]), "mended")
    ratio, low = speed_up(source, entry, slow[0], mended[0])
    before, after = ([row["cause"] for row in rows] for rows in (slow, mended))
    seconds = max(slow_seconds, mended_seconds)
    print(
        f"{name:12} {entry['cause']:17} said {','.join(before):34} mended {ratio or 0:5.1f}x: "
        f"{','.join(after):34} {seconds:4.1f} s",
        flush=True,
    )
    result = {"first cause right": before[0] == entry["cause"], "mended form faster": (low or 0) > 1}
    if entry["cause"] != "in-core":  # which is what remains when no other cause does
        result["cause gone from the mended form"] = entry["cause"] not in after
    return result | {"explained within 10 s": seconds <= 10}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    given = parser.parse_args()
    entries = tomllib.loads((given.folder / "kernels.toml").read_text())
    results = []
    for name in given.only or entries:
        try:
            results.append(score(given.folder.resolve(), name, entries[name]))
        except RuntimeError as error:
            print(f"{name:12} failed: {error}", flush=True)
            results.append({"first cause right": False})
    for question in dict.fromkeys(question for result in results for question in result):
        answers = [result[question] for result in results if question in result]
        print(f"{question}: {sum(answers)} of {len(answers)}")


if __name__ == "__main__":
    main()
