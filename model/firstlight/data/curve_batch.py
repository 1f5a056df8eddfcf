"""Observations as arrays: the form that decoders produce, Redis holds and the classifier reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firstlight._utils.jit import jit

# Redis stores this layout: changing it needs a new state format version.
POINT = np.dtype(
    [("mjd", "<f8"), ("flux_njy", "<f4"), ("flux_err_njy", "<f4"), ("band", "u1"), ("kind", "u1")]
)

# A point's `kind`. A visit is one time and band; of its variants, the lowest kind is used.
MEASURED = 0  # An alert's detection, or any row of a table.
FLAGGED = 1  # A detection with a quality flag: the visit is excluded.
FORCED = 2
LIMIT = 3  # A non-detection: a flux of exactly 0, and a fifth of the limit as its error.
WITHDRAWN = 4  # Added to the kind of a row that the survey retracted.
SUPERSEDED = 8  # Added to the kind of a variant that another alert replaced. It is never used.

# The year 2077. Small and negative times are valid: they may count from the curve's peak.
MAX_MJD = 80_000.0

# An object keeps its latest points up to this number, and is declined once it has reached it.
MAX_POINTS = 20_000

Points = NDArray[np.void]
Indices = NDArray[np.int64]


def mark_valid_points(points: Points) -> NDArray[np.bool_]:
    """Return a mask of the points whose time, flux and error are in range. NaN is out of range."""
    error = points["flux_err_njy"]
    return np.asarray(
        (np.abs(points["mjd"]) <= MAX_MJD)
        & (np.abs(points["flux_njy"]) < 1e15)
        & (error > 1e-6)
        & (error < 1e15)
    )


def compute_offsets(lengths: Sequence[int] | Indices) -> Indices:
    """Return the start of each segment of the given `lengths`, followed by their total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate_records(arrays: Sequence[NDArray[np.void]]) -> NDArray[np.void]:
    """Concatenate one or more arrays of one structured type, many times faster than NumPy does."""
    as_bytes = f"V{arrays[0].itemsize}"
    return np.concatenate([array.view(as_bytes) for array in arrays]).view(arrays[0].dtype)


def select_segments(offsets: Indices, indices: Indices) -> tuple[Indices, Indices]:
    """Return the rows of the segments at `indices`, in that order, and their new offsets."""
    lengths = offsets[indices + 1] - offsets[indices]
    new_offsets = compute_offsets(lengths)
    shifts = np.repeat(offsets[indices] - new_offsets[:-1], lengths)
    return shifts + np.arange(new_offsets[-1]), new_offsets


