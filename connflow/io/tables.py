"""Text tables as people save them: any common separator, decimal commas, title and empty rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from connflow.errors import InputError, listing
from connflow.io.files import read_text, write_bytes
from connflow.labeled import Array

_MISSING = frozenset({"", "n/a", "na", "nan", "null", "#n/a", ".", "<na>"})
_SEPARATORS = ("\t", ";", ",", "|")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
# What a spreadsheet would run as a formula. It is written behind an apostrophe, and read back without.
_FORMULA = re.compile(r"'*([=@]|[+-](?![\d.]*([eE][+-]?\d+)?$))")
_TITLE_LINES = 50
# What float() makes of each cell, several times as fast. It is all that most rows need.
_plain_numbers = TypeAdapter(list[float]).validate_python


def key_of(name: str) -> str:
    """A column name with case and spacing ironed out."""
    return re.sub(r"[\s\-_]+", "_", name.strip("# ").casefold())


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def parse_number(cell: str) -> float:
    """NaN for a missing value; `ValueError` for text."""
    try:
        return float(cell)
    except ValueError:
        if is_missing(cell):
            return np.nan
        cell = cell.strip().replace("\N{MINUS SIGN}", "-")
        return float(cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell)


def is_number(cell: str) -> bool:
    """True of missing values too."""
    try:
        parse_number(cell)
    except ValueError:
        return False
    return True


def plain_text(cell: str) -> str:
    cell = " ".join(cell.split())
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Table:
    """Cells as text, by column, with the line of the file that each row came from."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]
    separator: str | None

    def find(self, *keys: str) -> str | None:
        """The name of the first of these columns that the table has."""
        names = {key_of(name): name for name in self.columns}
        return next((names[key] for key in keys if key in names), None)

    def numbers(self, column: str) -> Array:
        if example := self._ambiguous(column):
            raise InputError(
                f"{self.path}: in column '{column}', the mark in '{example}' could be for decimals or thousands; "
                "write every number of the file with a decimal point and no thousands marks."
            )
        return parse_numbers(self.path, [[cell] for cell in self.columns[column]], self.lines, [column])[:, 0]

    def _ambiguous(self, column: str) -> str | None:
        """A cell such as 1,234, unless the rest of its column or of the file shows how to read it."""
        mark = "." if self._has_decimal_commas else ","
        marked = [cell for cell in self.columns[column] if mark in cell and not is_missing(cell)]
        return marked[0] if marked and all(map(_MAYBE_THOUSANDS.fullmatch, marked)) else None

    @cached_property
    def _has_decimal_commas(self) -> bool:
        cells = [cell for column in self.columns.values() for cell in column if _DECIMAL_COMMA.fullmatch(cell)]
        return bool(cells) and (self.separator == ";" or not all(map(_MAYBE_THOUSANDS.fullmatch, cells)))

    def is_numeric(self, column: str) -> bool:
        # Python reads 1_2 as twelve; in a table it is a label.
        plain = all(is_number(cell) and "_" not in cell for cell in self.columns[column])
        return plain and not self._ambiguous(column)


def parse_numbers(path: Path, rows: list[list[str]], lines: Sequence[int], names: Sequence[str]) -> Array:
    values = np.empty((len(rows), len(names)))
    for position, (row, line) in enumerate(zip(rows, lines, strict=True)):
        with suppress(ValueError):
            values[position] = _plain_numbers(row)
            continue
        try:
            values[position] = list(map(parse_number, row))
        except ValueError:
            name, cell = next(pair for pair in zip(names, row, strict=True) if not is_number(pair[1]))
            raise InputError(
                f"{path}, line {line}: column '{name}' holds '{cell[:40]}' where a number is needed; "
                "mend the cell, or write n/a if it is missing."
            ) from None
    return values


