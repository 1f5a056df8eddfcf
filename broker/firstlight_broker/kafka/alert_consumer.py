"""The input consumer, which yields batches and stores offsets only on request."""

import logging
import time
from collections.abc import Iterator

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from firstlight.errors import FirstlightError, InputError
from firstlight_broker.kafka.clients import CONNECT_TIMEOUT_S, connect_consumer
from firstlight_broker.kafka.group_offsets import GroupOffsets
from firstlight_broker.kafka.offset_checkpoint import OffsetCheckpoint
from firstlight_broker.kafka.subscription import translate_subscription
from firstlight_broker.monitoring.metrics import WorkerMetrics
from firstlight_broker.retry import RetryController, ServiceUnavailableError
from firstlight_broker.settings import WorkerSettings
from firstlight_broker.storage.light_curve_store import LightCurveStore
from firstlight_broker.storage.redis_hash import RedisHash

log = logging.getLogger(__name__)

POLL_TIMEOUT_S = 0.1
# How long a batch stays open after its first message. Each batch has a fixed cost of about 5 ms.
LINGER_S = 0.04
MAX_BATCH_BYTES = 64 * 2**20
# The idle exit waits this much longer for a backlog that a rebalance may yet assign.
BACKLOG_GRACE_S = 20.0
_MESSAGES_PER_CALL = 50  # A batch's bytes are counted between calls.

DEFAULT_OPTIONS = {
    # Otherwise a steady stream takes a request for every alert or two. The size is below that of
    # one partition's share of a response, so a backlog never waits.
    "fetch.min.bytes": "1000000",
    "fetch.wait.max.ms": "25",
    "auto.commit.interval.ms": "1000",
    # A killed worker's partitions wait this long for another worker.
    "session.timeout.ms": "15000",
    "heartbeat.interval.ms": "1000",
    # How soon a new topic is noticed.
    "topic.metadata.refresh.interval.ms": "5000",
}
# After the first three librdkafka skips the messages concerned; the rest are permanent.
_NON_RETRIABLE_ERRORS = {
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError._FATAL,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
}


