"""What alerts have reported about objects, and when: merged in any order, read as of any alert."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from firstlight._utils.jit import jit
from firstlight.data.context import ContextArray, accumulate_context, create_context, merge_context
from firstlight.data.curve_batch import (
    MAX_POINTS,
    POINT,
    CurveBatch,
    Indices,
    Points,
    compute_offsets,
    concatenate_records,
    copy_segments,
    select_segments,
)
from firstlight.data.units import Floats
from firstlight.data.variants import (
    DATED_POINT,
    canonicalize_dated_points,
    copy_point,
    resolve_variants,
    unite_points,
)

# The classifier needs about 100 bytes for each point of a call.
MAX_CHUNK_POINTS = 400_000
# Alerts with one trigger time are ordered by band, in steps far below any survey's cadence.
BAND_STEP_DAYS = 1e-9


@dataclass(frozen=True, slots=True)
class AlertHistory:
    """A batch of histories. Each holds one alert, or the merged alerts of one object.

    Attributes:
        points: `DATED_POINT` records, in canonical order within each history.
        offsets: History `i` has `points[offsets[i]:offsets[i + 1]]`.
        context: A `CONTEXT` row for each alert, in time order within each history.
        context_mjd: The time of the alert of each context row.
        context_offsets: The segments of `context`, as `offsets` are those of `points`.
    """

    points: Points
    offsets: Indices
    context: ContextArray
    context_mjd: Floats
    context_offsets: Indices

    @classmethod
    def from_alerts(cls, curves: CurveBatch, trigger_mjd: Floats) -> Self:
        """Build one history for each alert.

        Args:
            curves: Each alert's valid points, with its trigger first, and its context.
            trigger_mjd: The time of each trigger. For NaN, the alert's latest point is used.
        """
        points, alert_mjd = _date_points(curves.points, curves.offsets, trigger_mjd)
        points, offsets = canonicalize_dated_points(points, curves.offsets)
        return cls(points, offsets, curves.context, alert_mjd, np.arange(len(curves) + 1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, indices: Indices) -> AlertHistory:
        """Return a copy of the histories at `indices`, in that order."""
        starts, stops = self.offsets[indices], self.offsets[indices + 1]
        points, offsets = copy_segments(self.points, starts, stops)
        rows, context_offsets = select_segments(self.context_offsets, indices)
        context = self.context.take(rows)
        return AlertHistory(points, offsets, context, self.context_mjd[rows], context_offsets)

    def get_current_curves(self) -> CurveBatch:
        """Return each history's curve, with replaced variants marked `SUPERSEDED`."""
        context = merge_context(self.context, self.context_offsets)
        return CurveBatch(_resolve_histories(self.points, self.offsets), self.offsets, context)

    def unite(self, other: AlertHistory) -> tuple[AlertHistory, AlertHistory]:
        """Merge each history with that of `other` at the same index.

        Returns:
            The union, and `other` without the points that add nothing to `self`.
        """
        union, offsets, changes, change_offsets = _unite_histories(
            self.points, self.offsets, other.points, other.offsets
        )
        owners = np.concatenate((_get_context_owners(self), _get_context_owners(other)))
        mjd = np.concatenate((self.context_mjd, other.context_mjd))
        order = np.lexsort((mjd, owners))
        context = concatenate_records([self.context, other.context]).take(order)
        context_offsets = self.context_offsets + other.context_offsets
        return (
            AlertHistory(union, offsets, context, mjd[order], context_offsets),
            AlertHistory(
                changes, change_offsets, other.context, other.context_mjd, other.context_offsets
            ),
        )

    def prune_context(self) -> AlertHistory:
        """Drop repeated context rows, and those that add nothing to the alerts around them.

        The context as of each alert that was merged, and the current context, do not change.
        """
        owners, mjd = _get_context_owners(self), self.context_mjd
        is_distinct = np.ones(len(owners), np.bool_)
        is_distinct[1:] = _mark_different_records(self.context[1:], self.context[:-1])
        is_distinct[1:] |= (owners[1:] != owners[:-1]) | (mjd[1:] != mjd[:-1])
        owners, mjd = owners[is_distinct], mjd[is_distinct]
        context = self.context.compress(is_distinct)

        # These three masks compare each row with the next.
        has_next = owners[:-1] == owners[1:]
        is_simultaneous = np.append(has_next & (mjd[:-1] == mjd[1:]), False)
        merged = _merge_context_pairs(context[:-1], context[1:])
        is_overridden = (
            has_next & ~is_simultaneous[:-1] & ~_mark_different_records(merged, context[1:])
        )
        # An alert that does not override its predecessor, or has a simultaneous one, depends on
        # earlier rows. Its own row stays, so that the next pruning keeps those too.
        is_kept = np.ones(len(owners), np.bool_)
        is_kept[1:-1] = ~(is_overridden[:-1] & is_overridden[1:] & ~is_simultaneous[2:])
        offsets = compute_offsets(np.bincount(owners[is_kept], minlength=len(self)))
        context = context.compress(is_kept)
        return AlertHistory(self.points, self.offsets, context, mjd[is_kept], offsets)


