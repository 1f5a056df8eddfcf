"""Each object's current record and the stream's health, kept up to date by two threads."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from confluent_kafka import Consumer, KafkaException, TopicPartition

from firstlight.errors import FirstlightError
from firstlight_broker.kafka.clients import connect_consumer
from firstlight_broker.kafka.topic_reader import read_topic
from firstlight_broker.observing.record_reader import decode_batches
from firstlight_broker.observing.record_source import RecordSource
from firstlight_broker.observing.records import (
    decode_records,
    find_latest_mjd,
    select_latest_records,
)

log = logging.getLogger(__name__)

MAX_OBJECTS = 1_000_000  # Past this, declined objects are forgotten first, and the oldest first.
TAIL_MESSAGE_COUNT = 50_000  # Read from each partition, if the target index supplies the rest.
QUIET_AFTER_S = 60.0
_MIN_MERGE_INTERVAL_S = 0.5
_MAX_UNMERGED_COUNT = 100_000
_PROBE_INTERVAL_S = 1.0
_PROBE_TIMEOUT_S = 3.0


class Snapshot(NamedTuple):
    """Immutable, so that requests need no lock.

    Attributes:
        current: One record for each object, from `decode_records`.
        version: Increases with every change.
        is_partial: Whether the start of the topic was skipped in favour of the target index.
    """

    current: pd.DataFrame
    version: int = 0
    is_partial: bool = False
    latest_mjd: float | None = None
    read_count: int = 0
    unreadable_count: int = 0
    declined_count: int = 0
    models: tuple[str, ...] = ()

    def merge_values(self, values: list[bytes]) -> Snapshot:
        """Return this snapshot with the one or more encoded records `values` added."""
        parts, unreadable_counts = zip(*decode_batches([values]), strict=True)
        current = select_latest_records(self.current, *parts)
        new_models = (model for part in parts for model in part["model_id"].dropna().unique())
        if len(current) > MAX_OBJECTS:
            order = np.lexsort((current["last_mjd"], current["reason"].isna()))
            current = current.take(order[-MAX_OBJECTS:]).reset_index(drop=True)
        return self._replace(
            current=current,
            version=self.version + 1,
            latest_mjd=find_latest_mjd(current["last_mjd"]),
            read_count=self.read_count + len(values),
            unreadable_count=self.unreadable_count + sum(unreadable_counts),
            declined_count=int(current["reason"].count()),
            models=tuple(sorted({*self.models, *new_models})),
        )


class RecordFeed:
    """Follows `source`. While Kafka is down or the topic missing, it reports that and retries."""

    def __init__(self, source: RecordSource) -> None:
        self.snapshot = Snapshot(decode_records([])[0])
        self._source = source
        self._errors: dict[str, str] = {}
        self._end_offset_sums: deque[tuple[float, int]] = deque(maxlen=10)  # With their times.
        self._last_growth_time: float | None = None
        self._initial_counts: list[int] = []  # The messages in each partition at the first probe.
        self._tail_count: int | None = None
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=self._retry_until_stopped, args=[task], daemon=True)
            for task in (self._follow_topic, self._watch_end_offsets)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(_PROBE_TIMEOUT_S)

    def get_health(self) -> dict[str, Any]:
        """Return the stream's state and counts, as the page's JSON has them."""
        snapshot, sums = self.snapshot, list(self._end_offset_sums)
        problem = next(iter(self._errors.copy().values()), None)
        idle_s = self._last_growth_time and time.monotonic() - self._last_growth_time
        backlog = sum(min(count, self._tail_count or count) for count in self._initial_counts)
        if problem:
            state = "Cut off"
        elif not sums:
            state = "Connecting"
        elif snapshot.read_count < backlog:
            state = "Catching up"
        else:
            state = "Live" if idle_s is not None and idle_s < QUIET_AFTER_S else "Quiet"
        rate = None
        if len(sums) > 1 and not problem:
            rate = (sums[-1][1] - sums[0][1]) / (sums[-1][0] - sums[0][0])
        return {
            "state": state,
            "problem": problem,
            "topic": self._source.topic,
            "records": snapshot.read_count,
            "records_per_second": rate,
            "seconds_since_record": idle_s,
            "unreadable": snapshot.unreadable_count,
            "objects": len(snapshot.current),
            "declined": snapshot.declined_count,
            "models": snapshot.models,
        }

    def _retry_until_stopped(self, task: Callable[[], None]) -> None:
        while not self._stopped.is_set():
            try:
                task()
            except FirstlightError as error:
                self._errors[task.__name__] = str(error)
                self._stopped.wait(_PROBE_INTERVAL_S)

    def _follow_topic(self) -> None:
        # After a failure the topic is read again, which changes no current record.
        source, has_index = self._source, self._load_index()
        self._tail_count = TAIL_MESSAGE_COUNT if has_index else None
        self.snapshot = self.snapshot._replace(read_count=0, unreadable_count=0)
        batches = read_topic(
            source.brokers, source.topic, source.options, tail_count=self._tail_count
        )
        unmerged, next_merge_time = list[bytes](), 0.0
        with closing(batches):
            for values in batches:
                if self._stopped.is_set():
                    return
                self._errors.pop(self._follow_topic.__name__, None)
                unmerged += values
                start_time = time.monotonic()
                if unmerged and (
                    start_time >= next_merge_time or len(unmerged) > _MAX_UNMERGED_COUNT
                ):
                    is_partial = (
                        has_index and max(self._initial_counts, default=0) > TAIL_MESSAGE_COUNT
                    )
                    self.snapshot = self.snapshot.merge_values(unmerged)._replace(
                        is_partial=is_partial
                    )
                    # A merge takes longer the more objects there are: leave time for requests.
                    interval_s = max(3 * (time.monotonic() - start_time), _MIN_MERGE_INTERVAL_S)
                    unmerged, next_merge_time = [], start_time + interval_s

    def _load_index(self) -> bool:
        """Add the records of the target index, and return whether it could be used."""
        if not self._source.has_index:
            return False
        try:
            values = list(chain.from_iterable(self._source.read_index_values()))
        except FirstlightError as error:
            if not self._errors:
                log.warning("reading the whole topic, not the target index: %s", error)
            return False
        if values:
            self.snapshot = self.snapshot.merge_values(values)
        return True

    def _watch_end_offsets(self) -> None:
        """Poll the end offsets, since a consumer cannot tell an outage from an idle topic."""
        source, task_name = self._source, self._watch_end_offsets.__name__
        consumer = connect_consumer(source.brokers, "firstlight-tail", source.options)
        with closing(consumer):
            while not self._stopped.is_set():
                try:
                    self._fetch_end_offsets(consumer)
                    self._errors.pop(task_name, None)
                except KafkaException as error:
                    location = f"the topic {source.topic} from Kafka at {source.brokers}"
                    self._errors[task_name] = f"cannot read {location}: {error.args[0].str()}"
                consumer.poll(0)
                self._stopped.wait(_PROBE_INTERVAL_S)

    def _fetch_end_offsets(self, consumer: Consumer) -> None:
        topic = self._source.topic
        metadata = consumer.list_topics(topic, _PROBE_TIMEOUT_S).topics[topic]
        if metadata.error:
            raise KafkaException(metadata.error)
        watermarks = [
            consumer.get_watermark_offsets(TopicPartition(topic, partition), _PROBE_TIMEOUT_S)
            for partition in sorted(metadata.partitions)
        ]
        now, end_sum = time.monotonic(), sum(high for _, high in watermarks)
        counts = [high - low for low, high in watermarks]  # Retention can lower these.
        self._initial_counts = list(map(min, self._initial_counts or counts, counts, strict=False))
        if self._end_offset_sums and end_sum > self._end_offset_sums[-1][1]:
            self._last_growth_time = now
        self._end_offset_sums.append((now, end_sum))
