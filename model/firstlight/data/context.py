"""Context as arrays: validation, conversion and merging, all derived from the context table.

A `CONTEXT` row has a column for each field and, for each group with the rule `latest`, a timestamp
column with the MJD of the alert that supplied the group. A row thus holds all that a merge needs.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firstlight._utils.jit import jit
from firstlight.data.bands import BANDS
from firstlight.data.context_fields import CONTEXT_FIELDS, CONTEXT_GROUPS, TEXT_TYPE, ContextField
from firstlight.data.curve_batch import concatenate_records
from firstlight.data.units import convert_days_to_mjd
from firstlight.errors import InputError

type ContextArray = NDArray[np.void]
type ContextValues = dict[str, float | str]

_TIMESTAMP_NAMES = [group.key_name for group in CONTEXT_GROUPS if group.rule == "latest"]
CONTEXT = np.dtype(
    [(field.name, field.dtype) for field in CONTEXT_FIELDS.values()]
    + [(name, "<f8") for name in _TIMESTAMP_NAMES]
)

_UNKNOWN_ROW = np.array(
    [tuple(b"" if CONTEXT[name].kind == "S" else np.nan for name in CONTEXT.names or ())], CONTEXT
)
_UNKNOWN_BYTES = _UNKNOWN_ROW.view(np.uint8)
_UNKNOWN_BYTEARRAY = bytearray(_UNKNOWN_BYTES)
_COLUMN_OFFSETS = [field[1] for field in (CONTEXT.fields or {}).values()]
_TEXT_BYTES = np.dtype(TEXT_TYPE).itemsize
# What catalogues and brokers write for "no match", and for a failed cross-match.
_PLACEHOLDER_PATTERN = re.compile(r"nan|none|null|unknown|fail.*|-+", re.IGNORECASE)


def create_context(row_count: int) -> ContextArray:
    """Return `row_count` rows in which every field is unknown."""
    return np.frombuffer(_UNKNOWN_BYTEARRAY * int(row_count), CONTEXT)


def build_context(
    columns: Mapping[str, ArrayLike], row_count: int, mjd: ArrayLike = 0.0
) -> ContextArray:
    """Return one validated row for each alert. Placeholders and impossible values are unknown.

    Args:
        columns: Values by field name, `row_count` for each. Text is str, bytes or None. A field
            in MJD may hold Julian dates.
        row_count: The number of alerts.
        mjd: The time of each alert, for the rule `latest`. NaN is earlier than any time.
    """
    context = create_context(row_count)
    timestamps = np.fmax(mjd, 0.0)
    for group in CONTEXT_GROUPS:
        values, known = _validate_group(group.fields, columns)
        if known is None:
            continue
        if group.rule == "latest":
            np.copyto(context[group.key_name], timestamps, where=known)
        for name, column in values.items():
            np.copyto(context[name], column, where=known)
    return context


def reduce_context(
    columns: Mapping[str, ArrayLike],
    mjd: NDArray[np.float64],
    object_indices: NDArray[np.int64],
    object_count: int,
    bands: NDArray[np.uint8] | None = None,
) -> ContextArray:
    """Return one validated row for each object, merged from the rows of a long table.

    Args:
        columns: Values by field name, as for `build_context`, one for each table row.
        mjd: The time of each table row.
        object_indices: The object of each table row, in any order.
        object_count: The number of objects.
        bands: The band code of each table row. If given, a per-band field reads only the rows
            of its band, so that one `templateFlux` column can be passed for all six fields.
    """
    context = create_context(object_count)
    for group in CONTEXT_GROUPS:
        values, known = _validate_group(group.fields, columns)
        if known is None:
            continue
        first_field = group.fields[0]
        if first_field.band and bands is not None:
            known &= bands == BANDS.index(first_field.band)
        rows = np.flatnonzero(known)
        if group.rule == "latest":
            values[group.key_name] = np.fmax(mjd, 0.0)
        priority = values[group.key_name][rows] * (-1.0 if group.rule == "min" else 1.0)
        best = np.full(object_count, -np.inf, priority.dtype)
        np.maximum.at(best, object_indices[rows], priority)
        rows = rows[priority == best[object_indices[rows]]]
        # Ties go to the greatest bytes, as in `accumulate_context`: the last assignment stays.
        if group.rule == "latest":
            tied = np.rec.fromarrays([column[rows] for column in values.values()])
            rows = rows[np.argsort(tied.view(np.ndarray).view(f"S{tied.itemsize}"))]
        for name, column in values.items():
            context[name][object_indices[rows]] = column[rows]
    return context


def accumulate_context(context: ContextArray, offsets: NDArray[np.int64]) -> ContextArray:
    """Return the running merge: each row merged with the earlier rows of its segment.

    Args:
        context: Validated rows.
        offsets: Segment `i` is `context[offsets[i]:offsets[i + 1]]`.
    """
    merged = context.copy()
    priorities = np.empty((len(_GROUP_BYTES), len(context)))
    for priority, group in zip(priorities, CONTEXT_GROUPS, strict=True):
        priority[:] = -context[group.key_name] if group.rule == "min" else context[group.key_name]
    rows = merged.view(np.uint8).reshape(len(context), CONTEXT.itemsize)
    _accumulate_groups(rows, priorities, offsets, _GROUP_BYTES)
    return merged


def merge_context(context: ContextArray, offsets: NDArray[np.int64]) -> ContextArray:
    """Return one row for each segment. The merge is commutative, associative and idempotent.

    Args:
        context: Validated rows.
        offsets: Segment `i` is `context[offsets[i]:offsets[i + 1]]`, and may be empty.
    """
    running = concatenate_records([accumulate_context(context, offsets), _UNKNOWN_ROW])
    return running.take(np.where(offsets[1:] > offsets[:-1], offsets[1:] - 1, -1))


def list_known_columns(context: ContextArray) -> set[str]:
    """Return the names of the columns that are known in some row of `context`."""
    rows = np.ascontiguousarray(context).view(np.uint8).reshape(len(context), CONTEXT.itemsize)
    is_known = np.logical_or.reduceat((rows != _UNKNOWN_BYTES).any(axis=0), _COLUMN_OFFSETS)
    return set(compress(CONTEXT.names or (), is_known.tolist()))


def context_from_dicts(rows: Sequence[Mapping[str, Any]], mjd: ArrayLike = 0.0) -> ContextArray:
    """Return one validated row for each mapping from field name to value; None is unknown.

    Raises:
        InputError: A name is not a context field, or a number is not numeric.
    """
    names = set[str]().union(*rows)
    if unknown_names := sorted(names - CONTEXT_FIELDS.keys()):
        raise InputError(f"context has no field {unknown_names[0]!r}")
    columns: dict[str, Any] = {name: [row.get(name) for row in rows] for name in names}
    return build_context(columns, len(rows), mjd)


def context_to_dicts(
    context: ContextArray, names: Sequence[str] = tuple(CONTEXT_FIELDS)
) -> list[ContextValues]:
    """Return the known values among the fields `names` of each row, as Python floats and str."""
    rows: list[ContextValues] = [{} for _ in range(len(context))]
    for name in filter(list_known_columns(context).__contains__, names):
        column = context[name]
        is_text = CONTEXT_FIELDS[name].is_text
        indices = np.flatnonzero(column != b"" if is_text else column == column)
        values = np.strings.decode(column[indices], "utf-8") if is_text else column[indices]
        for index, value in zip(indices.tolist(), values.tolist(), strict=True):
            rows[index][name] = value
    return rows


def _validate_group(
    fields: Sequence[ContextField], columns: Mapping[str, ArrayLike]
) -> tuple[dict[str, NDArray[Any]], NDArray[np.bool_] | None]:
    """Return a group's validated columns, and the rows in which it is known (None for no row)."""
    if fields[0].name not in columns:
        return {}, None
    required = [fields[0], *(field for field in fields if field.required)]
    if any(field.name not in columns for field in required):
        return {}, None
    values = {f.name: _validate_column(f, columns[f.name]) for f in fields if f.name in columns}
    known = np.logical_and.reduce(
        [values[f.name] != b"" if f.is_text else ~np.isnan(values[f.name]) for f in required]
    )
    return values, known if known.any() else None