def merge_histories(
    histories: AlertHistory,
    object_indices: Indices,
    object_count: int,
    stored: AlertHistory | None = None,
) -> AlertHistory:
    """Return one history for each object. Order, repetition and grouping do not affect its curves.

    Args:
        histories: Those of alerts, or earlier results.
        object_indices: The object of each of `histories`, in [0, `object_count`).
        object_count: The number of objects.
        stored: One history for each object, to merge as well.
    """
    if stored is None and np.array_equal(object_indices, np.arange(object_count)):
        return histories
    grouped = histories.take(np.argsort(object_indices, kind="stable"))
    bounds = compute_offsets(np.bincount(object_indices, minlength=object_count))
    points, offsets = canonicalize_dated_points(grouped.points, grouped.offsets[bounds])
    owners = object_indices[_get_context_owners(histories)]
    order = np.lexsort((histories.context_mjd, owners))
    context, context_mjd = histories.context.take(order), histories.context_mjd[order]
    merged = AlertHistory(points, offsets, context, context_mjd, grouped.context_offsets[bounds])
    return merged if stored is None else stored.unite(merged)[0]


def iter_curves_as_of(
    alerts: AlertHistory, merged: AlertHistory, object_indices: Indices
) -> Iterator[tuple[Indices, CurveBatch]]:
    """Yield alert indices, in order, and their curves, in chunks of about `MAX_CHUNK_POINTS`.

    The curve as of an alert has the alert's own points and context, and those of earlier alerts.

    Args:
        alerts: The result of `AlertHistory.from_alerts`.
        merged: One history for each object, which includes `alerts`.
        object_indices: The index in `merged` of each alert's object.
    """
    max_lengths = np.minimum(
        np.maximum(np.diff(merged.offsets)[object_indices], np.diff(alerts.offsets)), MAX_POINTS
    )
    # The last row is unknown, for the alerts that have no earlier one.
    running_context = concatenate_records(
        [accumulate_context(merged.context, merged.context_offsets), create_context(1)]
    )
    chunk_numbers = compute_offsets(max_lengths)[:-1] // MAX_CHUNK_POINTS
    for indices in np.split(np.arange(len(alerts)), np.flatnonzero(np.diff(chunk_numbers)) + 1):
        points, offsets, context_rows = _select_as_of(
            (alerts.points, alerts.offsets, alerts.context_mjd),
            (merged.points, merged.offsets, merged.context_mjd, merged.context_offsets),
            indices,
            object_indices[indices],
            max_lengths[indices].sum(),
        )
        earlier_context = running_context.take(context_rows)
        context = _merge_context_pairs(earlier_context, alerts.context.take(indices))
        yield indices, CurveBatch(points, offsets, context)


def mark_later_alerts(
    alerts: AlertHistory, rows: Indices, merged: AlertHistory
) -> NDArray[np.bool_]:
    """Return a mask of the objects whose context comes in part from a later or simultaneous alert.

    Args:
        alerts: The result of `AlertHistory.from_alerts`.
        rows: For each object, the index in `alerts` of the alert to compare with.
        merged: One history for each object, which includes `alerts`.
    """
    owners = _get_context_owners(merged)
    alert_mjd = alerts.context_mjd[rows[owners]]
    is_later = merged.context_mjd > alert_mjd
    ties = np.flatnonzero(merged.context_mjd == alert_mjd)
    own_context = alerts.context.take(rows[owners[ties]])
    is_later[ties] = _mark_different_records(merged.context.take(ties), own_context)
    return np.bincount(owners[is_later], minlength=len(merged)) > 0


