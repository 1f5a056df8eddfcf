"""The steps that turn one batch of messages into delivered outcomes."""

import logging
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
from confluent_kafka import Message

from firstlight.data.curve_batch import Indices
from firstlight.data.light_curve import pack_curves
from firstlight.data.prediction import PredictionBatch
from firstlight.errors import FirstlightError
from firstlight_broker.candidates.notifier import CandidateNotifier
from firstlight_broker.candidates.policy import CandidatePolicy
from firstlight_broker.candidates.record_batch import RecordBatch
from firstlight_broker.candidates.target_index import TargetIndex
from firstlight_broker.candidates_guard import CandidatesGuard
from firstlight_broker.kafka.dead_letters import DeadLetter
from firstlight_broker.kafka.result_producer import ResultProducer
from firstlight_broker.kafka.topic_reader import read_topic
from firstlight_broker.monitoring.metrics import WorkerMetrics
from firstlight_broker.retry import RetryController
from firstlight_broker.settings import WorkerSettings
from firstlight_broker.shadow import ShadowScorer, count_agreements
from firstlight_broker.storage.light_curve_store import CurveChunk, LightCurveStore
from firstlight_schemas.alerts.batch import AlertBatch, RejectedMessage
from firstlight_schemas.alerts.decoder import AlertDecoder
from firstlight_schemas.output import encode_avro_records

log = logging.getLogger(__name__)

# Decoding stops at either limit, since one small container can expand to millions of points.
MAX_DECODED_POINTS = 250_000
MAX_DECODED_ALERTS = 5_000


