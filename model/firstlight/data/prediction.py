"""The classifier's result for one light curve, and for a batch of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstlight.data.context import ContextArray, context_to_dicts
from firstlight.data.context_fields import CONTEXT_FIELDS
from firstlight.data.taxonomy import TAXONOMY

CLASS_NAMES = tuple(TAXONOMY)
PUBLISHED_CONTEXT_NAMES = tuple(name for name, field in CONTEXT_FIELDS.items() if field.published)


class Prediction(NamedTuple):
    """Plain Python values. What is unknown or not estimated is None, never NaN or 0."""

    status: Literal["classified", "declined"]
    reason: str | None
    p_ia: float | None
    p_ibc: float | None
    p_ii: float | None
    p_other: float | None
    p_ia_err: float | None
    days_to_peak: float | None  # Counted from last_mjd; negative after the peak.
    days_to_peak_err: float | None
    model_id: str | None
    last_mjd: float | None
    n_observations: int
    n_detections: int  # Of the current outburst, as are the next five.
    last_detection_mjd: float | None
    latest_mag: float | None
    latest_band: str | None
    days_since_first_detection: float | None  # Counted to last_mjd.
    early_epoch_reached: bool
    ra: float | None
    dec: float | None
    redshift: float | None
    redshift_estimate: float | None = None
    redshift_estimate_err: float | None = None
    source_age_days: float | None = None  # From the source's first detection ever to last_mjd.
    probabilities: dict[str, float] | None = None  # By class name; None when declined.
    context: dict[str, float | str] | None = None  # The known fields that are published.

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name."""
        return self._asdict()


@dataclass(frozen=True, eq=False)
class PredictionBatch:
    """Predictions as arrays. Iterating or indexing builds the `Prediction` of each row, once.

    Attributes:
        columns: Each scalar field of `Prediction`. Null is NaN in numbers and None in text.
        probabilities: A column for each of `CLASS_NAMES`; NaN where a class is not published.
        context: The whole context of each curve.
    """

    columns: Mapping[str, NDArray[Any]]
    probabilities: NDArray[np.float64]
    context: ContextArray

    @classmethod
    def concatenate(cls, batches: Sequence[PredictionBatch]) -> PredictionBatch:
        """Return the rows of `batches`, of which there is at least one, end to end."""
        names = batches[0].columns
        return cls(
            {name: np.concatenate([batch.columns[name] for batch in batches]) for name in names},
            np.concatenate([batch.probabilities for batch in batches]),
            np.concatenate([batch.context for batch in batches]),
        )

    def take(self, indices: NDArray[np.int64]) -> PredictionBatch:
        """Return the rows at `indices`, in that order."""
        columns = {name: column[indices] for name, column in self.columns.items()}
        return PredictionBatch(columns, self.probabilities[indices], self.context.take(indices))

    def __len__(self) -> int:
        return len(self.context)

    def __iter__(self) -> Iterator[Prediction]:
        return iter(self._predictions)

    def __getitem__(self, index: int) -> Prediction:
        return self._predictions[index]

    @cached_property
    def _predictions(self) -> list[Prediction]:
        values = {name: _convert_to_list(column) for name, column in self.columns.items()}
        values["context"] = context_to_dicts(self.context, PUBLISHED_CONTEXT_NAMES)
        values["probabilities"] = [
            {name: p for name, p in zip(CLASS_NAMES, row, strict=True) if p == p} or None
            for row in self.probabilities.tolist()
        ]
        rows = zip(*(values[name] for name in Prediction._fields), strict=True)
        return list(map(Prediction._make, rows))


def _convert_to_list(column: NDArray[Any]) -> list[Any]:
    return [value if value == value else None for value in column.tolist()]
