"""One smoke run of each experiment, shared by the tests that need real rows."""

import functools

import pytest

import membench
from membench import suite

NAMES = list(suite.experiments())


@functools.cache
def smoke_run(name):
    """The samples, or why this machine has none."""
    try:
        return membench.run(name, smoke=True)
    except membench.Unavailable as reason:
        return str(reason)


def smoke_samples(name):
    found = smoke_run(name)
    return pytest.skip(found) if isinstance(found, str) else found
