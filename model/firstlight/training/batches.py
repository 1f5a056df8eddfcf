"""From drawn light curves to batches of one fixed shape, with targets at every epoch.

Sequences are laid end to end in lanes, so that no time goes on padding and XLA compiles once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstlight._utils.jit import jit
from firstlight.data.curve_batch import Indices
from firstlight.inference.model_card import InputSettings
from firstlight.preprocessing.curve_shapes import MIN_DETECTIONS
from firstlight.preprocessing.features import MAX_EPOCHS, FeatureSequences, build_sequences
from firstlight.preprocessing.screening import (
    ScreenedBatch,
    find_early_epoch_ends,
    screen_curves,
)
from firstlight.training.dataset import LabelledCurves

type Float32s = NDArray[np.float32]

# An epoch's weight in the loss. It depends on the past alone, or it would bias the probabilities.
_WEIGHT_BEFORE_EARLY, _WEIGHT_AT_EARLY, _WEIGHT_AFTER_EARLY = 0.6, 2.0, 0.45
_CAUTION_DECAY = 0.5  # The share of `Recipe.early_caution` that is left after a further detection.


class EpochRows(NamedTuple):
    """The network's input and targets, one row for each epoch."""

    features: Float32s
    continues: Float32s  # 0 at a sequence's first epoch, else 1.
    weight: Float32s
    label: NDArray[np.int32]
    subtype: NDArray[np.int32]
    days_to_peak: Float32s
    redshift: Float32s
    object_index: NDArray[np.int32]
    origin: NDArray[np.int32]


class Examples(NamedTuple):
    """Sequences end to end: sequence `i` is the rows `offsets[i]:offsets[i + 1]`."""

    rows: EpochRows
    offsets: Indices
    early_rows: Indices  # Each sequence's last row within the early epoch.
    targets: NDArray[np.void]

    def get_cut_rows(self) -> dict[str, Indices]:
        """Return each sequence's row at the early epoch, and at its end."""
        return {"early": self.early_rows, "whole": self.offsets[1:] - 1}

    def gather_batch(self, row_indices: Indices) -> EpochRows:
        """Return the rows at `row_indices`, one item of `assign_lanes`; padding has no weight."""
        batch = EpochRows._make(column.take(row_indices, axis=0) for column in self.rows)
        return batch._replace(weight=batch.weight * (row_indices >= 0))

    def assign_lanes(self, lane_count: int, rng: np.random.Generator) -> Indices:
        """Return row indices by (batch, epoch, lane), in random order; -1 is padding."""
        return _assign_lanes(self.offsets, rng.permutation(len(self.targets)), lane_count)


def make_examples(drawn: LabelledCurves, inputs: InputSettings, early_caution: float) -> Examples:
    """Compute the features and targets of the curves in `drawn` that have two detections."""
    screened = screen_curves(drawn.curves, inputs.bands, inputs.detection_snr)
    kept = np.flatnonzero(screened.summary["n_detections"] >= MIN_DETECTIONS)
    sequences = build_sequences(screened, kept, inputs)
    early_mjd = find_early_epoch_ends(screened.usable)[kept]
    weight, early_rows = _weigh_epochs(sequences, screened.get_start_mjd(kept), early_mjd)
    targets, lengths = drawn.targets[kept], np.diff(sequences.offsets)

    def repeat_target(name: str) -> NDArray[np.generic]:
        return np.repeat(targets[name], lengths)

    weight *= repeat_target("weight").astype(np.float32)
    if early_caution:
        detection_counts = _count_detections(sequences, screened, kept, inputs.detection_snr)
        caution = early_caution * _CAUTION_DECAY ** np.maximum(detection_counts - MIN_DETECTIONS, 0)
        weight *= np.where(repeat_target("is_transient"), 1, 1 + caution)
    continues = np.ones(len(weight), np.float32)
    continues[sequences.offsets[:-1]] = 0
    rows = EpochRows(
        sequences.features,
        continues,
        weight,
        repeat_target("label").astype(np.int32),
        repeat_target("subtype").astype(np.int32),
        np.subtract(repeat_target("peak_mjd"), sequences.last_mjd).astype(np.float32),
        repeat_target("redshift").astype(np.float32),
        repeat_target("index").astype(np.int32),
        repeat_target("origin").astype(np.int32),
    )
    return Examples(rows, sequences.offsets, early_rows, targets)


def _count_detections(
    sequences: FeatureSequences, screened: ScreenedBatch, kept: Indices, detection_snr: float
) -> Indices:
    """Return how many detections the outburst has had by each epoch."""
    points = screened.usable.points
    rows = np.flatnonzero(points["flux_njy"] > detection_snr * points["flux_err_njy"])
    first, last = (np.searchsorted(rows, screened.summary[k][kept]) for k in ("start", "latest"))
    return _count_until_each_epoch(sequences, points["mjd"][rows], first, last + 1)


@jit
def _count_until_each_epoch(
    sequences: FeatureSequences, mjd: NDArray[np.float64], starts: Indices, stops: Indices
) -> Indices:
    counts = np.empty(len(sequences.last_mjd), np.int64)
    for curve in range(len(starts)):
        rows = slice(sequences.offsets[curve], sequences.offsets[curve + 1])
        times = mjd[starts[curve] : stops[curve]]
        counts[rows] = np.searchsorted(times, sequences.last_mjd[rows], side="right")
    return counts


@jit
def _weigh_epochs(
    sequences: FeatureSequences, start_mjd: NDArray[np.float64], early_mjd: NDArray[np.float64]
) -> tuple[Float32s, Indices]:
    weight = np.zeros(len(sequences.last_mjd), np.float32)
    early_rows = sequences.offsets[:-1].copy()
    for curve in range(len(start_mjd)):
        for row in range(sequences.offsets[curve], sequences.offsets[curve + 1]):
            mjd = sequences.last_mjd[row]
            if mjd > early_mjd[curve]:
                weight[row] = _WEIGHT_AFTER_EARLY
            elif mjd >= start_mjd[curve]:
                early_rows[curve] = row
                is_early_night = early_mjd[curve] - mjd < 1
                weight[row] = _WEIGHT_AT_EARLY if is_early_night else _WEIGHT_BEFORE_EARLY
    return weight, early_rows


@jit
def _assign_lanes(offsets: Indices, order: Indices, lane_count: int) -> Indices:
    """First fit among the latest `lane_count` lanes, which leaves little padding."""
    first_cell = np.empty(len(order), np.int64)
    used, opened_count = np.zeros(len(order) + 1, np.int64), 0
    for curve in order:
        length, lane = offsets[curve + 1] - offsets[curve], max(opened_count - lane_count, 0)
        while used[lane] + length > MAX_EPOCHS:
            lane += 1
        first_cell[curve] = lane * MAX_EPOCHS + used[lane]
        used[lane] += length
        opened_count = max(opened_count, lane + 1)
    cells = np.full(-(-opened_count // lane_count) * lane_count * MAX_EPOCHS, -1)
    for curve, cell in enumerate(first_cell):
        rows = np.arange(offsets[curve], offsets[curve + 1])
        cells[cell : cell + len(rows)] = rows
    return np.ascontiguousarray(cells.reshape(-1, lane_count, MAX_EPOCHS).transpose(0, 2, 1))
