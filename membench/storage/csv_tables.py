"""CSV as spreadsheets read and write it: any delimiter, either decimal mark, and text that stays text."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import islice
from typing import Any

from membench.errors import BadInput
from membench.lazy import np, pd

_HEADER_LINES = 50
_HEAD_BYTES = 1 << 18
_FIRST_ROWS = 1000  # where they show the decimal mark, pandas can read the rest
_MISSING = ("", "NA", "NaN", "nan", "#N/A", "<NA>")
_JOINED = "if you joined files, each must keep its own header"

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_START = r"\s*[=+\-@]|[\t\r]"
_FORMULA = re.compile(rf"^(?='*(?:{_FORMULA_START}))")
# Text that a reader would take for a number or for a missing cell, and so lose: 007, 1.10, NA.
_NO_TEXT = rf"(?:[.,]*\d[\d.,]*(?:[eE][+-]?\d+)?|(?i:true|false|inf|infinity)|{'|'.join(_MISSING[1:])})\Z"
_FORMULA_OR_NO_TEXT = re.compile(rf"^(?='*(?:{_FORMULA_START}|{_NO_TEXT}))")
_GUARD = re.compile(rf"^'(?='*(?:{_FORMULA_START}|{_NO_TEXT}))")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}'’\s]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"  # noqa: RUF001
    )
    for mark, group in ((".", ","), (",", "."))
}
_GROUPING = str.maketrans("", "", "'’ \u00a0\u202f\u2009")  # noqa: RUF001
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d*))?E\+(\d+)")


def with_plain_text(table: pd.DataFrame) -> pd.DataFrame:
    """Categories make quick work of a large table, but surprise whoever edits or groups it."""
    for column in table.select_dtypes("category").columns:
        table[column] = _map_text(table[column], str)
    return table


def parse_table(
    data: bytes, name: str, required: Sequence[str], text: Collection[str], kind: str, first_line: int = 1
) -> pd.DataFrame:
    """The table in a CSV file, indexed by line number.

    `text` columns stay text, perhaps as categories. The other required columns must hold numbers, and any
    further column is numeric if all its cells are. Empty cells are NaN.
    """
    try:
        skipped, delimiter, header = _find_header(data, name, required, kind)
        _require_whole_last_line(data, name, delimiter, len(header))

        def read(dtype: Any, **options: Any) -> pd.DataFrame:
            rows = _read_rows(data, skipped, delimiter, header, text, dtype=dtype, **options)
            rows.index += first_line + skipped + 1
            return rows

        mark: str | None = "."
        if delimiter != ",":
            first = read(object, nrows=_FIRST_ROWS)
            mark = _decimal_mark([first[c].dropna().unique() for c in required if c not in text])
        table = read(dict.fromkeys(text, "category"), decimal=mark) if mark else None
        if table is None or not _is_plain(table, data, required, text):
            table = _parse_cells(read(object), name, delimiter, required, text)
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8 text: save it as 'CSV UTF-8'") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        cause = str(error).split("C error: ")[-1].strip().rstrip(".")
        if isinstance(error, pd.errors.ParserWarning):
            cause = "a row has more fields than the header"
        # pandas counts lines from the one after the header.
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + first_line + skipped), cause)
        joined = f"; {_JOINED}" if "fields" in cause else ""
        raise BadInput(
            f"{name} is damaged or truncated ({cause}): mend it or copy it again{joined}"
        ) from None
    if table.empty:
        raise BadInput(f"{name} has a header but no rows: it may be truncated; copy it again")
    for column in table.columns:
        if isinstance(kinds := table[column].dtype, pd.CategoricalDtype) and not any(
            _GUARD.match(cell) for cell in kinds.categories
        ):
            continue
        if column in text or table[column].dtype.kind == "O":
            table[column] = _map_text(table[column], _unguarded)
    return table


def csv_text(frame: pd.DataFrame, to_reload: bool = False) -> str:
    """CSV in which whole numbers have no decimal point, and no text would run as a formula.

    A table `to_reload` also keeps its text as text and its numbers' values, even through a spreadsheet.
    """
    guarded = partial((_FORMULA_OR_NO_TEXT if to_reload else _FORMULA).sub, "'")
    columns, has_return = {}, False
    for name, cells in frame.items():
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


def _unguarded(text: str) -> str:
    return _GUARD.sub("", text)


def _map_text(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    codes, distinct = pd.factorize(cells)
    changed = [change(cell) if isinstance(cell, str) else cell for cell in distinct]
    return pd.Series(pd.Series([*changed, np.nan]).array.take(codes), cells.index)


def _find_header(data: bytes, name: str, required: Sequence[str], kind: str) -> tuple[int, str, list[str]]:
    """How many lines precede the header, the delimiter, and the column names."""
    lines = [line.decode("utf-8-sig") for line in islice(data[:_HEAD_BYTES].splitlines(), _HEADER_LINES)]
    if not any(line.strip() for line in lines):
        raise BadInput(f"{name} is empty: copy it again")
    missing = list(required)
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter), [])]
            header = [field.lower().replace(" ", "_") for field in fields]
            lacking = [column for column in required if column not in header]
            missing = min(missing, lacking, key=len)
            if lacking:
                continue
            if twice := [column for column in header if column and header.count(column) > 1]:
                raise BadInput(f"{name} has two columns named {twice[0]!r}: remove or rename one")
            # Names that users chose keep their case, unless the whole header was recased.
            names = fields if set(required) <= set(fields) else header
            return number, delimiter, [_unguarded(n) or f"unnamed_{i}" for i, n in enumerate(names)]
    if len(lines) == 1 and len(missing) < len(required) and not data.endswith(b"\n"):
        raise BadInput(f"{name} is truncated inside its header: copy it again")
    raise BadInput(f"{name} is not {kind}: it has no column {', '.join(missing)}; check the file's header")


def _require_whole_last_line(data: bytes, name: str, delimiter: str, fields: int) -> None:
    last = data[-_HEAD_BYTES:].replace(b"\r", b"\n").rpartition(b"\n")[2].strip(b" \x1a")
    if last and last.count(delimiter.encode()) < fields - 1:
        raise BadInput(f"{name} is truncated, its last line stops early: copy it again, or delete that line")
    if b"\0" in data:
        raise BadInput(f"{name} is damaged, it holds zero bytes: copy it again")


def _read_rows(
    data: bytes, skipped: int, delimiter: str, header: list[str], text: Collection[str], **options: Any
) -> pd.DataFrame:
    file = io.BytesIO(data)
    file.seek(sum(map(len, data[:_HEAD_BYTES].splitlines(keepends=True)[: skipped + 1])))
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            file,
            sep=delimiter,
            names=header,
            index_col=False,
            keep_default_na=False,
            na_values={column: [""] if column in text else list(_MISSING) for column in header},
            skip_blank_lines=False,
            skipinitialspace=True,
            **options,
        )


def _is_plain(table: pd.DataFrame, data: bytes, required: Sequence[str], text: Collection[str]) -> bool:
    """Whether pandas alone has read every cell right, as it does unless numbers were reformatted."""
    if b"+" in data and b"E+" in data:  # one byte is found much faster than two
        return False
    for column, cells in table.items():
        if column in required and column not in text:
            if cells.dtype.kind not in "iuf" or not np.isfinite(cells.to_numpy()).all():
                return False
        elif cells.dtype.kind == "O":
            distinct = cells.cat.categories if column in text else cells.dropna().unique()
            if not all(isinstance(cell, str) and cell == cell.strip(" ") for cell in distinct):
                return False
            if column not in text and any(
                _NUMBER[","].fullmatch(c) or _NUMBER["."].fullmatch(c) for c in distinct
            ):
                return False
    return True


def _parse_cells(
    table: pd.DataFrame, name: str, delimiter: str, required: Sequence[str], text: Collection[str]
) -> pd.DataFrame:
    factors = {}
    blank, header = np.ones(len(table), bool), np.ones(len(table), bool)
    for column in table.columns:
        codes, distinct = pd.factorize(table[column].to_numpy())
        cells = np.array([*(cell.strip(" \u00a0") for cell in distinct), ""], object)
        factors[column] = codes, cells
        blank &= (cells == "")[codes]
        header &= (cells == column)[codes]
    rows = ~blank & ~header  # `cat` of two files repeats the header
    lines = table.index[rows]
    for column, (codes, cells) in factors.items():
        kept, used = pd.factorize(codes[rows])
        factors[column] = kept, cells[used]

    numeric = {column: cells for column, (_, cells) in factors.items() if column not in text}
    mark = _decimal_mark([cells for c, cells in numeric.items() if c in required], list(numeric.values()))
    columns = {}
    for column, (codes, cells) in factors.items():
        values = np.where(cells == "", np.nan, cells)
        if column in numeric:
            try:
                values = _parse_numbers(
                    cells, mark or ("." if delimiter == "," else None), column in required
                )
            except _BadCell as bad:
                if column in required:
                    line = lines[cells[codes] == bad.cell][0]
                    is_short = table.columns[-1] in required and pd.isna(table.iloc[:, -1][line])
                    why = f"and the line has too few fields: mend it; {_JOINED}" if is_short else bad.why
                    raise BadInput(f"{name}, line {line}: {column} is {bad.cell[:40]!r}, {why}") from None
        columns[column] = values[codes]
    parsed = pd.DataFrame(columns, lines)
    for column in numeric:
        if parsed[column].notna().all():
            parsed[column] = whole_numbers(parsed[column])
    return parsed


def _decimal_mark(*candidates: list[Any]) -> str | None:
    """The mark shown by the first cell that reads only one way; 1,234 and 1.234 read both ways."""
    for columns in candidates:
        for cells in columns:
            for cell in cells:
                if "." in cell or "," in cell:
                    marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
                    if len(marks) == 1:
                        return marks[0]
    return None


class _BadCell(Exception):
    def __init__(self, cell: str, why: str) -> None:
        self.cell, self.why = cell, why


def _parse_numbers(cells: Any, mark: str | None, exact: bool) -> Any:
    def parse(cell: str) -> float:
        if cell.isascii() and cell.isdigit():
            return float(cell)
        if cell in _MISSING:
            return np.nan
        if not _NUMBER[mark or "."].fullmatch(cell):
            raise _BadCell(cell, f"not a number with {mark or '.'!r} as its decimal mark: mend that cell")
        if mark is None and ("." in cell or "," in cell):
            raise _BadCell(cell, "which may be a fraction or thousands: save it with commas between fields")
        if exact and (match := _SCIENTIFIC.search(cell)) and int(match[2]) > len(match[1] or ""):
            raise _BadCell(cell, "which a spreadsheet has rounded: format the original's column as Number")
        bare = cell.translate(_GROUPING)
        return float(bare.replace(".", "").replace(",", ".") if mark == "," else bare.replace(",", ""))

    return np.array([parse(cell) for cell in cells], float)