def _mark_different_records(left: NDArray[np.void], right: NDArray[np.void]) -> NDArray[np.bool_]:
    """Return a mask of the rows whose bytes differ. Unlike `!=`, this treats NaN as equal."""
    as_bytes = f"S{left.itemsize}"
    return np.asarray(left.view(as_bytes) != right.view(as_bytes))


def _get_context_owners(histories: AlertHistory) -> Indices:
    return np.repeat(np.arange(len(histories)), np.diff(histories.context_offsets))


def _merge_context_pairs(left: ContextArray, right: ContextArray) -> ContextArray:
    order = np.arange(2 * len(left)).reshape(2, -1).T.ravel()
    pairs = concatenate_records([left, right]).take(order)
    return merge_context(pairs, np.arange(0, len(pairs) + 1, 2))


@jit
def _date_points(points: Points, offsets: Indices, trigger_mjd: Floats) -> tuple[Points, Floats]:
    dated, alert_mjd = np.empty(len(points), DATED_POINT), trigger_mjd.copy()
    for alert in range(len(alert_mjd)):
        start, stop = offsets[alert], offsets[alert + 1]
        if np.isnan(alert_mjd[alert]):
            alert_mjd[alert] = 0.0
            for row in range(start, stop):
                alert_mjd[alert] = max(alert_mjd[alert], points[row]["mjd"])
        elif stop > start and points[start]["mjd"] == alert_mjd[alert]:
            alert_mjd[alert] += points[start]["band"] * BAND_STEP_DAYS
        for row in range(start, stop):
            copy_point(points[row], dated[row])
            dated[row]["alert_mjd"] = alert_mjd[alert]
    return dated, alert_mjd


@jit
def _unite_histories(
    old: Points, old_offsets: Indices, new: Points, new_offsets: Indices
) -> tuple[Points, Indices, Points, Indices]:
    union, changes = np.empty(len(old) + len(new), DATED_POINT), np.empty_like(new)
    offsets, change_offsets = np.zeros_like(old_offsets), np.zeros_like(old_offsets)
    for index in range(len(offsets) - 1):
        size, change_count = unite_points(
            old[old_offsets[index] : old_offsets[index + 1]],
            np.inf,
            new[new_offsets[index] : new_offsets[index + 1]],
            union[offsets[index] :],
            changes[change_offsets[index] :],
        )
        offsets[index + 1] = offsets[index] + size
        change_offsets[index + 1] = change_offsets[index] + change_count
    return union[: offsets[-1]], offsets, changes[: change_offsets[-1]], change_offsets


@jit
def _resolve_histories(dated: Points, offsets: Indices) -> Points:
    points = np.empty(len(dated), POINT)
    for index in range(len(offsets) - 1):
        resolve_variants(dated[offsets[index] : offsets[index + 1]], points[offsets[index] :])
    return points


@jit
def _select_as_of(
    alerts: tuple[Points, Indices, Floats],
    merged: tuple[Points, Indices, Floats, Indices],
    alert_indices: Indices,
    object_indices: Indices,
    expected_size: int,
) -> tuple[Points, Indices, Indices]:
    """Return the curves' points and offsets, and each one's last earlier context row, or -1."""
    alert_points, alert_offsets, alert_mjd = alerts
    merged_points, merged_offsets, context_mjd, context_offsets = merged
    points = np.empty(expected_size, POINT)
    offsets, context_rows = np.zeros(len(alert_indices) + 1, np.int64), alert_indices.copy()
    union, changes = np.empty(2 * MAX_POINTS, DATED_POINT), np.empty(MAX_POINTS, DATED_POINT)
    for position, alert in enumerate(alert_indices):
        owner = object_indices[position]
        size, _ = unite_points(
            merged_points[merged_offsets[owner] : merged_offsets[owner + 1]],
            alert_mjd[alert],
            alert_points[alert_offsets[alert] : alert_offsets[alert + 1]],
            union,
            changes,
        )
        if offsets[position] + size > expected_size:
            raise ValueError("merged does not include the alerts")
        resolve_variants(union[:size], points[offsets[position] :])
        offsets[position + 1] = offsets[position] + size
        start, stop = context_offsets[owner], context_offsets[owner + 1]
        earlier_count = np.searchsorted(context_mjd[start:stop], alert_mjd[alert])
        context_rows[position] = start + earlier_count - 1 if earlier_count else -1
    return points[: offsets[-1]], offsets, context_rows
