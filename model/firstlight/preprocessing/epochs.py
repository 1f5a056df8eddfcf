"""Grouping observations into epochs, for training and serving alike."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstlight._utils.jit import jit
from firstlight.data.bands import BANDS
from firstlight.data.curve_batch import Indices, Points, copy_segments

ONE_HOUR_DAYS = 1 / 24
# Some 0.1 s, so that rounding in an MJD does not decide the side of a point on the boundary.
_ROUNDING_DAYS = 1e-6


class Epochs(NamedTuple):
    """The epochs of many curves, end to end; the flux arrays have a column for each of `BANDS`."""

    mjd: NDArray[np.float64]
    last_mjd: NDArray[np.float64]
    flux_njy: NDArray[np.float32]  # Exactly 0 for an upper limit.
    flux_err_njy: NDArray[np.float32]  # 0 where the band was not observed.
    offsets: Indices


@jit
def select_age_range(
    points: Points,
    offsets: Indices,
    indices: Indices,
    start_mjd: NDArray[np.float64],
    min_days: float,
    max_days: float,
) -> tuple[Points, Indices]:
    """Cut the time-sorted curves at `indices` to [`min_days`, `max_days`] from `start_mjd`."""
    starts, stops = offsets[indices], offsets[indices + 1]
    for index, mjd in enumerate(start_mjd):
        while starts[index] < stops[index] and points[starts[index]]["mjd"] - mjd < min_days:
            starts[index] += 1
        while starts[index] < stops[index] and points[stops[index] - 1]["mjd"] - mjd > max_days:
            stops[index] -= 1
    return copy_segments(points, starts, stops)


@jit
def group_epochs(points: Points, offsets: Indices, window_days: float) -> Epochs:
    """Group time-sorted points in known bands.

    A point more than `window_days` after the current epoch's first point opens a new epoch, whose
    time is the mean of its points'. Points in one band are combined by inverse variance. Upper
    limits count only in a band that has no measurement.
    """
    mjd, last_mjd = np.empty(len(points)), np.empty(len(points))
    flux = np.zeros((len(points), len(BANDS)), np.float32)
    error = np.zeros((len(points), len(BANDS)), np.float32)
    epoch_offsets = np.zeros(len(offsets), np.int64)
    weight, weighted_flux, limit_weight = np.empty((3, len(BANDS)))
    count = 0
    for curve in range(len(offsets) - 1):
        row, stop = offsets[curve], offsets[curve + 1]
        while row < stop:
            first, first_mjd, elapsed_days = row, points[row]["mjd"], 0.0
            for band in range(len(BANDS)):
                weight[band] = weighted_flux[band] = limit_weight[band] = 0.0
            while row < stop and points[row]["mjd"] - first_mjd <= window_days + _ROUNDING_DAYS:
                point = points[row]
                inverse_variance = 1.0 / np.float64(point["flux_err_njy"]) ** 2
                if point["flux_njy"] == 0:
                    limit_weight[point["band"]] = max(limit_weight[point["band"]], inverse_variance)
                else:
                    weight[point["band"]] += inverse_variance
                    weighted_flux[point["band"]] += inverse_variance * point["flux_njy"]
                elapsed_days += point["mjd"] - first_mjd
                row += 1
            mjd[count] = first_mjd + elapsed_days / (row - first)
            last_mjd[count] = points[row - 1]["mjd"]
            for band in range(len(BANDS)):
                if weight[band] > 0:
                    flux[count, band] = weighted_flux[band] / weight[band]
                    error[count, band] = 1.0 / np.sqrt(weight[band])
                elif limit_weight[band] > 0:
                    error[count, band] = 1.0 / np.sqrt(limit_weight[band])
            count += 1
        epoch_offsets[curve + 1] = count
    return Epochs(mjd[:count], last_mjd[:count], flux[:count], error[:count], epoch_offsets)
