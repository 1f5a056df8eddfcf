"""The target index: the current record of each recent, probable transient, in one Redis hash.

It lets `targets` and the dashboard skip the 98% of a topic that are stars and one-off detections.

No lock or script is needed. A write reads the entry that it replaces, in one transaction, and puts
that back if it was newer. A worker that adds an object then reads its points again, since another
worker with a newer record found no entry to remove.
"""

import math
import struct
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from firstlight.data.taxonomy import OTHER, TAXONOMY
from firstlight.data.units import UNIX_EPOCH_MJD
from firstlight.errors import InputError
from firstlight.inference.model_router import ModelRouter
from firstlight_broker.candidates.policy import list_probability_fields
from firstlight_broker.candidates.record_batch import RecordBatch, reclassify_outdated
from firstlight_broker.storage.light_curve_store import LightCurveStore
from firstlight_broker.storage.redis_client import WrongTypeError
from firstlight_broker.storage.redis_pipeline import RedisCommand
from firstlight_schemas import classification
from firstlight_schemas.output import encode_avro_records

TRANSIENT_CLASSES = [n for n, row in TAXONOMY.items() if n != OTHER and not row.is_variable]
TRANSIENT_FIELDS = [field for name in TRANSIENT_CLASSES for field in list_probability_fields(name)]
MIN_TRANSIENT_PROBABILITY = 0.2
RETENTION_DAYS = 14.0

_ORDERING_KEY = struct.Struct("<dq")  # Precedes the record in each entry.
_START_TIME_FIELD = b"start_time"  # No object's key equals it: those contain colons.
_TTL_S = b"%d" % (60 * 86400)
_READ_BATCH_SIZE = b"5000"
_PRUNE_BATCH_SIZE = b"1000"
_PRUNE_INTERVAL_S = 10.0


class IndexChange(NamedTuple):
    """A record that replaces an object's entry, or removes it, unless that entry is newer."""

    entry: bytes
    is_removal: bool


def encode_entry(ordering_key: tuple[float, int], record: bytes) -> bytes:
    return _ORDERING_KEY.pack(*ordering_key) + record