def _validate_column(field: ContextField, values: Any) -> NDArray[Any]:
    if field.is_text:
        return np.array(list(map(_encode_text, values)), TEXT_TYPE)
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"context field {field.name} must be numeric: {error}") from error
    if field.unit == "MJD":
        numbers = convert_days_to_mjd(numbers)
    low, high = field.valid_range
    # Adding 0 turns -0.0 into 0.0, so that equal values have equal bytes.
    return np.where((numbers >= low) & (numbers <= high), numbers + 0.0, np.nan).astype(field.dtype)


@lru_cache(maxsize=4096)
def _encode_text(value: object) -> bytes:
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    if _PLACEHOLDER_PATTERN.fullmatch(text):
        return b""
    return text.encode(errors="replace")[:_TEXT_BYTES].decode(errors="ignore").encode()


def _locate_group_bytes() -> NDArray[np.int64]:
    """Return for each group the byte range of its fields, then the byte range of its key."""

    def get_range(name: str) -> tuple[int, int]:
        assert CONTEXT.fields
        dtype, offset = CONTEXT.fields[name][:2]
        return offset, offset + dtype.itemsize

    return np.array(
        [
            (
                get_range(g.fields[0].name)[0],
                get_range(g.fields[-1].name)[1],
                *get_range(g.key_name),
            )
            for g in CONTEXT_GROUPS
        ]
    )


_GROUP_BYTES = _locate_group_bytes()


@jit
def _accumulate_groups(
    rows: NDArray[np.uint8],
    priorities: NDArray[np.float64],
    offsets: NDArray[np.int64],
    group_bytes: NDArray[np.int64],
) -> None:
    """Overwrite each group with that of the row before, where that has the higher priority."""
    for segment in range(len(offsets) - 1):
        for row in range(offsets[segment] + 1, offsets[segment + 1]):
            for group in range(len(group_bytes)):
                start, stop, key_start, key_stop = group_bytes[group]
                previous, current = priorities[group, row - 1], priorities[group, row]
                if np.isnan(previous) or current > previous:
                    continue
                if current == previous:
                    index = start
                    while index < stop - 1 and rows[row, index] == rows[row - 1, index]:
                        index += 1
                    if rows[row, index] >= rows[row - 1, index]:
                        continue
                priorities[group, row] = previous
                for index in range(start, stop):
                    rows[row, index] = rows[row - 1, index]
                for index in range(key_start, key_stop):
                    rows[row, index] = rows[row - 1, index]