def _split(path: Path, lines: Sequence[str], separator: str | None) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number."""
    if separator is None or not any('"' in line or " " in line for line in lines):
        rows = enumerate((line.split(separator) for line in lines), 1)
        return [(number, row) for number, row in rows if any(map(str.strip, row))]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; look for a stray quotation mark.") from None


def _find_header(path: Path, lines: Sequence[str], anchors: Collection[str]) -> tuple[int, str | None]:
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        if key_of(line.strip('" ')) in anchors:
            return number, "\t"
        marks: list[str | None] = [mark for mark in _SEPARATORS if mark in line]
        for separator in marks or [None]:
            cells = next(iter(_split(path, [line], separator)), (0, []))[1]
            # A title can hold a column's name too; a header is as wide as the rows under it.
            below = _split(path, lines[number : number + 5], separator)
            fits = separator is not None or all(len(row) == len(cells) for _, row in below)
            if fits and any(key_of(cell) in anchors for cell in cells):
                return number, separator
    start = next((line[:80] for line in lines if line.strip()), None)
    found = f"starts with {start!r}" if start else "is empty"
    raise InputError(f"{path} needs a header row with a '{next(iter(anchors))}' column, but it {found}.")


def read_table(path: Path, anchors: Collection[str]) -> Table:
    """Read a table whose header is the first row to name one of the columns in `anchors`."""
    lines = read_text(path).split("\n")
    start, separator = _find_header(path, lines, anchors)
    (_, header), *rows = _split(path, [""] * (start - 1) + lines[start - 1 :], separator)
    header = [plain_text(name).lstrip("# ") for name in header]
    if repeated := [key for key, count in Counter(map(key_of, header)).items() if key and count > 1]:
        raise InputError(f"{path} has more than one column named {listing(repeated)}; keep one of each.")
    rows = [(line, row) for line, row in rows if not row[0].startswith("# ")]
    if not rows:
        raise InputError(f"{path} has a header but no rows; add them.")
    for line, row in rows:
        if any(map(str.strip, row[len(header) :])) or any("\t" in cell and "\n" in cell for cell in row):
            raise InputError(
                f"{path}, line {line}: the row does not fit the {len(header)} columns of the header; "
                "look for a stray separator or quotation mark."
            )
        row.extend([""] * (len(header) - len(row)))
    columns = {name: [plain_text(row[at]) for _, row in rows] for at, name in enumerate(header) if name}
    return Table(path, columns, [line for line, _ in rows], separator)


@dataclass(frozen=True)
class NumberTable:
    """Rows of equal width, and the row above them if that looks like a header."""

    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]


def read_number_table(path: Path) -> NumberTable:
    """Read a table of numbers, in which only the header and the first column may be text."""
    lines = read_text(path).split("\n")
    last = next((line for line in reversed(lines) if line.strip() and not line.startswith("#")), "")
    separator = next((mark for mark in _SEPARATORS if mark in last), None)
    rows = _split(path, lines, separator)
    while rows and rows[-1][1][0].startswith("#"):
        rows.pop()
    if rows and all(not row[-1].strip() for _, row in rows[-_TITLE_LINES:] + rows[:1] if len(row) > 1):
        rows = [(line, row if row[-1].strip() else row[:-1]) for line, row in rows]  # a closing separator
    width = Counter(len(row) for _, row in rows).most_common(1)[0][0] if rows else 0

    def is_data(row: list[str]) -> bool:
        cells = row[1:] or row
        titled = not is_number(row[0]) and all(map(is_missing, cells))
        numbers = [cell for cell in cells if is_number(cell)]
        # One decimal is enough: a first row with a typo in it must not pass for the header.
        decimals = any(re.search(r"\d[.,]\d", cell) for cell in numbers)
        numeric = 2 * len(numbers) > len(cells) and not row[0].startswith("#")
        return len(row) == width and not titled and (decimals or numeric)

    start = next((at for at, (_, row) in enumerate(rows[:_TITLE_LINES]) if is_data(row)), None)
    if start is None:
        raise InputError(f"{path} holds no rows of numbers; check that it is the right file.")
    while start and len(rows[start - 1][1]) > 1 and all(map(is_number, rows[start - 1][1])):
        start -= 1  # a ragged first row is an error, not a title
    for line, row in rows[start:]:
        if len(row) != width:
            raise InputError(f"{path}, line {line}: {len(row)} values where other rows have {width}; mend the row.")
    above = [plain_text(cell) for cell in rows[start - 1][1]] if start else []
    if above[:1] == ["#"] and len(above) > width:
        above = above[1:]
    if len(above) == width - 1 > 1:
        above = ["", *above]  # R leaves no cell above its row names
    is_header = len(above) == width and 2 * sum(map(bool, above)) > width
    earlier = rows[start - 2][1] if start > 1 else []
    if is_header and len(earlier) == width > 1 and all(map(str.strip, earlier)) and not earlier[0].startswith("#"):
        raise InputError(
            f"{path}: lines {rows[start - 2][0]} and {rows[start - 1][0]} both look like a header; "
            "keep one row of names, with only numbers under it."
        )
    header = [name.lstrip("# ") for name in above] if is_header else None
    return NumberTable(header, [row for _, row in rows[start:]], [line for line, _ in rows[start:]])


def text_row(cells: Iterable[object]) -> bytes:
    """One line of TSV, without its end, in which every cell stays text."""
    words = ("n/a" if pd.isna(cell) or cell == "" else " ".join(str(cell).split()) for cell in cells)
    line = io.StringIO()
    csv.writer(line, delimiter="\t", lineterminator="").writerow(
        "'" + word if _FORMULA.match(word) else word for word in words
    )
    return line.getvalue().encode()


def table_bytes(table: pd.DataFrame) -> bytes:
    rows = [table.columns, *table.astype(object).itertuples(index=False)]
    return b"".join(text_row(row) + b"\n" for row in rows)


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, table_bytes(table))
