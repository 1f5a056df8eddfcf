"""CSV output that is safe to open in a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_INTEGER_PATTERN = re.compile(r"-\d+")
_VERBATIM_TYPES = frozenset({float, int, type(None)})  # Most cells, which need no function call.


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `header` and `rows` to `stream`.

    None is an empty cell, and a dictionary is JSON. Text that a spreadsheet would evaluate as a
    formula gets a leading apostrophe.
    """
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(
        [value if type(value) in _VERBATIM_TYPES else _format_cell(value) for value in row]
        for row in rows
    )


def _format_cell(value: object) -> object:
    if isinstance(value, bool | dict):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, str) and _FORMULA_PATTERN.match(value):
        return value if _NEGATIVE_INTEGER_PATTERN.fullmatch(value) else f"'{value}"
    return value
