"""CSV as spreadsheets read and write it: any delimiter, either decimal mark, and text that stays text."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from membench.errors import BadInput
from membench.lazy import np, pd

HEAD_BYTES = 1 << 16  # the header lies within these
CUT_SHORT = "is truncated, its last line stops early: copy it again, or delete that line"
_HEADER_LINES = 50
_FIRST_ROWS = 1000  # these show the decimal mark
_MISSING = ("", "NA", "NaN", "nan", "#N/A", "<NA>")
_JOINED = "if you joined files, each must keep its own header"

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_START = r"\s*[=+\-@]|[\t\r]"
_FORMULA = re.compile(rf"^(?='*(?:{_FORMULA_START}))")
# Text that a reader would take for a number or for a missing cell, and so lose: 007, 1.10, NA.
_NO_TEXT = rf"(?:[.,]*\d[\d.,]*(?:[eE][+-]?\d+)?|(?i:true|false|inf|infinity)|{'|'.join(_MISSING[1:])})\Z"
_FORMULA_OR_NO_TEXT = re.compile(rf"^(?='*(?:{_FORMULA_START}|{_NO_TEXT}))")
_GUARD = re.compile(rf"^'(?='*(?:{_FORMULA_START}|{_NO_TEXT}))")
_NUMBER = {  # by decimal mark
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}'\u2019\s]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d*))?E\+(\d+)")


def parse_table(
    data: bytes, name: str, required: Sequence[str], text: Collection[str], kind: str, first_line: int = 1
) -> pd.DataFrame:
    """The table in UTF-8 CSV, indexed by line number, with NaN in empty cells.

    `text` columns stay text, other required ones must hold numbers, and the rest do if all their cells can.
    """
    above, delimiter, header = _find_header(data, name, required, kind)
    last = data[-HEAD_BYTES:].splitlines()[-1].strip(b" \x1a")
    if last and not data.endswith((b"\n", b"\r")) and last.count(delimiter.encode()) < len(header) - 1:
        raise BadInput(f"{name} {CUT_SHORT}")
    if b"\0" in data:
        raise BadInput(f"{name} is damaged, it holds zero bytes: copy it again")
    missing = {column: [""] if column in text else list(_MISSING) for column in header}
    read = partial(_read_rows, data, above, name, first_line, sep=delimiter, names=header, na_values=missing)
    numeric = sorted((column for column in header if column not in text), key=lambda c: c not in required)
    first = read(dtype=object, nrows=_FIRST_ROWS)
    shown = (cell for column in numeric for cell in first[column].dropna().unique())
    mark = _decimal_mark(shown) or ("." if delimiter == "," else None)
    # pandas reads plain numbers and leaves the rest as text. It must also leave what may have been rounded.
    as_text = [*text, *required] if b"+" in data and b"E+" in data else text
    table = read(dtype=dict.fromkeys(as_text, str), decimal=mark or "\x1f")
    for column in (each for each in header if table[each].dtype.kind == "O"):
        table[column] = _map_text(table[column], partial(_trimmed, is_text=column in text))
    if table[required[-1]].hasnans:
        table = pd.DataFrame({c: integers(cells) for c, cells in table.dropna(how="all").items()})
    if table.empty:
        raise BadInput(f"{name} has a header but no rows: it may be truncated; copy it again")
    for column in (each for each in numeric if table[each].dtype.kind == "O"):
        table[column] = _numbers(table[column], mark, column in required, name)
    return table


def _find_header(
    data: bytes, name: str, required: Sequence[str], kind: str
) -> tuple[list[bytes], str, list[str]]:
    """The lines up to and including the header, the delimiter and the column names."""
    lines = data[:HEAD_BYTES].splitlines(keepends=True)[:_HEADER_LINES]
    if not any(line.strip() for line in lines):
        raise BadInput(f"{name} is empty: copy it again")
    texts = [line.decode("utf-8-sig", "replace") for line in lines]
    line = max(texts, key=lambda text: sum(column in _column_name(text) for column in required))
    try:
        delimiter = csv.Sniffer().sniff(line, ",;\t|").delimiter
        fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:
        delimiter, fields = ",", [line.strip()]
    header = list(map(_column_name, fields))
    if missing := ", ".join(column for column in required if column not in header):
        raise BadInput(f"{name} is not {kind}: it has no column {missing}; check the file's header")
    if twice := [column for column in header if column and header.count(column) > 1]:
        raise BadInput(f"{name} has two columns named {twice[0]!r}: remove or rename one")
    # Names that users chose keep their case, unless the whole header was recased.
    names = fields if set(required) <= set(fields) else header
    names = [_GUARD.sub("", each) or f"unnamed_{index}" for index, each in enumerate(names)]
    return lines[: texts.index(line) + 1], delimiter, names


def _column_name(field: str) -> str:
    return field.lower().replace(" ", "_")


def _read_rows(data: bytes, above: list[bytes], name: str, first_line: int, **options: Any) -> pd.DataFrame:
    file, first_row = io.BytesIO(data), first_line + len(above)
    file.seek(sum(map(len, above)))
    options |= {"keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            rows = pd.read_csv(file, index_col=False, low_memory=False, **options)
    except pd.errors.ParserWarning:
        raise BadInput(f"{name} has a row with more fields than its header: mend it; {_JOINED}") from None
    except pd.errors.ParserError as error:
        cause = str(error).split("C error: ")[-1].strip()
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + first_row - 1), cause)
        raise BadInput(f"{name} is damaged or truncated ({cause}): copy it again; {_JOINED}") from None
    return rows.set_axis(rows.index + first_row)


def _trimmed(cell: str, is_text: bool) -> object:
    """A cell that may be a number keeps its guard for now."""
    cell = cell.strip(" \u00a0\x1a")
    return (_GUARD.sub("", cell) if is_text else cell) or np.nan


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark shown by the first cell that reads only one way; 1,234 and 1.234 read both ways."""
    for cell in cells:
        if len(marks := [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell.strip())]) == 1:
            return marks[0]
    return None