class BatchProcessor:
    """Every step that uses a server is retried through an outage, with the same inputs.

    Attributes:
        models: The production models.
        consecutive_rejects: The number of undecodable messages since the last valid one.
    """

    def __init__(
        self, settings: WorkerSettings, retry_controller: RetryController, metrics: WorkerMetrics
    ) -> None:
        self._settings, self._retry, self._metrics = settings, retry_controller.retry, metrics
        self._decoder = AlertDecoder(settings.build_resolver())
        self._encoder = settings.build_encoder()
        self.models = settings.build_router()
        self._shadow = ShadowScorer(settings.shadow_model) if settings.shadow_model else None
        self._policy = CandidatePolicy(
            settings.candidates_class,
            settings.candidates_threshold,
            settings.candidates_retract_threshold,
        )
        self._guard: CandidatesGuard | None = None
        self._notifier: CandidateNotifier | None = None
        self._target_index: TargetIndex | None = None
        self.consecutive_rejects = 0

    def connect(self, store: LightCurveStore, producer: ResultProducer, is_new_group: bool) -> None:
        """Check the right to the candidates topic, and register the output schemas."""
        settings = self._settings
        self._store, self._producer = store, producer
        if topic := settings.candidates_topic:
            self._guard = CandidatesGuard(topic, settings, store, self.models)
            self._retry(self._guard.check_startup, is_new_group)
            options = settings.build_output_options()
            self._notifier = CandidateNotifier(
                topic,
                self._policy,
                store,
                self.models,
                producer.publish,
                partial(read_topic, settings.output_brokers, topic, options, follow=False),
                partial(self._encoder.encode_candidate, topic),
            )
        if settings.target_index:
            self._target_index = TargetIndex(store, settings.output_topic)
            self._retry(self._target_index.create)
        shadow_topics = [settings.shadow_records_topic] if self._shadow else []
        self._encoder.register_schemas([settings.output_topic, *shadow_topics], topic)

    def warm(self) -> None:
        """Load and compile everything, so that the first batch does not stall."""
        self._decoder.warm()
        self._store.warm()
        self.models.warm()
        encode_avro_records([], [], [], self.models.predict_batch(pack_curves([]), []))
        if self._shadow:
            self._shadow.router.warm()

    def process_messages(self, messages: list[Message]) -> int:
        """Deliver the outcomes of as many leading `messages` as the decoding limits allow.

        Returns:
            The number of messages that are now records, skips or dead letters: at least one.
        """
        self._consumed_ms = int(1000 * time.time())
        with self._metrics.time_stage("decode"):
            values, keys = list(map(Message.value, messages)), list(map(Message.key, messages))
            decoded = self._retry(
                self._decoder.decode, values, keys, MAX_DECODED_POINTS, MAX_DECODED_ALERTS
            )
        alerts, skips, rejects = decoded
        self._check_consecutive_rejects(count := decoded.message_count, rejects)
        self._timestamps_ms = [message.timestamp()[1] for message in messages[:count]]
        decline_reasons = self._process_alerts(alerts) if alerts else []
        if rejects:
            self._publish_dead_letters(messages, rejects)
        self._metrics.record_unused_points(int(alerts.dropped_counts.sum()), alerts.unknown_bands)
        self._metrics.record_batch(
            oldest_timestamp_ms=min(self._timestamps_ms),
            declines=decline_reasons,
            skips=[skip.reason for skip in skips],
            rejects=[reject.reason for reject in rejects],
        )
        return count

    def _process_alerts(self, alerts: AlertBatch) -> list[str | None]:
        """Store, classify and publish `alerts`. Returns each one's decline reason, or None."""
        if self._guard:
            self._retry(self._guard.claim_surveys, alerts.surveys)
        time_stage, decline_reasons = self._metrics.time_stage, []
        for chunk in self._metrics.time_items("store", self._store.add_alerts(alerts, self._retry)):
            indices = chunk.alert_indices.tolist()
            surveys, object_ids, alert_ids = (
                [column[index] for index in indices]
                for column in (alerts.surveys, alerts.object_ids, alerts.alert_ids)
            )
            with time_stage("classify"):
                predictions = self.models.predict_batch(chunk.curves, surveys)
            with time_stage("publish"):
                current_count = self._publish_records(
                    self._settings.output_topic, alerts, chunk, np.arange(len(indices)), predictions
                )
            self._metrics.record_current_records(current_count)
            self._retry(self._store.retain_objects, alerts, chunk.alert_indices, predictions)
            self._update_candidates(RecordBatch(surveys, object_ids, alert_ids, predictions), chunk)
            if self._shadow:
                with time_stage("shadow"):
                    self._run_shadow(self._shadow, alerts, chunk, surveys, predictions)
            decline_reasons += predictions.columns["reason"][~chunk.is_current].tolist()
        return decline_reasons

    def _publish_records(
        self,
        topic: str,
        alerts: AlertBatch,
        chunk: CurveChunk,
        rows: Indices,
        predictions: PredictionBatch,
    ) -> int:
        """Publish the `predictions` of `rows` of `chunk`. Returns the number of current records."""
        # An ELAsTiCC record cannot say that it is not as of its alert, so it must never be.
        if self._settings.output_format == "elasticc":
            kept = np.flatnonzero(~chunk.is_current[rows])
            rows, predictions = rows[kept], predictions.take(kept)
        alert_indices, is_current = chunk.alert_indices[rows], chunk.is_current[rows]
        values = self._encoder.encode_records(
            topic,
            alerts,
            alert_indices,
            predictions,
            as_of_alert=~is_current,
            published_ms=self._timestamps_ms,
            ingested_ms=self._consumed_ms,
        )
        keys = [alerts.object_ids[index] for index in alert_indices.tolist()]
        self._retry(self._producer.publish, topic, keys, values)
        return int(is_current.sum())

    def _update_candidates(self, records: RecordBatch, chunk: CurveChunk) -> None:
        # An object with a current record is judged by that alone: its late alerts are outdated.
        if chunk.is_current.any():
            objects = list(zip(records.surveys, records.object_ids, strict=True))
            late = {objects[row] for row in np.flatnonzero(chunk.is_current)}
            is_up_to_date = chunk.is_current | [identity not in late for identity in objects]
            records = records.take(np.flatnonzero(is_up_to_date).tolist())
        if self._notifier:
            with self._metrics.time_stage("candidates"):
                self._metrics.candidates.inc(self._retry(self._notifier.update, records))
        if self._target_index:
            with self._metrics.time_stage("target_index"):
                self._retry(self._target_index.update, records, self.models)

    def _run_shadow(
        self,
        shadow: ShadowScorer,
        alerts: AlertBatch,
        chunk: CurveChunk,
        surveys: list[str],
        production: PredictionBatch,
    ) -> None:
        if result := shadow.predict(chunk.curves, surveys):
            rows, predictions = result
            topic = self._settings.shadow_records_topic
            self._publish_records(topic, alerts, chunk, rows, predictions)
            own = np.flatnonzero(~chunk.is_current[rows])
            counts = count_agreements(production.take(rows[own]), predictions.take(own))
            self._metrics.record_shadow_comparisons(*counts)

    def _publish_dead_letters(
        self, messages: list[Message], rejects: Sequence[RejectedMessage]
    ) -> None:
        letters = [
            DeadLetter.from_message(messages[index], reason, detail)
            for index, reason, detail in rejects
        ]
        with self._metrics.time_stage("dead_letters"):
            self._retry(self._producer.publish_dead_letters, letters)
        first = letters[0]
        log.warning(
            "%d dead letter(s) in %s; the first is %s, %s: %s",
            *(len(letters), self._settings.dead_letters_topic),
            *(first.id, first.reason, first.detail),
        )

    def _check_consecutive_rejects(
        self, message_count: int, rejects: Sequence[RejectedMessage]
    ) -> None:
        limit, previous = self._settings.max_rejects_in_a_row, -1
        for index, reason, detail in rejects:
            self.consecutive_rejects = self.consecutive_rejects + 1 if index == previous + 1 else 1
            previous = index
            if limit and self.consecutive_rejects >= limit:
                raise FirstlightError(
                    f"stopped after {limit} undecodable messages in a row, which suggests a new "
                    f"schema or a wrong setting ({reason}: {detail}); to dead-letter them all, "
                    "run with --max-rejects-in-a-row 0"
                )
        if previous != message_count - 1:
            self.consecutive_rejects = 0
