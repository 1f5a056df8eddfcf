"""The target list in each output format."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TextIO
from urllib.parse import quote

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from firstlight.data.prediction import PUBLISHED_CONTEXT_NAMES
from firstlight.data.taxonomy import TOP_LEVEL_CLASSES
from firstlight_broker.files.tables import write_csv
from firstlight_broker.observing.links import format_sexagesimal
from firstlight_broker.observing.nights import convert_mjd_to_datetime
from firstlight_broker.observing.records import PROBABILITY_FIELDS, split_rows

type TargetBatches = Iterable[pd.DataFrame]  # At least one. A plan always fits in one.

_TOP_LEVEL_FIELDS = [f"p_{name}" for name in TOP_LEVEL_CLASSES]
# A list has the columns of a site or of a plan only if it has one. New columns go at the end.
FIELDS = (
    *("object_id", "survey", "priority", "ra", "dec", "latest_mag", "latest_band", "age_days"),
    *("days_to_peak", "days_to_peak_err", *_TOP_LEVEL_FIELDS, "p_ia_err"),
    *("airmass", "best_mjd", "moon_distance_deg"),
    *("redshift", "n_detections", "last_detection_mjd", "last_mjd", "n_observations", "model_id"),
    *("window_start_mjd", "window_end_mjd", "slot_start_mjd", "slot_end_mjd", "slot_airmass"),
    *("other_ids", "source_age_days", "redshift_estimate", "redshift_estimate_err"),
    *(name for name in PROBABILITY_FIELDS if name not in _TOP_LEVEL_FIELDS),
    *PUBLISHED_CONTEXT_NAMES,
)
_TOM_EXTRA_FIELDS = ("survey", "priority", "latest_mag", "latest_band", "age_days", "p_ia")
_STARLIST_NAME_WIDTH = 15
_MIN_SHOWN_SUBCLASS_PROBABILITY = 0.05


def convert_to_dicts(targets: pd.DataFrame, fields: Sequence[str] = FIELDS) -> list[dict[str, Any]]:
    """Return those of `fields` that `targets` has, as Python values with None for unknown."""
    columns = _convert_to_lists(targets, fields)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_targets_json(stream: TextIO, batches: TargetBatches) -> None:
    stream.write("[")
    for index, batch in enumerate(batches):
        text = msgspec.json.encode(convert_to_dicts(batch)).decode()[1:-1]
        stream.write(f",{text}" if index else text)
    stream.write("]\n")


def write_targets_csv(
    stream: TextIO, batches: TargetBatches, fields: Sequence[str] = FIELDS
) -> None:
    tables = (_convert_to_lists(_join_other_ids(batch), fields) for batch in batches)
    first = next(tables)
    rows = (zip(*columns.values(), strict=True) for columns in chain([first], tables))
    write_csv(stream, list(first), chain.from_iterable(rows))


def write_starlist(stream: TextIO, batches: TargetBatches) -> None:
    """Write a name, a position and an epoch on each line. A name is always one word."""
    for batch in batches:
        for row in convert_to_dicts(_sort_by_slot(batch), ("object_id", "ra", "dec")):
            name = quote(row["object_id"], safe="+:").ljust(_STARLIST_NAME_WIDTH)
            stream.write(f"{name} {format_sexagesimal(row['ra'], row['dec'])} 2000.0\n")


def write_tom_csv(stream: TextIO, batches: TargetBatches) -> None:
    """Write TOM Toolkit's import file, where `name2` and later columns are aliases."""
    names = ["object_id", "ra", "dec", "other_ids", *_TOM_EXTRA_FIELDS]
    targets = pd.concat(batch[names] for batch in batches)
    other_ids = targets["other_ids"]
    alias_count = max(map(len, other_ids), default=0)
    aliases = {f"name{n + 2}": other_ids.str[n] for n in range(alias_count)}
    table = targets.assign(
        name=targets["object_id"], type="SIDEREAL", ra=targets["ra"] % 360, epoch=2000.0, **aliases
    )
    fields = ["name", "type", "ra", "dec", "epoch", *aliases, *_TOM_EXTRA_FIELDS]
    write_targets_csv(stream, split_rows(table), fields)


def write_targets_table(stream: TextIO, batches: TargetBatches) -> None:
    """Write aligned columns. None is truncated, since a shortened id names another object."""
    table = pa.concat_tables(_format_cells(_join_other_ids(_sort_by_slot(b))) for b in batches)
    if not len(table):
        return
    columns = []
    for heading, cells in zip(table.column_names, table.columns, strict=True):
        if _is_column_shown(heading, cells):
            width = max(len(heading), pc.max(pc.utf8_length(cells)).as_py() or 0)
            is_text = _TABLE_COLUMNS[heading][1] is _escape_control_characters
            columns.append((heading, pc.utf8_rpad if is_text else pc.utf8_lpad, width))
    header = pa.record_batch({heading: [heading] for heading in table.column_names})
    for batch in (header, *table.to_batches()):
        padded = [pad(batch[heading].fill_null("-"), width) for heading, pad, width in columns]
        lines = pc.ascii_rtrim_whitespace(pc.binary_join_element_wise(*padded, "  "))
        stream.write("\n".join(lines.to_pylist()) + "\n")


