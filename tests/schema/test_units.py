from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from membench.declare.axes import Axis, Bytes, Count
from membench.errors import BadInput
from membench.schema.units import format_cpus, format_size, geometric_range, parse_cpus, parse_size

SIZE = Bytes("size", "", [])
SUFFIXES = {"": 1, "B": 1, "K": 1024, "KiB": 1024, "kB": 1000, "M": 2**20, "MB": 10**6, "GiB": 2**30}


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1.5MiB", 1572864),
        ("256kib", 262144),
        ("24KB", 24000),
        (" 4 k ", 4096),
        ("10GiB", 10 << 30),
        (".5K", 512),
    ],
)
def test_sizes_follow_coreutils(text, size):
    assert parse_size(text) == size


@given(st.integers(0, 10**9), st.sampled_from(list(SUFFIXES)), st.sampled_from([str.lower, str.upper, str]))
def test_any_letter_case_gives_the_same_size(number, suffix, case):
    assert parse_size(case(f"{number}{suffix}")) == number * SUFFIXES[suffix]


@pytest.mark.parametrize("text", ["12XB", "", "-1", "1e3", "1.5", "KiB", "1..2", "nan", "١٢", "9" * 5000])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(BadInput):
        parse_size(text)


@given(st.text("0123456789.,-kKiBM \n", max_size=12))
def test_any_text_parses_to_values_in_range_or_is_refused(text):
    for parse, least in ((SIZE.parse, 1), (Count("gap", "", [], least=0).parse, 0), (parse_cpus, 0)):
        try:
            values = parse(text)
        except BadInput as error:
            assert "\n" not in str(error)
        else:
            assert min(values) >= least


@given(st.integers(1, 2**40), st.integers(0, 2**40), st.sampled_from([0.5, 1, 4]))
def test_a_range_rises_from_end_to_end(first, more, per_doubling):
    values = geometric_range(first, first + more, per_doubling)
    assert values == sorted(set(values))
    assert (values[0], values[-1]) == (first, first + more)
    assert all(b <= a * 2 ** (1 / per_doubling) + 2 for a, b in pairwise(values))


@given(st.lists(st.integers(0, 5000), min_size=1, unique=True))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpus(format_cpus(cpus)) == cpus
    assert parse_cpus(format_cpus(sorted(cpus))) == sorted(cpus)


def test_lists_ranges_and_python_values_mix():
    assert SIZE.parse("4KiB..16KiB, 1MiB") == [4096, 8192, 16384, 1 << 20]
    assert SIZE.parse([4096, "4K", 8192.0]) == [4096, 8192]
    assert Count("gap", "", [], least=0).parse("0..4") == [0, 1, 2, 4]
    assert Count("visit", "", [], consecutive=True).parse("2..4") == [2, 3, 4]
    assert Axis("store", "", ["plain", "stream"]).parse("Stream") == ["stream"]


@pytest.mark.parametrize("given", ["8K..4K", 0, -4, 1.5, True, [], "4K,", float("inf"), float("nan")])
def test_bad_values_name_their_option(given):
    with pytest.raises(BadInput, match=r"^--size: "):
        SIZE.parse(given)


def test_sizes_print_in_binary_units():
    assert [format_size(n) for n in (8, 1024, 1992294, 10 << 30)] == ["8 B", "1 KiB", "1.9 MiB", "10 GiB"]
    assert [format_size(n) for n in (4088, 4092, 4096)] == ["4088 B", "4092 B", "4 KiB"]
