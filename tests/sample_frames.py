"""Samples with known values, for the tests of analysis."""

import itertools

import pandas as pd


def make_samples(times, threads=2, samples=3, **columns):
    """One point with a round for each time, in which every thread moves 6400 bytes in 100 ops."""
    rows = [
        {
            "schema": 1,
            "method": 1,
            "run": "first",
            "host": "alpha",
            "cpu_model": "Model, One",
            "experiment": "bandwidth",
            "case": "read",
            "size_bytes": 4096,
            "threads": threads,
            "pages": "huge",
            "isa": "avx2",
            "round_id": round_id,
            "sample_id": sample_id,
            "thread": thread,
            "cpu": thread,
            "start_ns": (round_id * samples + sample_id) * 1_000_000,
            "time_ns": time,
            "bytes": 6400,
            "ops": 100,
            "unit": "GB/s",
            "warnings": "ok",
        }
        | columns
        for (round_id, time), sample_id, thread in itertools.product(
            enumerate(times), range(samples), range(threads)
        )
    ]
    return pd.DataFrame(rows)


def joined(*frames):
    return pd.concat(frames, ignore_index=True)