class AlertConsumer:
    def __init__(
        self,
        settings: WorkerSettings,
        store: LightCurveStore,
        retry_controller: RetryController,
        metrics: WorkerMetrics,
    ) -> None:
        self._settings, self._retry_controller, self._metrics = settings, retry_controller, metrics
        self._pending: list[Message] = []
        self._active_at: float | None = None
        self._lag_measured_at = 0.0
        self._outage_suspected = False
        options = settings.build_input_options()
        defaults = dict(DEFAULT_OPTIONS)
        if options.get("group.protocol") == "consumer":  # The broker sets these.
            del defaults["session.timeout.ms"], defaults["heartbeat.interval.ms"]
        self._consumer = connect_consumer(
            settings.input_brokers, settings.group, defaults | options, self._suspect_outage
        )
        self.cluster_id = retry_controller.retry(self._fetch_cluster_id)
        redis_hash = RedisHash(store, f"offsets:{self.cluster_id}:{settings.group}")
        checkpoint = OffsetCheckpoint(None if settings.reprocess_topic else redis_hash)
        self.offsets = GroupOffsets(self._consumer, settings, checkpoint, metrics)

    def read_batches(self) -> Iterator[list[Message]]:
        """Yield batches until a stop request or the idle exit, and empty ones while idle.

        Messages that were not passed to `mark_done` start the next batch.
        """
        retry_controller = self._retry_controller
        try:
            topics = translate_subscription(self._settings.input_topic)
            self._consumer.subscribe(topics, on_assign=self._on_assign)
        except KafkaException as error:
            raise InputError(f"cannot subscribe to the input: {error.args[0].str()}") from None
        while not retry_controller.is_stopping:
            # Poll even while messages are pending, or a slow batch would exceed the poll interval.
            messages = self._consume(1, 0) if self._pending else self._read_batch()
            if self._outage_suspected and not messages:
                self._probe_cluster()
            else:
                retry_controller.retry(self.offsets.check_positions, messages)
            self._pending += messages
            del messages  # So that `mark_done` frees the batch before the next is read.
            is_active = bool(self._pending or (self._outage_suspected and self._active_at))
            yield self._pending
            self._measure_lag()
            if is_active:
                self._active_at = time.monotonic()
            elif self._is_idle_exit_due():
                return

    def mark_done(self, count: int) -> None:
        """Record that the first `count` messages of the batch have their outcomes delivered."""
        self.offsets.mark_done(self._pending[:count])
        del self._pending[:count]

    def close(self) -> None:
        """Commit the stored offsets and leave the group."""
        self._consumer.close()

    def _read_batch(self) -> list[Message]:
        messages = self._consume(1, POLL_TIMEOUT_S)
        if not messages:
            return messages
        deadline = time.monotonic() + LINGER_S
        size = len(messages[0])
        while (capacity := self._settings.batch_size - len(messages)) and size < MAX_BATCH_BYTES:
            expected_to_fit = 1 + (MAX_BATCH_BYTES - size) * len(messages) // max(size, 1)
            count = min(capacity, expected_to_fit, _MESSAGES_PER_CALL)
            chunk = self._consume(count, max(deadline - time.monotonic(), 0.0))
            messages += chunk
            size += sum(map(len, chunk))
            if len(chunk) < count:
                break
        return messages

    def _consume(self, count: int, timeout_s: float) -> list[Message]:
        messages = []
        for message in self._consumer.consume(count, timeout_s):
            if error := message.error():
                self._on_error(error)
            else:
                messages.append(message)
        return messages

    def _on_error(self, error: KafkaError) -> None:
        cluster = f"Kafka at {self._settings.input_brokers}"
        if error.code() in _NON_RETRIABLE_ERRORS:
            raise FirstlightError(f"cannot read from {cluster}: {error.str()}")
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            log.warning("waiting for the input topic to appear on %s: %s", cluster, error.str())
        elif error.code() != KafkaError._PARTITION_EOF:
            log.warning("%s: %s", cluster, error.str())

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.offsets.record_assignment(partitions)
        if partitions or self._active_at is None:
            self._active_at = time.monotonic()
        if partitions:
            log.info("assigned %s", ", ".join(f"{p.topic}[{p.partition}]" for p in partitions))

    def _is_idle_exit_due(self) -> bool:
        if self._settings.idle_exit is None or self._active_at is None:
            return False
        overdue_s = time.monotonic() - self._active_at - self._settings.idle_exit
        return overdue_s > BACKLOG_GRACE_S or (overdue_s >= 0 and not self.offsets.has_backlog())

    def _suspect_outage(self) -> None:
        self._outage_suspected = True

    def _fetch_cluster_id(self, timeout_s: float = CONNECT_TIMEOUT_S) -> str | None:
        try:
            cluster_id: str | None = self._consumer.list_topics(timeout=timeout_s).cluster_id
        except KafkaException:
            message = f"cannot reach Kafka at {self._settings.input_brokers}"
            raise ServiceUnavailableError("input", message) from None
        return cluster_id

    def _probe_cluster(self) -> None:
        try:
            self._fetch_cluster_id(timeout_s=3)
        except ServiceUnavailableError as error:
            self._retry_controller.record_outage(error)
        else:
            self._outage_suspected = False
            self._retry_controller.record_recovery()

    def _measure_lag(self) -> None:
        if not self._settings.http_port or time.monotonic() - self._lag_measured_at < 1:
            return
        self._lag_measured_at = time.monotonic()
        lag = {}
        for position in self._consumer.position(self._consumer.assignment()):
            _, end = self._consumer.get_watermark_offsets(position, cached=True)
            if end >= 0 and position.offset >= 0:
                lag[position.topic, position.partition] = max(end - position.offset, 0)
        self._metrics.set_lag(lag)
