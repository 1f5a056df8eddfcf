"""Everything that a worker publishes: encoded by format, and decoded whatever the format."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from firstlight.data.context import list_known_columns
from firstlight.data.context_fields import CONTEXT_FIELDS
from firstlight.data.curve_batch import Indices
from firstlight.data.prediction import CLASS_NAMES, PUBLISHED_CONTEXT_NAMES, PredictionBatch
from firstlight.errors import InputError
from firstlight_schemas import candidate, classification, elasticc_output
from firstlight_schemas.alerts.batch import AlertBatch
from firstlight_schemas.avro import column_encoder, primitives
from firstlight_schemas.avro.column_encoder import DOUBLE, NO_VALUE, STRING, EncodedColumn
from firstlight_schemas.context_revision import compute_context_revisions
from firstlight_schemas.records import RecordType
from firstlight_schemas.registry.client import RegistryClient

type OutputFormat = Literal["firstlight", "json", "elasticc"]

_OPERATIONS = {
    "boolean": column_encoder.BOOLEAN,
    "long": column_encoder.LONG,
    "double": DOUBLE,
    "string": STRING,
}
# Each entry of a map is written as a block of one item, so that nothing needs counting.
_ONE_ITEM_BLOCK = primitives.encode_long(1)


class OutputEncoder:
    """Encodes classifications and candidates for their topics.

    Args:
        output_format: `elasticc` applies to classifications only: candidates are then Avro.
        registry: If given, each topic's schema is registered as `<topic>-value`, and its messages
            carry the registry's id.
    """

    def __init__(
        self, output_format: OutputFormat = "firstlight", registry: RegistryClient | None = None
    ) -> None:
        if registry and output_format != "firstlight":
            raise InputError(
                f"--output-registry cannot be used with --output-format {output_format}"
            )
        self._output_format, self._registry = output_format, registry
        self._schema_ids: dict[str, int] = {}

    def register_schemas(self, record_topics: Sequence[str], candidates_topic: str | None) -> None:
        """Register now, so that a wrong registry fails at start-up. Safe to retry."""
        for topic in record_topics:
            self._resolve_schema_id(topic, classification.RECORD)
        if candidates_topic:
            self._resolve_schema_id(candidates_topic, candidate.RECORD)

    def encode_records(
        self,
        topic: str,
        alerts: AlertBatch,
        alert_indices: Indices,
        predictions: PredictionBatch,
        *,
        as_of_alert: NDArray[np.bool_] | bool = True,
        published_ms: Sequence[int] = (),
        ingested_ms: int = 0,
    ) -> list[bytes]:
        """Return one Kafka value for each row of `predictions`.

        Args:
            topic: The topic that the values are for.
            alerts: The decoded batch.
            alert_indices: The index in `alerts` of the alert that each prediction answers.
            predictions: The classifications.
            as_of_alert: False for a row that describes the object's current state instead.
            published_ms: For `elasticc`: the Kafka timestamp of each input message, by
                `alerts.message_index`, in milliseconds since 1970.
            ingested_ms: For `elasticc`: when the batch was consumed, in the same unit.
        """
        indices = alert_indices.tolist()
        alert_ids = [alerts.alert_ids[index] for index in indices]
        if self._output_format == "elasticc":
            message_indices = alerts.message_index[alert_indices].tolist()
            return [
                elasticc_output.encode(
                    alert_id,
                    alerts.source_ids[index],
                    prediction,
                    published_ms[message],
                    ingested_ms,
                )
                for alert_id, index, message, prediction in zip(
                    alert_ids, indices, message_indices, predictions, strict=True
                )
            ]
        object_ids = [alerts.object_ids[index] for index in indices]
        ids = object_ids, alert_ids, [alerts.surveys[index] for index in indices]
        if self._output_format == "json":
            return _encode_json_records(_build_fields(*ids, predictions, as_of_alert), predictions)
        schema_id = self._resolve_schema_id(topic, classification.RECORD)
        return encode_avro_records(*ids, predictions, as_of_alert, schema_id)

    def encode_candidate(self, topic: str, message: Mapping[str, Any]) -> bytes:
        """Return the Kafka value of `message`, whose keys that are not fields are ignored."""
        if self._output_format == "json":
            return candidate.RECORD.encode_json(message)
        return candidate.RECORD.encode_avro(
            message, self._resolve_schema_id(topic, candidate.RECORD)
        )

    def _resolve_schema_id(self, topic: str, record_type: RecordType) -> int | None:
        if self._registry and topic not in self._schema_ids:
            schema_text = record_type.schema_texts[record_type.version]
            self._schema_ids[topic] = self._registry.register_schema(f"{topic}-value", schema_text)
        return self._schema_ids.get(topic)


def encode_avro_records(
    object_ids: Sequence[str],
    alert_ids: Sequence[str],
    surveys: Sequence[str],
    predictions: PredictionBatch,
    as_of_alert: NDArray[np.bool_] | bool = True,
    schema_id: int | None = None,
) -> list[bytes]:
    """Return a classification record for each row of `predictions`.

    Args:
        object_ids: One for each row, as are `alert_ids` and `surveys`.
        as_of_alert: As for `OutputEncoder.encode_records`.
        schema_id: A registry's id, to write instead of the record's own.
    """
    fields = _build_fields(object_ids, alert_ids, surveys, predictions, as_of_alert)
    header = classification.RECORD.encode_header(schema_id)
    columns = list(_iter_record_columns(header, {**predictions.columns, **fields}, predictions))
    return column_encoder.encode_columns(columns, len(predictions))


def decode_record(value: bytes | None) -> dict[str, Any]:
    """Return any classification or candidate that a worker writes, without asking a registry.

    Ids are text in every format, because JSON's numbers would round them.

    Raises:
        InputError: `value` is corrupt, or is no such record.
    """
    for decode in (classification.decode, candidate.decode):
        with suppress(InputError):
            return decode(value)
    with suppress(InputError):
        record = elasticc_output.decode(value)
        return record | {name: str(record[name]) for name in ("alertId", "diaSourceId")}
    raise InputError("the message is not a valid firstlight classification or candidate")


def _build_fields(
    object_ids: Sequence[str],
    alert_ids: Sequence[str],
    surveys: Sequence[str],
    predictions: PredictionBatch,
    as_of_alert: NDArray[np.bool_] | bool,
) -> dict[str, Sequence[Any]]:
    """Return the record's fields that are not a prediction's."""
    return {
        "object_id": object_ids,
        "alert_id": alert_ids,
        "survey": surveys,
        "as_of_alert": np.broadcast_to(as_of_alert, len(predictions)).tolist(),
        "context_revision": compute_context_revisions(predictions.context),
    }


def _encode_json_records(
    fields: Mapping[str, Sequence[Any]], predictions: PredictionBatch
) -> list[bytes]:
    return [
        classification.RECORD.encode_json(
            prediction.to_dict() | dict(zip(fields, row, strict=True))
        )
        for prediction, *row in zip(predictions, *fields.values(), strict=True)
    ]


def _iter_record_columns(
    header: bytes, fields: Mapping[str, Any], predictions: PredictionBatch
) -> Iterator[EncodedColumn]:
    always = np.zeros(len(predictions))
    yield EncodedColumn(NO_VALUE, always, header)
    for name, avro_type in classification.RECORD.field_types.items():
        if name == "probabilities":
            nan_if_null = np.fmax.reduce(predictions.probabilities, axis=1)
            yield EncodedColumn(NO_VALUE, nan_if_null, primitives.PRESENT, primitives.NULL)
            for key, values in zip(CLASS_NAMES, predictions.probabilities.T, strict=True):
                yield EncodedColumn(DOUBLE, values, _encode_map_key(key))
            yield EncodedColumn(NO_VALUE, nan_if_null, primitives.END_OF_ARRAY)
        elif name == "context":
            yield from _iter_context_columns(predictions.context, avro_type["values"])
            yield EncodedColumn(NO_VALUE, always, primitives.END_OF_ARRAY)
        elif isinstance(avro_type, list):
            operation = _OPERATIONS[avro_type[1]]
            yield EncodedColumn(operation, fields[name], primitives.PRESENT, primitives.NULL)
        else:
            yield EncodedColumn(_OPERATIONS[avro_type], fields[name])


def _iter_context_columns(
    context: NDArray[np.void], branches: list[str]
) -> Iterator[EncodedColumn]:
    for name in filter(list_known_columns(context).__contains__, PUBLISHED_CONTEXT_NAMES):
        values: Any = context[name]
        avro_type = "string" if CONTEXT_FIELDS[name].is_text else "double"
        if avro_type == "string":
            values = [text.decode() or None for text in values.tolist()]
        branch = primitives.encode_long(branches.index(avro_type))
        yield EncodedColumn(_OPERATIONS[avro_type], values, _encode_map_key(name) + branch)


@cache
def _encode_map_key(key: str) -> bytes:
    return _ONE_ITEM_BLOCK + primitives.encode_string(key)
