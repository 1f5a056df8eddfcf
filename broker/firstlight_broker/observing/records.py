"""Classification records as DataFrames."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstlight.data.prediction import PUBLISHED_CONTEXT_NAMES
from firstlight.data.taxonomy import TAXONOMY, TOP_LEVEL_CLASSES
from firstlight_broker.candidates.policy import MAP_FIELD_PREFIX
from firstlight_broker.candidates.target_index import MIN_TRANSIENT_PROBABILITY, TRANSIENT_FIELDS
from firstlight_broker.observing.nights import convert_unix_time_to_mjd
from firstlight_schemas.classification import decode_columns

# The output name and the record field of each class's probability.
PROBABILITY_FIELDS = {
    f"p_{name}": f"p_{name}" if name in TOP_LEVEL_CLASSES else MAP_FIELD_PREFIX + name
    for name in TAXONOMY
}
SUBCLASS_FIELDS = [
    name for name in PROBABILITY_FIELDS.values() if name.startswith(MAP_FIELD_PREFIX)
]
OPTIONAL_COLUMNS = [*SUBCLASS_FIELDS, "model_id"]  # `add_detail_columns` restores these if dropped.
ORDERING_COLUMNS = ["last_mjd", "n_observations", "revision_high", "revision_low"]

_RANKING_FIELDS = (
    *("survey", "object_id", "reason", "model_id", "last_mjd", "n_observations"),
    *("context_revision", "n_detections", "last_detection_mjd", "latest_mag", "ra", "dec"),
    *("days_to_peak", "days_since_first_detection", "context.tns_name", "context.tns_type"),
    *PROBABILITY_FIELDS.values(),
)
_DETAIL_FIELDS = (
    *("status", "latest_band", "p_ia_err", "days_to_peak_err", "source_age_days"),
    *("redshift", "redshift_estimate", "redshift_estimate_err"),
    *(f"context.{n}" for n in PUBLISHED_CONTEXT_NAMES if f"context.{n}" not in _RANKING_FIELDS),
)
_REVISION_DIGITS = 32
# Objects dated this far after all others, and this rare among the newest, have a wrong date.
_OUTLIER_GAP_DAYS = 100.0
_MAX_OUTLIER_FRACTION = 0.05
NEWEST_OBJECT_COUNT = 1000
_ROW_BATCH_SIZE = 5000


def decode_records(values: Sequence[bytes]) -> tuple[pd.DataFrame, int]:
    """Decode the fields that the cuts and the ranking need.

    Returns:
        The records that have an observation, and the number of unreadable `values`. The column
        `value` keeps each encoded record, `object_key` is a 64-bit hash of its survey and id, and
        `is_transient` says whether it belongs in the target index.
    """
    fields = (*_RANKING_FIELDS, "message_index")
    columns = decode_columns(values, fields=fields, skip_damaged=True)
    indices = columns.pop("message_index")
    identities = zip(columns["survey"].tolist(), columns["object_id"].tolist(), strict=True)
    columns["object_key"] = np.fromiter(map(hash, identities), np.int64, len(indices))
    revisions = _parse_revisions(columns.pop("context_revision"))
    columns["revision_high"], columns["revision_low"] = revisions
    columns["is_transient"] = (
        np.nansum([columns[name] for name in TRANSIENT_FIELDS], axis=0) >= MIN_TRANSIENT_PROBABILITY
    )
    records = _build_frame(columns)
    records["value"] = np.fromiter(values, object, len(values))[indices]
    is_dated = np.isfinite(columns["last_mjd"])
    return records if is_dated.all() else records[is_dated], len(values) - len(records)


def add_detail_columns(records: pd.DataFrame) -> pd.DataFrame:
    """Return `records` with every field that it lacks, the context among them."""
    fields = [*_DETAIL_FIELDS, *(name for name in OPTIONAL_COLUMNS if name not in records)]
    details = _build_frame(decode_columns(records["value"].tolist(), fields=fields))
    return pd.concat([records, details.set_axis(records.index)], axis=1)


def select_latest_records(*parts: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `parts` that `mark_latest_records` marks."""
    records = pd.concat(parts, ignore_index=True)
    is_latest = mark_latest_records(records)
    return records if is_latest.all() else records[is_latest].reset_index(drop=True)


def mark_latest_records(records: pd.DataFrame) -> NDArray[np.bool_]:
    """Return which record has the largest ordering key of its object. The index must be 0, 1, ...

    Of equal ones, as when a new model has seen the same points, the last is taken.
    """
    is_latest = ~records["object_key"].duplicated(keep=False).to_numpy()
    if not is_latest.all():
        repeated = records.loc[~is_latest, ["object_key", *ORDERING_COLUMNS]]
        order = np.lexsort([repeated[name] for name in reversed(ORDERING_COLUMNS)])
        is_latest[repeated["object_key"].take(order).drop_duplicates(keep="last").index] = True
    return is_latest


def split_rows(
    records: pd.DataFrame, indices: NDArray[np.int64] | None = None
) -> Iterator[pd.DataFrame]:
    """Yield the rows at `indices`, or all, in one or more batches of bounded size."""
    indices = np.arange(len(records)) if indices is None else indices
    for start in range(0, max(len(indices), 1), _ROW_BATCH_SIZE):
        yield records.take(indices[start : start + _ROW_BATCH_SIZE])


def find_latest_mjd(last_mjd: pd.Series[float]) -> float | None:
    """Return the stream's latest time, given each object's `last_mjd`.

    A few objects dated long after all others are ignored, unless they are from the last weeks.
    """
    newest = last_mjd.nlargest(NEWEST_OBJECT_COUNT).to_numpy()
    if not len(newest):
        return None
    max_outlier_count = max(int(_MAX_OUTLIER_FRACTION * len(newest)), 1)
    now_mjd = convert_unix_time_to_mjd(time.time())
    gaps = np.flatnonzero(-np.diff(newest[: max_outlier_count + 1]) > _OUTLIER_GAP_DAYS)
    outliers = newest[: gaps[-1] + 1 if len(gaps) else 0]
    recent = outliers[(outliers > now_mjd - 30) & (outliers < now_mjd + 1)]
    return float(recent[0] if len(recent) else newest[len(outliers)])


def _build_frame(columns: dict[str, NDArray[np.generic]]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name.removeprefix("context."): pd.array(column, "str")
            if column.dtype == object
            else column
            for name, column in columns.items()
        },
        copy=False,
    )


def _parse_revisions(revisions: NDArray[np.object_]) -> NDArray[np.uint64]:
    """Convert hexadecimal context revisions to two rows of integers that sort as they do."""
    characters = revisions.astype(f"U{_REVISION_DIGITS}").view(np.uint32).astype(np.uint8)
    digits = (characters & 15) + 9 * (characters >> 6)
    words = (digits[::2] << 4 | digits[1::2]).view(">u8")
    return np.asarray(words, np.uint64).reshape(-1, 2).T
