"""A whole topic reduced to its current records, in memory that does not depend on its length."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstlight_broker.observing.record_spool import RecordSpool, SpoolFile
from firstlight_broker.observing.records import (
    NEWEST_OBJECT_COUNT,
    ORDERING_COLUMNS,
    decode_records,
    find_latest_mjd,
    mark_latest_records,
    select_latest_records,
)

_DECODE_BATCH_SIZE = 15_000
_MIN_REDUCE_ROW_COUNT = 30_000
_SELECTED_CODE = -1  # In place of a reason's code.
_SHARD_COUNT = 32  # Only one shard at a time is in memory.
_SUMMARY_DTYPE = np.dtype(
    [
        *(("object_key", np.int64), ("last_mjd", np.float64), ("n_observations", np.int32)),
        *(("revision_high", np.uint64), ("revision_low", np.uint64), ("reason_code", np.int16)),
    ]
)


class CurrentRecords(NamedTuple):
    """The result of `read_current_records`.

    Attributes:
        records: The current records that were selected, without their `value`.
        spool: Holds those values.
        unselected_counts: The number of other objects by decline reason; "" if classified.
        latest_mjd: The stream's latest time, whatever `before_mjd` was.
        unreadable_count: The number of messages that are not classifications.
    """

    records: pd.DataFrame
    spool: RecordSpool
    unselected_counts: Counter[str]
    latest_mjd: float | None
    unreadable_count: int


class _LatestRows:
    """Accumulates rows, and drops the superseded ones whenever it has grown by a third."""

    def __init__(self, empty: pd.DataFrame) -> None:
        self._parts, self._added_count = [empty], 0

    def add_rows(self, rows: pd.DataFrame) -> None:
        self._parts.append(rows.reset_index(drop=True))
        self._added_count += len(rows)
        if self._added_count > max(len(self._parts[0]) // 3, _MIN_REDUCE_ROW_COUNT):
            self.reduce_rows()

    def reduce_rows(self) -> pd.DataFrame:
        self._parts, self._added_count = [select_latest_records(*self._parts)], 0
        return self._parts[0]


class _SummaryShard:
    """Rows of `_SUMMARY_DTYPE` in a file, which drops the superseded ones when it has doubled."""

    def __init__(self) -> None:
        self._file, self._remaining_count = SpoolFile(), _MIN_REDUCE_ROW_COUNT

    def add_rows(self, rows: NDArray[np.void]) -> None:
        self._file.append_bytes(rows.tobytes())
        self._remaining_count -= len(rows)
        if self._remaining_count < 0:
            latest = self.read_latest_rows()
            self._file, self._remaining_count = SpoolFile(), max(len(latest), _MIN_REDUCE_ROW_COUNT)
            self._file.append_bytes(latest.tobytes())

    def read_latest_rows(self) -> NDArray[np.void]:
        rows = np.frombuffer(self._file.read_bytes(), _SUMMARY_DTYPE)
        return rows.compress(mark_latest_records(pd.DataFrame(rows)))


def read_current_records(
    batches: Iterable[list[bytes]],
    is_selected: Callable[[pd.DataFrame], pd.Series[bool]],
    before_mjd: float = np.inf,
    unused_columns: Sequence[str] = (),
) -> CurrentRecords:
    """Return those of the objects' current records for which `is_selected` holds.

    Of any other object only the ordering key is kept, in 38 bytes of a temporary file.

    Args:
        batches: Encoded records, in the order of the topic.
        is_selected: Takes the result of `decode_records`.
        before_mjd: Records whose `last_mjd` is not below this are ignored.
        unused_columns: Dropped from the result, to save memory.
    """
    empty, reason_codes = decode_records([])[0], {"": 0}
    spool, dropped_columns = RecordSpool(), list(unused_columns)
    selected = _LatestRows(spool.store_values(empty.drop(columns=dropped_columns)))
    shards = [_SummaryShard() for _ in range(_SHARD_COUNT)]
    newest, unreadable_count = np.empty(0, _SUMMARY_DTYPE), 0
    for records, skipped_count in decode_batches(batches):
        unreadable_count += skipped_count
        is_in_time, is_kept = records["last_mjd"] < before_mjd, is_selected(records)
        kept = records.drop(columns=dropped_columns)[is_in_time & is_kept]
        selected.add_rows(spool.store_values(kept))
        summary = _summarize_records(records, reason_codes)
        newest = _select_newest_objects(newest, summary)
        summary["reason_code"][is_kept] = _SELECTED_CODE
        shard_indices = np.where(is_in_time, summary["object_key"] % _SHARD_COUNT, -1)
        for index, shard in enumerate(shards):
            shard.add_rows(summary.compress(shard_indices == index))

    # A selected record is current unless its object's latest one is unselected.
    counts, current_keys = np.zeros(len(reason_codes), np.int64), []
    while shards:
        summary = shards.pop().read_latest_rows()
        codes = summary["reason_code"]
        current_keys.append(summary["object_key"][codes == _SELECTED_CODE])
        counts += np.bincount(codes[codes != _SELECTED_CODE], minlength=len(counts))
    records, keys = selected.reduce_rows(), np.concatenate(current_keys)
    return CurrentRecords(
        records if len(keys) == len(records) else records[records["object_key"].isin(keys)],
        spool,
        +Counter(dict(zip(reason_codes, counts.tolist(), strict=True))),
        find_latest_mjd(pd.Series(newest["last_mjd"])),
        unreadable_count,
    )


def decode_batches(batches: Iterable[list[bytes]]) -> Iterator[tuple[pd.DataFrame, int]]:
    """Yield results of `decode_records`, which runs in a thread while the next batch is fetched."""
    values = batched(chain.from_iterable(batches), _DECODE_BATCH_SIZE, strict=False)
    with ThreadPoolExecutor(1) as executor:
        yield from executor.map(decode_records, values, buffersize=1)


def _select_newest_objects(*summaries: NDArray[np.void]) -> NDArray[np.void]:
    """Return the latest row of each of the `NEWEST_OBJECT_COUNT` latest objects."""
    rows = np.concatenate(summaries)
    order = np.argsort(-rows["last_mjd"])
    is_repeat = pd.Series(rows["object_key"][order]).duplicated().to_numpy()
    return rows[order[~is_repeat][:NEWEST_OBJECT_COUNT]]


def _summarize_records(records: pd.DataFrame, reason_codes: dict[str, int]) -> NDArray[np.void]:
    """Return `records` as `_SUMMARY_DTYPE`. New reasons join `reason_codes`."""
    indices, reasons = pd.factorize(records["reason"])  # Null has the index -1.
    codes = np.array([reason_codes.setdefault(r, len(reason_codes)) for r in [*reasons, ""]])
    summary = np.empty(len(records), _SUMMARY_DTYPE)
    summary["reason_code"] = codes[indices]
    for name in ("object_key", *ORDERING_COLUMNS):
        summary[name] = records[name]
    return summary
