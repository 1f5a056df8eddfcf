"""The worker's results, read from its target index where possible and otherwise from its topic."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

import numpy as np
import pandas as pd

from firstlight.errors import FirstlightError, InputError
from firstlight_broker.candidates.policy import ANY_SUPERNOVA
from firstlight_broker.candidates.target_index import (
    MIN_TRANSIENT_PROBABILITY,
    RETENTION_DAYS,
    TRANSIENT_CLASSES,
    IndexChange,
    TargetIndex,
    encode_entry,
)
from firstlight_broker.kafka.clients import KafkaClientOptions
from firstlight_broker.kafka.topic_reader import has_messages_before, read_topic
from firstlight_broker.observing.nights import Night, convert_unix_time_to_mjd
from firstlight_broker.observing.ranking import TargetCriteria
from firstlight_broker.observing.record_reader import CurrentRecords, read_current_records
from firstlight_broker.observing.records import OPTIONAL_COLUMNS, decode_records, split_rows
from firstlight_broker.settings import RedisSettings
from firstlight_broker.storage.light_curve_store import LightCurveStore

_TAIL_MESSAGE_COUNT = 200  # For each partition: enough to find the stream's latest night.
_SMALL_BUFFER_OPTIONS = {"queued.min.messages": 10_000, "fetch.max.bytes": 2 * 2**20}
_CLOCK_SKEW_S = 60.0


class IndexUnusableError(FirstlightError):
    """The target index cannot give the list that the topic would."""


@dataclass(frozen=True)
class RecordSource:
    """The worker's output topic, and its Redis if `redis` has a URL.

    With `use_index` false, only light curves are read from that Redis.
    """

    brokers: str
    topic: str
    options: KafkaClientOptions = field(default_factory=dict, repr=False)
    redis: RedisSettings | None = None
    use_index: bool = True

    @property
    def has_index(self) -> bool:
        return bool(self.use_index and self.redis and self.redis.redis)

    def connect_store(self) -> LightCurveStore:
        """Connect to the worker's Redis."""
        return connect_store(self.redis)

    def read_topic(self, criteria: TargetCriteria, night: Night | None) -> CurrentRecords:
        """Return the relevant records as of `night`, or the current ones if it is None."""
        end_mjd = night.end_mjd if night else np.inf
        return read_current_records(
            self._read_values(), criteria.mark_relevant, end_mjd, criteria.list_unused_columns()
        )

    def read_index(self, criteria: TargetCriteria, night: Night | None) -> CurrentRecords:
        """Return the same targets as `read_topic`, without the counts of other objects.

        Raises:
            FirstlightError: If Redis cannot be read, or the index does not cover the request.
        """
        if reason := explain_index_limit(criteria):
            raise IndexUnusableError(reason)
        batches = self.read_index_values()
        if night is None or night.end_mjd < convert_unix_time_to_mjd(time.time()):
            # The stream's latest night may have had no transient.
            batches = chain(batches, self._read_values(tail_count=_TAIL_MESSAGE_COUNT))
        current = read_current_records(
            batches, criteria.mark_relevant, unused_columns=criteria.list_unused_columns()
        )
        if night and current.latest_mjd and current.latest_mjd >= night.end_mjd:
            raise IndexUnusableError("it holds only current records, and that night is past")
        return current._replace(unselected_counts=Counter())

    def read_index_values(self) -> Iterator[list[bytes]]:
        """Yield the encoded records of the index, or raise if it misses a part of the topic."""
        store = self.connect_store()
        with closing(store.client):
            index = TargetIndex(store, self.topic)
            start_time = index.read_start_time()
            if start_time is None or (
                start_time
                and has_messages_before(self.brokers, self.topic, self.options, start_time)
            ):
                raise IndexUnusableError("it is missing or incomplete; run `firstlight reindex`")
            yield from index.read_records()
            if index.read_start_time() != start_time:
                raise IndexUnusableError("it was cleared while being read")

    def rebuild_index(self) -> int:
        """Rebuild the index from the topic, and return its size. Workers may keep running."""
        store = self.connect_store()
        with closing(store.client):
            index = TargetIndex(store, self.topic)
            batches = self._read_values()
            first_batch = next(batches)  # A wrong address or topic must leave the index as it is.
            index.clear()
            start_time = index.read_start_time()
            current = read_current_records(
                chain([first_batch], batches),
                itemgetter("is_transient"),
                unused_columns=OPTIONAL_COLUMNS,
            )
            if current.unreadable_count and current.latest_mjd is None:
                raise InputError(f"{self.topic} holds no firstlight classifications")
            now_mjd = convert_unix_time_to_mjd(time.time())
            cutoff_mjd = min(current.latest_mjd or now_mjd, now_mjd) - RETENTION_DAYS
            records = current.records[current.records["last_mjd"] >= cutoff_mjd]
            for batch in split_rows(records):
                _write_entries(index, current.spool.load_values(batch), is_removal=False)
            # An object that a worker declined meanwhile had no entry to remove.
            indexed_keys = pd.Index(records["object_key"])
            start_time_ms = int(((start_time or 0) - _CLOCK_SKEW_S) * 1000)
            for values in self._read_values(start_time_ms=start_time_ms):
                recent, _ = decode_records(values)
                recent = recent[~recent["is_transient"]]
                is_indexed = indexed_keys.get_indexer(pd.Index(recent["object_key"])) >= 0
                _write_entries(index, recent[is_indexed], is_removal=True)
            if not index.mark_complete(start_time):
                raise FirstlightError("the index was cleared during the rebuild: run it again")
        return len(records)

    def _read_values(self, **start: int) -> Iterator[list[bytes]]:
        """Read the topic to its end. `start` is `tail_count` or `start_time_ms`, if given."""
        options = {**_SMALL_BUFFER_OPTIONS, **self.options}
        return read_topic(self.brokers, self.topic, options, follow=False, **start)


def connect_store(settings: RedisSettings | None) -> LightCurveStore:
    """Connect to the Redis of `settings`, or raise `InputError` if they name none."""
    if not (settings and settings.redis):
        raise InputError("this needs the worker's Redis: start with --redis URL")
    url, password = settings.redis.get_secret_value(), settings.read_password("redis")
    return LightCurveStore.connect(url, password, settings.redis_prefix)


def explain_index_limit(criteria: TargetCriteria) -> str | None:
    """Return why the index may lack some of the objects that meet `criteria`, if it may."""
    if criteria.class_name not in (ANY_SUPERNOVA, *TRANSIENT_CLASSES):
        return f"it does not cover the class {criteria.class_name}"
    if criteria.min_probability < MIN_TRANSIENT_PROBABILITY:
        return f"it covers only probabilities of {MIN_TRANSIENT_PROBABILITY:g} or more"
    if criteria.days > RETENTION_DAYS - 1:
        return f"it covers only {RETENTION_DAYS - 1:g} days"
    return None


def _write_entries(index: TargetIndex, records: pd.DataFrame, is_removal: bool) -> None:
    names = ["survey", "object_id", "last_mjd", "n_observations", "value"]
    ordered = records[names].sort_values(["last_mjd", "n_observations"], kind="stable")
    index.apply_changes(
        {
            index.store.build_key(survey, object_id): IndexChange(
                encode_entry((last_mjd, count), value), is_removal
            )
            for survey, object_id, last_mjd, count, value in ordered.to_numpy().tolist()
        }
    )
