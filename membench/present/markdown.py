"""Text and tables as Markdown, in which text stays text: no markup, link, mention or emoji."""

import re
from collections.abc import Sequence

from membench.present.cells import TextColumn
from membench.present.naming import plain_text

_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$@]|(?<![^\W_])_|_(?![^\W_])|:\S*[:/]|(?i:www)\.")
_STARTS_A_BLOCK = re.compile(r"[-+]+|\d+[.)]")


def markdown_text(text: str) -> str:
    """A word that could be markup becomes a code span, as a backslash would not stop @name or a link."""
    words = plain_text(text).split()
    return " ".join(
        _code(word) if _MARKUP.search(word) or (index == 0 and _STARTS_A_BLOCK.fullmatch(word)) else word
        for index, word in enumerate(words)
    )


def markdown_table(columns: Sequence[TextColumn]) -> str:
    def cell(text: str) -> str:
        return markdown_text(text).replace("|", r"\|")

    rows = [[cell(c.name), "---:" if c.is_numeric else "---", *map(cell, c.cells)] for c in columns]
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*rows, strict=True))


def _code(word: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
    return f"{fence} {word} {fence}" if "`" in word else f"`{word}`"