WRITERS: dict[str, Callable[[TextIO, TargetBatches], None]] = {
    "table": write_targets_table,
    "csv": write_targets_csv,
    "json": write_targets_json,
    "starlist": write_starlist,
    "tom": write_tom_csv,
}
POSITION_FORMATS = ("starlist", "tom")  # These cannot hold a target without a position.


def _format_cells(targets: pd.DataFrame) -> pa.Table:
    """Return the table's text by heading, with null for an unknown or empty value."""
    columns = {}
    for heading, (names, format_cell) in _TABLE_COLUMNS.items():
        if not (values := list(_convert_to_lists(targets, names.split()).values())):
            continue
        if values[0].count(None) == len(targets):
            columns[heading] = pa.nulls(len(targets), pa.string())
        else:
            rows = zip(*values, strict=True)
            cells = [None if None in row else format_cell(*row) or None for row in rows]
            columns[heading] = pa.array(cells, pa.string())
    return pa.table(columns)


def _is_column_shown(heading: str, cells: pa.ChunkedArray) -> bool:
    if heading in PROBABILITY_FIELDS and heading not in _TOP_LEVEL_FIELDS:
        return float(pc.max(cells).as_py() or 0) >= _MIN_SHOWN_SUBCLASS_PROBABILITY
    return heading not in _OPTIONAL_HEADINGS or cells.null_count < len(cells)


def _sort_by_slot(targets: pd.DataFrame) -> pd.DataFrame:
    return targets.sort_values("slot_start_mjd") if "slot_start_mjd" in targets else targets


def _join_other_ids(targets: pd.DataFrame) -> pd.DataFrame:
    return targets.assign(other_ids=list(map(" ".join, targets["other_ids"])))


def _convert_to_lists(targets: pd.DataFrame, fields: Sequence[str]) -> dict[str, list[Any]]:
    lists = {}
    for name in fields:
        if (column := targets.get(PROBABILITY_FIELDS.get(name, name))) is not None:
            is_unknown = ~np.isfinite(column.to_numpy()) if column.dtype.kind == "f" else None
            lists[name] = pa.array(column, mask=is_unknown).to_pylist()
    return lists


def _escape_control_characters(text: str) -> str:
    """Keep text from an alert from moving the terminal's cursor or starting a line."""
    return text if text.isprintable() else ascii(text)


@lru_cache(maxsize=4096)
def format_utc_times(*mjds: float) -> str:
    """Return one time as `HH:MM`, or two as `HH:MM-HH:MM`."""
    return "-".join(f"{convert_mjd_to_datetime(mjd):%H:%M}" for mjd in mjds)


# The heading, the fields and the formatter of each column.
_TABLE_COLUMNS: dict[str, tuple[str, Callable[..., str]]] = {
    "object_id": ("object_id", _escape_control_characters),
    "survey": ("survey", _escape_control_characters),
    "ra": ("ra", "{:.5f}".format),
    "dec": ("dec", "{:+.5f}".format),
    "mag": ("latest_mag", "{:.1f}".format),
    "band": ("latest_band", _escape_control_characters),
    "age": ("age_days", "{:.1f}".format),
    "source_age": ("source_age_days", "{:.1f}".format),
    "to_peak": ("days_to_peak", "{:+.1f}".format),
    "p_ia": ("p_ia", "{:.2f}".format),
    "err": ("p_ia_err", "{:.2f}".format),
    **{name: (name, "{:.2f}".format) for name in PROBABILITY_FIELDS if name != "p_ia"},
    "priority": ("priority", "{:.2f}".format),
    "airmass": ("airmass", "{:.2f}".format),
    "at_utc": ("best_mjd", format_utc_times),
    "moon": ("moon_distance_deg", "{:.0f}".format),
    "window_utc": ("window_start_mjd window_end_mjd", format_utc_times),
    "slot_utc": ("slot_start_mjd slot_end_mjd", format_utc_times),
    "ps1_arcsec": ("ps1_distance_arcsec", "{:.1f}".format),
    "star_score": ("ps1_star_score", "{:.2f}".format),
    "simbad": ("simbad_type", _escape_control_characters),
    "tns": ("tns_name", _escape_control_characters),
    "tns_type": ("tns_type", _escape_control_characters),
    "other_ids": ("other_ids", _escape_control_characters),
}
# These appear only if some target has a value.
_OPTIONAL_HEADINGS = {
    *("source_age", "ps1_arcsec", "star_score", "simbad", "tns", "tns_type", "other_ids"),
}