def _numbers(cells: pd.Series, mark: str | None, is_required: bool, name: str) -> pd.Series:
    """Cells that were grouped in thousands or padded. A column that is not required may stay text."""

    def number(cell: str) -> float:
        own_mark = mark or _decimal_mark([cell]) or "."
        if not _NUMBER[own_mark].fullmatch(cell):
            raise ValueError(cell, f"not a number with {own_mark!r} as its decimal mark: mend it; {_JOINED}")
        if not (mark or _decimal_mark([cell])) and ("." in cell or "," in cell):
            raise ValueError(cell, "which may be a fraction or thousands: save it with commas between fields")
        if is_required and (match := _SCIENTIFIC.search(cell)) and int(match[2]) > len(match[1] or ""):
            raise ValueError(cell, "which a spreadsheet has rounded: format the original's column as Number")
        return float(re.sub(rf"[^\deE+\-{own_mark}]", "", cell).replace(",", "."))

    try:
        return integers(_map_text(cells, number))
    except ValueError as error:
        if not is_required:
            return _map_text(cells, partial(_trimmed, is_text=True))
        cell, why = error.args
        line = (cells == cell).idxmax()
        raise BadInput(f"{name}, line {line}: {cells.name} is {cell[:40]!r}, {why}") from None


def integers(cells: pd.Series) -> pd.Series:
    return cells if cells.hasnans else whole_numbers(cells)


def csv_text(frame: pd.DataFrame, to_reload: bool = False) -> str:
    """CSV in which whole numbers have no decimal point, and no text would run as a formula.

    A table `to_reload` also keeps its text as text and its numbers' values, even through a spreadsheet.
    """
    guarded = partial((_FORMULA_OR_NO_TEXT if to_reload else _FORMULA).sub, "'")
    columns, has_return = {}, False
    for name, cells in frame.reset_index(drop=True).items():
        if cells.dtype.kind == "O":
            has_return |= any("\r" in str(cell) for cell in cells.unique())
            written = _map_text(cells, guarded)
        else:
            written = _unlike_thousands(whole_numbers(cells)) if to_reload else whole_numbers(cells)
        columns[guarded(str(name))] = written.array
    # The writer quotes only its own line ending, and a bare carriage return would start a new row.
    return pd.DataFrame(columns).to_csv(index=False, lineterminator="\r\n" if has_return else "\n")


def whole_numbers(cells: pd.Series) -> pd.Series:
    """As integers, if floats that are all whole or missing."""
    if cells.dtype.kind != "f":
        return cells
    values = cells.to_numpy(float, na_value=np.nan)
    present = values[~np.isnan(values)]
    if (abs(present) >= 2**53).any() or (present != np.rint(present)).any():
        return cells
    return cells.astype("int64" if len(present) == len(values) else "Int64")


def _unlike_thousands(cells: pd.Series) -> pd.Series:
    """0.975 as 0.9750, in which a German spreadsheet cannot take the dot for a thousands mark."""
    if cells.dtype.kind != "f":
        return cells
    at_risk = (cells.round(3) == cells) & (cells.round(2) != cells) & (cells.abs() < 1e9)
    return cells.astype(object).mask(at_risk, cells[at_risk].map("{:.4f}".format)) if at_risk.any() else cells


def _map_text(cells: pd.Series, change: Callable[[str], object]) -> pd.Series:
    codes, distinct = pd.factorize(cells)
    changed = [change(cell) if isinstance(cell, str) else cell for cell in distinct]
    if changed and changed == list(distinct):
        return cells
    return pd.Series(pd.Series([*changed, np.nan]).array.take(codes), cells.index, name=cells.name)
