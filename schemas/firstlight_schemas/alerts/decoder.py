"""Kafka values to alerts: finds each message's framing, then decodes the batch."""

import math
from collections.abc import Sequence

import numpy as np

from firstlight_schemas.alerts.batch import AlertBatch, DecodedBatch, RejectedMessage
from firstlight_schemas.alerts.formats import AlertFormat, FormatCache, compile_format
from firstlight_schemas.avro import container, primitives
from firstlight_schemas.avro.container import Block
from firstlight_schemas.avro.extractor import Extractor
from firstlight_schemas.errors import InvalidMessageError
from firstlight_schemas.registry.resolver import COMPACT_ALERT_ID, SchemaResolver
from firstlight_schemas.surveys import ADAPTERS

MAX_MESSAGE_BYTES = 16 << 20  # As it arrives, and again once a container is decompressed.
MAX_ALERTS_PER_MESSAGE = 1000


class AlertDecoder:
    """Decodes batches in any mix of surveys, schemas and framings. Use one for each thread."""

    def __init__(self, resolver: SchemaResolver | None = None) -> None:
        resolver = resolver or SchemaResolver()
        self._formats = FormatCache(resolver)
        self._bare_format = compile_format(resolver.bare_schema) if resolver.bare_schema else None
        self._extractors = {adapter: Extractor(adapter.projection) for adapter in ADAPTERS}
        self._parts: list[DecodedBatch] = []
        self._alert_count = self._point_count = 0
        self._is_retry = False

    def warm(self) -> None:
        """Load the compiled loops, or compile them on the first run after an installation."""
        self.decode([primitives.encode_header(COMPACT_ALERT_ID)])
        for adapter, extractor in self._extractors.items():
            adapter.decode(extractor.take_columns())

    def decode(
        self,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        max_points: float = math.inf,
        max_alerts: float = math.inf,
    ) -> DecodedBatch:
        """Turn each message into alerts and skips, or into one rejection, in the order given.

        Args:
            values: The Kafka values.
            keys: Their keys, in which Fink sends the schema.
            max_points: Stop after the message that brings the total to this many points. The
                result's `message_count` says how many of `values` were decoded.
            max_alerts: The same, for alerts.

        Raises:
            RegistryUnavailableError: The registry is down. The same batch can be retried.
            RegistryAuthorizationError: The registry rejected the credentials.
        """
        # A retry keeps every failed id, so that it advances however slowly the registry answers.
        if not self._is_retry:
            self._formats.expire_failures()
        self._is_retry = True
        self._parts, self._alert_count, self._point_count = [], 0, 0
        for extractor in self._extractors.values():
            extractor.clear()
        rejects = []
        for index, value in enumerate(values):
            try:
                self._add_message(index, value, keys[index] if keys else None)
            except InvalidMessageError as error:
                rejects.append(RejectedMessage(index, error.reason, str(error)))
            if self._point_count >= max_points or self._alert_count >= max_alerts:
                break
        self._is_retry = False
        for adapter, extractor in self._extractors.items():
            if len(extractor):
                self._parts.append(adapter.decode(extractor.take_columns()))
        parts, self._parts = self._parts, []
        alerts = AlertBatch.concatenate([part.alerts for part in parts])
        if (np.diff(alerts.message_index) < 0).any():
            alerts = alerts.take(np.argsort(alerts.message_index, kind="stable"))
        return DecodedBatch(
            alerts,
            sorted(skip for part in parts for skip in part.skips),
            sorted(rejects + [reject for part in parts for reject in part.rejects]),
        )

    def _add_message(self, index: int, value: bytes | None, key: bytes | None) -> None:
        if not value:
            raise InvalidMessageError("empty", "the message has no value")
        size = len(value)
        if size > MAX_MESSAGE_BYTES:
            detail = f"the message has {size:,} bytes, over the limit of {MAX_MESSAGE_BYTES:,}"
            raise InvalidMessageError("too_large", detail)
        if value.startswith(container.MAGIC):
            header, alert_format = self._formats.resolve_container(value)
            return self._add_records(alert_format, index, *_join_blocks(value, header))
        if key and (key_format := self._formats.resolve_key(key)):
            return self._add_records(key_format, index, value, 0, size, 1)
        bare_error = None
        if self._bare_format:  # Tried first, because a bare record can start with a zero byte too.
            try:
                return self._add_records(self._bare_format, index, value, 0, size, 1)
            except InvalidMessageError as error:
                detail = f"as bare Avro of the given schema, {error}"
                bare_error = InvalidMessageError(error.reason, detail)
        try:
            alert_format = self._formats.resolve_header(value)
        except InvalidMessageError as error:
            raise bare_error or error from None
        return self._add_records(alert_format, index, value, primitives.HEADER_BYTES, size, 1)

    def _add_records(
        self, alert_format: AlertFormat, index: int, data: bytes, start: int, stop: int, count: int
    ) -> None:
        adapter, program, _ = alert_format
        extractor = self._extractors[adapter]
        previous_row_count = extractor.row_count
        while not extractor.add_records(program, index, data, start, stop, count):
            self._parts.append(adapter.decode(extractor.take_columns()))
            previous_row_count = 0
        self._alert_count += count
        self._point_count += extractor.row_count - previous_row_count


def _join_blocks(value: bytes, header: container.ContainerHeader) -> Block:
    blocks, record_count = [], 0
    for block in container.read_blocks(value, header, MAX_MESSAGE_BYTES):
        blocks.append(block)
        record_count += block.record_count
        if max(record_count, len(blocks)) > MAX_ALERTS_PER_MESSAGE:
            detail = f"the Avro container holds more than {MAX_ALERTS_PER_MESSAGE:,} alerts"
            raise InvalidMessageError("too_large", detail)
    if record_count == 0:
        raise InvalidMessageError("empty", "the Avro container holds no alert")
    if len(blocks) == 1:
        return blocks[0]
    data = b"".join([block.data[block.start : block.stop] for block in blocks])
    return Block(data, 0, len(data), record_count)