class TargetIndex:
    """The index of the output topic `topic`, in the Redis of `store`.

    Every method raises `ServiceUnavailableError` while Redis is down, and is safe to repeat.
    """

    def __init__(self, store: LightCurveStore, topic: str) -> None:
        self.store = store
        self._key = f"{store.prefix}:{{targets:{topic}}}".encode()
        self._was_interrupted = False
        self._prune_cursor, self._next_prune_time = b"0", 0.0

    def create(self) -> None:
        """Create the index if it is missing. A worker calls this before it publishes anything."""
        self._execute_write([])

    def update(self, records: RecordBatch, models: ModelRouter) -> None:
        """Add the probable transients among `records`, and remove the other objects.

        Args:
            records: What the worker has just published.
            models: Classify an object again if another worker has added points to it.
        """
        # An interrupted call may have replaced newer entries without putting them back.
        verify_all, self._was_interrupted = self._was_interrupted, True
        unchecked: RecordBatch | None = records
        while unchecked:
            changes, rows = self._build_changes(unchecked)
            added = self.apply_changes(changes)
            unverified = [rows[key] for key in (rows if verify_all else added)]
            if not unverified:
                break
            unchecked = reclassify_outdated(unchecked.take(unverified), self.store, models)
        self._was_interrupted = False
        if records and time.monotonic() >= self._next_prune_time:
            self._next_prune_time = time.monotonic() + _PRUNE_INTERVAL_S
            self._prune_entries(min(records.get_ordering_keys())[0])

    def apply_changes(self, changes: Mapping[bytes, IndexChange]) -> set[bytes]:
        """Apply `changes`, which are by object key, and return the keys that had no entry."""
        added = set()
        while changes:
            removals = [key for key, change in changes.items() if change.is_removal]
            pairs = [x for key, c in changes.items() if not c.is_removal for x in (key, c.entry)]
            commands: list[RedisCommand] = [(b"HMGET", self._key, *changes)]
            commands += [(b"HDEL", self._key, *removals)] if removals else []
            commands += [(b"HSET", self._key, *pairs)] if pairs else []
            replaced, reversals = self._execute_write(commands)[0], {}
            for (key, change), previous in zip(changes.items(), replaced, strict=True):
                if previous is None:
                    if not change.is_removal:
                        added.add(key)
                elif _is_newer(previous, change.entry):
                    reversals[key] = IndexChange(previous, is_removal=False)
            changes = reversals
        return added

    def read_start_time(self) -> float | None:
        """Return the Unix time from which the index has every record; None if it is missing."""
        value = self._execute([(b"HGET", self._key, _START_TIME_FIELD)])
        return int(value) / 1000 if value and value.isdigit() else None

    def read_records(self) -> Iterator[list[bytes]]:
        """Yield the encoded records in batches. An object may appear more than once."""
        with ThreadPoolExecutor(1) as executor:  # Redis scans on while the caller decodes.
            future = executor.submit(self._scan_entries, b"0", _READ_BATCH_SIZE)
            while True:
                cursor, entries = future.result()
                if cursor != b"0":
                    future = executor.submit(self._scan_entries, cursor, _READ_BATCH_SIZE)
                yield [entry[_ORDERING_KEY.size :] for entry in entries.values()]
                if cursor == b"0":
                    return

    def clear(self) -> None:
        """Delete every entry, and mark the index as having the records from now on."""
        self._execute([(b"UNLINK", self._key)])
        self.create()

    def mark_complete(self, start_time: float | None) -> bool:
        """Mark the index as having the whole topic, unless it was lost since `start_time`."""
        if is_intact := self.read_start_time() == start_time:
            self._execute_write([(b"HSET", self._key, _START_TIME_FIELD, b"0")])
        return is_intact

    def _build_changes(
        self, records: RecordBatch
    ) -> tuple[dict[bytes, IndexChange], dict[bytes, int]]:
        """Return the changes that `records` call for, and each one's row, by object key."""
        keys = list(map(self.store.build_key, records.surveys, records.object_ids, strict=True))
        ordering_keys = records.get_ordering_keys()
        order = sorted(range(len(keys)), key=ordering_keys.__getitem__)
        rows = {keys[row]: row for row in order}
        is_other = (
            records.sum_probabilities(TRANSIENT_FIELDS) < MIN_TRANSIENT_PROBABILITY
        ).tolist()
        if others := [key for key, row in rows.items() if is_other[row]]:
            entries = self._execute([(b"HMGET", self._key, *others)])
            for key, entry in zip(others, entries, strict=True):
                if entry is None:
                    del rows[key]
        if not rows:
            return {}, rows
        changed = records.take(list(rows.values()))
        values = encode_avro_records(
            changed.object_ids, changed.alert_ids, changed.surveys, changed.predictions
        )
        return {
            key: IndexChange(encode_entry(ordering_keys[row], value), is_other[row])
            for (key, row), value in zip(rows.items(), values, strict=True)
        }, rows

    def _prune_entries(self, stream_mjd: float) -> None:
        """Remove the old entries from the next part of the hash."""
        # The clock keeps an alert dated in the future from emptying the index.
        cutoff_mjd = min(stream_mjd, UNIX_EPOCH_MJD + time.time() / 86400) - RETENTION_DAYS
        self._prune_cursor, entries = self._scan_entries(self._prune_cursor, _PRUNE_BATCH_SIZE)
        self.apply_changes(
            {
                key: IndexChange(entry, is_removal=True)
                for key, entry in entries.items()
                if _read_ordering_key(entry)[0] < cutoff_mjd
            }
        )

    def _scan_entries(self, cursor: bytes, count: bytes) -> tuple[bytes, dict[bytes, bytes]]:
        cursor, items = self._execute([(b"HSCAN", self._key, cursor, b"COUNT", count)])
        entries = dict(zip(items[::2], items[1::2], strict=True))
        entries.pop(_START_TIME_FIELD, None)
        return cursor, entries

    def _execute_write(self, commands: list[RedisCommand]) -> Any:
        """Run `commands` in one transaction. One that recreates a lost hash records the time."""
        start = (b"HSETNX", self._key, _START_TIME_FIELD, b"%d" % (time.time() * 1000))
        expire = (b"EXPIRE", self._key, _TTL_S)
        return self._execute([(b"MULTI",), *commands, start, expire, (b"EXEC",)])

    def _execute(self, commands: list[RedisCommand]) -> Any:
        try:
            return self.store.client.execute([(self._key, commands)])[0]
        except WrongTypeError:
            self.store.quarantine.move_key(
                self._key,
                "not a target index",
                lambda redis: redis.type(self._key) not in (b"hash", b"none"),
            )
            return self.store.client.execute([(self._key, commands)])[0]


def _read_ordering_key(entry: bytes) -> tuple[Any, ...]:
    return _ORDERING_KEY.unpack_from(entry) if len(entry) > _ORDERING_KEY.size else (-math.inf, 0)


def _is_newer(entry: bytes, other: bytes) -> bool:
    """Return whether the record in `entry` supersedes that in `other`. A damaged one never does."""
    if entry == other or _read_ordering_key(entry) < _read_ordering_key(other):
        return False
    try:
        first, second = (classification.decode(e[_ORDERING_KEY.size :]) for e in (entry, other))
    except InputError:
        return False
    first_key, second_key = (
        (record["last_mjd"] or -math.inf, record["n_observations"], record["context_revision"])
        for record in (first, second)
    )
    return first_key > second_key