@jit
def copy_segments(points: Points, starts: Indices, stops: Indices) -> tuple[Points, Indices]:
    """Return the ranges `points[starts[i]:stops[i]]` end to end, and their offsets."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    for index in range(len(starts)):
        offsets[index + 1] = offsets[index] + stops[index] - starts[index]
    output = np.empty(offsets[-1], points.dtype)
    for index in range(len(starts)):
        source, target = points[starts[index] : stops[index]], output[offsets[index] :]
        for row in range(len(source)):
            target[row] = source[row]
    return output, offsets


@dataclass(frozen=True, slots=True)
class CurveBatch:
    """Concatenated light curves.

    Attributes:
        points: `POINT` records.
        offsets: Curve `i` is `points[offsets[i]:offsets[i + 1]]`.
        context: One `CONTEXT` row for each curve.
    """

    points: Points
    offsets: Indices
    context: NDArray[np.void]

    @classmethod
    def join(cls, points: Sequence[Points], context: NDArray[np.void]) -> Self:
        """Build a batch from one array of `points` and one `context` row for each curve."""
        # Joining bytes is many times faster than concatenating small structured arrays.
        joined = np.frombuffer(bytearray().join([array.tobytes() for array in points]), POINT)
        return cls(joined, compute_offsets([len(array) for array in points]), context)

    @classmethod
    def concatenate(cls, batches: Sequence[CurveBatch]) -> Self:
        """Build a batch from the curves of one or more `batches`."""
        return cls(
            concatenate_records([batch.points for batch in batches]),
            compute_offsets(np.concatenate([np.diff(batch.offsets) for batch in batches])),
            concatenate_records([batch.context for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.context)

    def get_points(self, index: int) -> Points:
        """Return a view of the points of the curve at `index`."""
        return self.points[self.offsets[index] : self.offsets[index + 1]]

    def where(self, mask: NDArray[np.bool_]) -> CurveBatch:
        """Return the same curves with only the points for which `mask` is true."""
        if len(mask) != len(self.points):
            raise ValueError(f"mask must have {len(self.points)} elements, got {len(mask)}")
        return CurveBatch(*_compress_segments(self.points, self.offsets, mask), self.context)

    def select_time_range(self, low_mjd: ArrayLike, high_mjd: ArrayLike) -> CurveBatch:
        """Keep the points in [`low_mjd`, `high_mjd`]. Each bound is a scalar or one per curve."""
        low, high = (
            np.repeat(np.broadcast_to(mjd, len(self)), np.diff(self.offsets))
            for mjd in (low_mjd, high_mjd)
        )
        return self.where((self.points["mjd"] >= low) & (self.points["mjd"] <= high))

    def take(self, indices: Indices) -> CurveBatch:
        """Return the curves at `indices`, in that order."""
        segments = copy_segments(self.points, self.offsets[indices], self.offsets[indices + 1])
        return CurveBatch(*segments, self.context.take(indices))

    def canonicalize(self) -> CurveBatch:
        """Sort each curve, remove exact duplicates and keep its latest `MAX_POINTS` points.

        Equal sets of points give equal bytes, whatever their order.
        """
        return CurveBatch(*_canonicalize_points(self.points, self.offsets), self.context)


@jit
def is_before(left: np.void, right: np.void) -> bool:
    """Compare two points in canonical order: time, band, kind, error, then descending flux."""
    if left["mjd"] != right["mjd"]:
        return bool(left["mjd"] < right["mjd"])
    if left["band"] != right["band"]:
        return bool(left["band"] < right["band"])
    if left["kind"] != right["kind"]:
        return bool(left["kind"] < right["kind"])
    if left["flux_err_njy"] != right["flux_err_njy"]:
        return bool(left["flux_err_njy"] < right["flux_err_njy"])
    return bool(left["flux_njy"] > right["flux_njy"])


@jit
def sort_points(points: Points, scratch: Points, run_starts: Indices) -> None:
    """Sort `points` in place, in canonical order.

    This is a natural merge sort, since a packet or a stored history is a few sorted runs.

    Args:
        points: Records with at least the fields of `POINT`.
        scratch: An array of the same type and at least the same length.
        run_starts: Scratch space for 64 indices. Run lengths at least halve along this stack.
    """
    depth, stop = 0, 0
    while stop < len(points):
        run_starts[depth] = stop
        depth, stop = depth + 1, stop + 1
        while stop < len(points) and not is_before(points[stop], points[stop - 1]):
            stop += 1
        while depth > 1:
            start, middle = run_starts[depth - 2], run_starts[depth - 1]
            if stop < len(points) and middle - start > 2 * (stop - middle):
                break
            for index in range(stop - middle):
                scratch[index] = points[middle + index]
            left, right = middle - 1, stop - middle - 1
            while right >= 0:
                if left >= start and is_before(scratch[right], points[left]):
                    points[left + right + 1] = points[left]
                    left -= 1
                else:
                    points[left + right + 1] = scratch[right]
                    right -= 1
            depth -= 1


@jit
def keep_latest_points(points: Points, start: int, stop: int) -> int:
    """Cut the sorted `points[start:stop]` to the last `MAX_POINTS` in place; return the new end."""
    excess = stop - start - MAX_POINTS
    if excess <= 0:
        return stop
    for row in range(start, start + MAX_POINTS):
        points[row] = points[row + excess]
    return stop - excess


@jit
def _compress_segments(
    points: Points, offsets: Indices, mask: NDArray[np.bool_]
) -> tuple[Points, Indices]:
    output, new_offsets, size = np.empty(mask.sum(), points.dtype), np.zeros_like(offsets), 0
    for segment in range(len(offsets) - 1):
        for row in range(offsets[segment], offsets[segment + 1]):
            if mask[row]:
                output[size] = points[row]
                size += 1
        new_offsets[segment + 1] = size
    return output[:size], new_offsets


@jit
def _canonicalize_points(points: Points, offsets: Indices) -> tuple[Points, Indices]:
    output, output_offsets = points.copy(), np.zeros(len(offsets), np.int64)
    scratch, run_starts = np.empty_like(points), np.empty(64, np.int64)
    size = 0
    for curve in range(len(offsets) - 1):
        sort_points(output[offsets[curve] : offsets[curve + 1]], scratch, run_starts)
        start = size
        for row in range(offsets[curve], offsets[curve + 1]):
            if size == start or is_before(output[size - 1], output[row]):
                output[size] = output[row]
                output[size]["flux_njy"] += np.float32(0.0)  # -0.0 and 0.0 must have equal bytes.
                size += 1
        output_offsets[curve + 1] = size = keep_latest_points(output, start, size)
    return output[:size], output_offsets
