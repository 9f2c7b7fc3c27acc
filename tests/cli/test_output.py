import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from membench.cli.output import plain_text, print_frame
from membench.present.cells import text_columns
from membench.present.markdown import markdown_table, markdown_text
from membench.present.naming import format_number

FRAME = pd.DataFrame(
    {
        "case": ["[red]a\x1b[2J", "=b"],
        "size_bytes": [262144.0, np.nan],
        "value": [1234.5678, np.inf],
        "low": [np.nan, np.nan],
    }
)


def test_json_has_nulls_whole_numbers_and_every_digit(capsys):
    print_frame(FRAME, "json")
    text = capsys.readouterr().out
    assert "262144," in text
    assert json.loads(text) == [
        {"case": "[red]a\x1b[2J", "size_bytes": 262144, "value": 1234.5678, "low": None},
        {"case": "=b", "size_bytes": None, "value": None, "low": None},
    ]


def test_the_table_is_readable_and_shows_text_as_text(capsys):
    print_frame(FRAME, "table")
    assert capsys.readouterr().out.splitlines() == [
        "case              size  value",
        "-------------  -------  -----",
        r"[red]a\x1b[2J  256 KiB   1235",
        "=b",
    ]


def test_csv_holds_no_formula_or_escape(capsys):
    print_frame(FRAME[["case", "size_bytes"]], "csv")
    assert capsys.readouterr().out == "case,size_bytes\n[red]a\\x1b[2J,262144\n'=b,\n"


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (1, "1.00"), (9.996, "10.0"), (0.01234, "0.0123"), (2e6, "2000000")]
)
def test_numbers_have_three_digits(value, text):
    assert format_number(value) == text


def test_plain_text_keeps_letters_and_disarms_controls():
    assert plain_text("é\n\x9b\u202e") == r"é\n\x9b\u202e"


def test_markdown_is_a_table_with_numbers_on_the_right(capsys):
    print_frame(FRAME, "markdown")
    assert capsys.readouterr().out.splitlines() == [
        "| case | size | value |",
        "| --- | ---: | ---: |",
        r"| `[red]a\x1b[2J` | 256 KiB | 1235 |",
        "| =b |  |  |",
        "",
    ]


MARKUP = [*"\\`*_[]()<>|~&#$@!-+=.:/ a1", "&amp;", "<b>", "1. ", "---", "__", "``"]


@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=12).map("".join).filter(str.strip))
def test_any_text_is_rendered_as_itself(text):
    table = markdown_table(text_columns(pd.DataFrame({"a": [text], "b": ["end"]})))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(f"{markdown_text(text)}\n\n{table}")
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert tokens[0].type == "paragraph_open"
    assert {child.type for children in inlines for child in children} <= {"text", "code_inline"}
    shown = " ".join(text.split())
    assert ["".join(c.content for c in children) for children in inlines] == [shown, "a", "b", shown, "end"]


@pytest.mark.parametrize("word", ["@someone", "#12", ":smile:", "https://example.org", "www.example.org"])
def test_markdown_mentions_and_links_nothing(word):
    assert markdown_text(f"sum_all {word}") == f"sum_all `{word}`"
