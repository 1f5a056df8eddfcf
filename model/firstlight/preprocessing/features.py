"""The feature table, and the computation of the network's input: one row for each epoch.

A row depends on its own epoch, on earlier ones and on the time of the first detection. It never
depends on later points, on sky position or on when the survey began to watch.

Fluxes here are corrected for Milky Way dust, and are in units of the model's `flux_scale_njy`, a
typical flux error. The factors and offsets that follow a formula only bring a feature to order one.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstlight._utils.jit import jit
from firstlight.data.bands import BANDS, EXTINCTION_PER_EBV
from firstlight.data.curve_batch import Indices
from firstlight.inference.model_card import InputSettings
from firstlight.preprocessing.epochs import Epochs, group_epochs, select_age_range
from firstlight.preprocessing.screening import ScreenedBatch

# The feature table, of `model_card.FEATURE_VERSION`. docs/training.md describes each feature.
BAND_FEATURES = (
    "observation_kind",
    "snr",
    "log_variance",
    "relative_flux",
    "level",
    "relative_level",
    "level_precision",
    "relative_band_peak",
    "relative_mean_flux",
    "slope",
)
OBJECT_FEATURES = (
    "log_gap",
    "gap",
    "age",
    "log_age",
    "log_peak",
    "log_days_since_peak",
    "has_redshift",
    "redshift",
    "log_redshift",
    "log_luminosity",
    "rest_frame_age",
    "rest_frame_gap",
    "has_redshift_err",
    "log_redshift_err",
)
_BAND_ROW = np.dtype([(name, "f4") for name in BAND_FEATURES])
_FEATURE_ROW = np.dtype(
    [("bands", _BAND_ROW, len(BANDS)), *((name, "f4") for name in OBJECT_FEATURES)]
)
FEATURE_COUNT = len(BANDS) * len(BAND_FEATURES) + len(OBJECT_FEATURES)

# The network reads this much of an outburst; after that its answer stands.
MAX_DAYS = 200.0
MAX_EPOCHS = 128
MAX_LEAD_EPOCHS = 16

# As a share of the flux. Deep fields and bright sources reach an S/N that calibration does not
# support.
_ERROR_FLOOR = 0.015
# An upper limit says only that the flux lies somewhere below it.
_LIMIT_ERROR_FACTOR = 2.5
# An upper limit this many of its sigmas below the source is taken for a failed subtraction.
_FALSE_LIMIT_SIGMAS = 8.0
# A band's level is a random walk. Its daily step has three parts: a share of the band's flux, a
# share of the object's peak, and a constant variance that lets a source rise from nothing.
_DRIFT_PER_FLUX, _DRIFT_PER_PEAK, _MIN_DRIFT_VARIANCE = 0.1, 0.02, 0.05
# The daily step, as a share of the peak, by which the level of an unobserved band loses precision.
_STALENESS_PER_PEAK = 0.05
# Added to each error of the mean flux, as a share of the peak, so that no one point dominates it.
_MEAN_FLUX_SCATTER = 0.1
# The first keeps two points of one night from giving a steep slope; the second is its memory.
_MIN_SLOPE_BASELINE_DAYS, _SLOPE_MEMORY_DAYS = 0.5, 3.0
_MAX_EBV = 2.0
_LOG_FLUX_PER_MAG = 0.921034
_PECULIAR_REDSHIFT = 0.003  # Added, since a smaller redshift says nothing of the distance.

_BAND_STATE = np.dtype(
    [
        ("gain", "f8"),  # From nJy to dust-corrected units of `flux_scale_njy`.
        ("level", "f8"),  # The Kalman estimate of the flux.
        ("symlog_level", "f8"),
        ("variance", "f8"),  # Of `level`; negative until the band is observed.
        ("updated_mjd", "f8"),
        ("slope", "f8"),
        ("peak", "f8"),
        ("weighted_flux_sum", "f8"),  # Since the first detection.
        ("weight_sum", "f8"),
    ]
)


class FeatureSequences(NamedTuple):
    """Sequences end to end: sequence `i` is the rows `offsets[i]:offsets[i + 1]`."""

    features: NDArray[np.float32]
    last_mjd: NDArray[np.float64]  # Of each epoch.
    offsets: Indices


def build_sequences(
    screened: ScreenedBatch, indices: Indices, inputs: InputSettings
) -> FeatureSequences:
    """Compute the feature sequences of the curves at `indices`, each of which needs a usable point.

    Args:
        screened: The result of `screen_curves` with the bands and threshold of `inputs`.
        indices: Positions in `screened`.
        inputs: The model's epoch window, lead time and flux scale.
    """
    curves, start_mjd = screened.usable, screened.get_start_mjd(indices)
    points, offsets = select_age_range(
        curves.points, curves.offsets, indices, start_mjd, -inputs.lead_days, MAX_DAYS
    )
    epochs, context = group_epochs(points, offsets, inputs.window_days), curves.context
    return _compute_sequences(epochs, start_mjd, context.take(indices), inputs.flux_scale_njy)


@jit
def compute_luminosity_distance(redshift: float) -> float:
    """Return it in units of c/H0, within a few per cent of flat Lambda-CDM up to redshift 2."""
    return redshift * (1 + redshift) / (1 + 0.29 * redshift)


@jit
def _compute_sequences(
    epochs: Epochs, start_mjd: NDArray[np.float64], context: NDArray[np.void], scale_njy: float
) -> FeatureSequences:
    features = np.zeros((len(epochs.mjd), FEATURE_COUNT), np.float32)
    last_mjd = np.empty(len(epochs.mjd))
    offsets = np.zeros(len(epochs.offsets), np.int64)
    for curve in range(len(start_mjd)):
        first, stop = epochs.offsets[curve], epochs.offsets[curve + 1]
        first_detection = first + np.searchsorted(epochs.last_mjd[first:stop], start_mjd[curve])
        first = max(first, first_detection - MAX_LEAD_EPOCHS)
        stop = min(stop, first + MAX_EPOCHS)
        offsets[curve + 1] = offsets[curve] + stop - first
        rows = slice(offsets[curve], offsets[curve + 1])
        last_mjd[rows] = epochs.last_mjd[first:stop]
        _compute_epoch_features(
            epochs, first, start_mjd[curve], context[curve], scale_njy, features[rows]
        )
    return FeatureSequences(features[: offsets[-1]], last_mjd[: offsets[-1]], offsets)


@jit
def _compute_epoch_features(
    epochs: Epochs,
    first_epoch: int,
    start_mjd: float,
    context: np.void,
    scale_njy: float,
    features: NDArray[np.float32],
) -> None:
    """Fill `features` with one curve's rows, from `first_epoch` on."""
    states = _create_band_states(context["mwebv"], scale_njy)
    records = features.reshape(-1).view(_FEATURE_ROW)
    peak, peak_mjd = 1.0, epochs.mjd[first_epoch]
    for step in range(len(features)):
        epoch = first_epoch + step
        mjd = epochs.mjd[epoch]
        for band in range(len(BANDS)):
            state = states[band]
            flux = epochs.flux_njy[epoch, band] * state["gain"]
            error = epochs.flux_err_njy[epoch, band] * state["gain"]
            if error == 0 or (flux == 0 and state["level"] > _FALSE_LIMIT_SIGMAS * error):
                continue
            variance = _compute_measurement_variance(flux, error)
            _update_level(state, mjd, flux, error, variance, peak)
            # Less one sigma, so that a noisy point does not become the peak.
            flux_lower_bound = state["level"] - math.sqrt(state["variance"])
            state["peak"] = max(state["peak"], flux_lower_bound)
            if flux_lower_bound > peak:
                peak, peak_mjd = flux_lower_bound, mjd
            if epochs.last_mjd[epoch] >= start_mjd:
                _update_mean_flux(state, flux, variance, peak)
            _write_measurement_features(records[step]["bands"][band], flux, variance, peak)
        for band in range(len(BANDS)):
            if states[band]["variance"] >= 0:
                _write_level_features(records[step]["bands"][band], states[band], mjd, peak)
        gap_days = mjd - epochs.mjd[epoch - 1] if step else 0.0
        _write_time_features(records[step], gap_days, mjd - start_mjd, peak, mjd - peak_mjd)
        if not math.isnan(context["redshift"]):
            _write_redshift_features(records[step], context, gap_days, mjd - start_mjd, scale_njy)


@jit
def _create_band_states(mwebv: float, scale_njy: float) -> NDArray[np.void]:
    states = np.zeros(len(BANDS), _BAND_STATE)
    ebv = 0.0 if math.isnan(mwebv) else min(mwebv, _MAX_EBV)
    for band, state in enumerate(states):
        state["gain"] = math.exp(_LOG_FLUX_PER_MAG * EXTINCTION_PER_EBV[band] * ebv) / scale_njy
        state["variance"] = -1.0
    return states


@jit
def _compute_measurement_variance(flux: float, error: float) -> float:
    return error**2 + (_ERROR_FLOOR * flux) ** 2 if flux else (_LIMIT_ERROR_FACTOR * error) ** 2


@jit
def _update_level(
    state: np.void, mjd: float, flux: float, error: float, variance: float, peak: float
) -> None:
    """Apply one Kalman update to a band's level, and follow it with the band's slope."""
    previous, days = state["level"], mjd - state["updated_mjd"]
    if state["variance"] < 0:
        state["level"], state["variance"] = flux, variance
    else:
        drift = (_DRIFT_PER_FLUX * max(previous, flux - error)) ** 2
        drift += (_DRIFT_PER_PEAK * peak) ** 2 + _MIN_DRIFT_VARIANCE
        kalman_gain = 1 - variance / (state["variance"] + days * drift + variance)
        state["level"] += kalman_gain * (flux - previous)
        state["variance"] = kalman_gain * variance
        flux_scale = abs(state["level"]) + abs(previous) + 2 * math.sqrt(variance)
        baseline_days = days + _MIN_SLOPE_BASELINE_DAYS
        rate = 20 * (state["level"] - previous) / flux_scale / baseline_days
        state["slope"] += (rate - state["slope"]) * baseline_days / (days + _SLOPE_MEMORY_DAYS)
    state["updated_mjd"], state["symlog_level"] = mjd, _apply_symlog(state["level"] / 2)


@jit
def _update_mean_flux(state: np.void, flux: float, variance: float, peak: float) -> None:
    weight = 1 / (variance + (_MEAN_FLUX_SCATTER * peak) ** 2)
    state["weighted_flux_sum"] += weight * flux
    state["weight_sum"] += weight


@jit
def _write_measurement_features(row: np.void, flux: float, variance: float, peak: float) -> None:
    row["observation_kind"] = 1.0 if flux else -1.0
    row["snr"] = _apply_symlog(flux / math.sqrt(variance)) / 2
    row["log_variance"] = min(max(math.log(variance) / 4, -1.5), 3.0)
    row["relative_flux"] = _normalize_by_peak(flux, peak)


@jit
def _write_level_features(row: np.void, state: np.void, mjd: float, peak: float) -> None:
    staleness = (mjd - state["updated_mjd"]) * (_STALENESS_PER_PEAK * peak) ** 2
    mean_flux = state["weighted_flux_sum"] / (state["weight_sum"] + 1e-30)
    row["level"] = state["symlog_level"] / 2
    row["relative_level"] = _normalize_by_peak(state["level"], peak)
    row["level_precision"] = 2 * peak / (peak + 3 * math.sqrt(state["variance"] + staleness))
    row["relative_band_peak"] = _normalize_by_peak(state["peak"], peak)
    row["relative_mean_flux"] = _normalize_by_peak(mean_flux, peak)
    row["slope"] = 3 * state["slope"] / (2 + abs(state["slope"]))


@jit
def _write_time_features(
    row: np.void, gap_days: float, age_days: float, peak: float, days_since_peak: float
) -> None:
    row["log_gap"] = _apply_symlog(gap_days)
    row["gap"] = min(gap_days, 40.0) / 10
    row["age"] = age_days / 40
    row["log_age"] = _apply_symlog(age_days) / 2
    row["log_peak"] = math.log(peak) - 2
    row["log_days_since_peak"] = _apply_symlog(days_since_peak / 5)


@jit
def _write_redshift_features(
    row: np.void, context: np.void, gap_days: float, age_days: float, scale_njy: float
) -> None:
    """Needs the row's `log_peak`."""
    redshift = context["redshift"]
    distance = compute_luminosity_distance(redshift + _PECULIAR_REDSHIFT)
    log_luminosity = row["log_peak"] + 2 + math.log(scale_njy * distance**2 / 400.0)
    row["has_redshift"] = 1.0
    row["redshift"] = 3 * (min(redshift, 2.0) - 0.5)
    row["log_redshift"] = math.log(redshift + _PECULIAR_REDSHIFT) + 1
    row["log_luminosity"] = min(max(log_luminosity, -6.0), 6.0)
    row["rest_frame_age"] = age_days / (1 + redshift) / 30
    row["rest_frame_gap"] = gap_days / (gap_days + 5 * (1 + redshift))
    if not math.isnan(context["redshift_err"]):
        row["has_redshift_err"] = 1.0
        row["log_redshift_err"] = math.log(context["redshift_err"] + 0.01) + 3


@jit
def _apply_symlog(value: float) -> float:
    """Return a function of `value` that is linear near zero and logarithmic far from it."""
    return math.copysign(math.log(1.0 + abs(value)), value)


@jit
def _normalize_by_peak(flux: float, peak: float) -> float:
    return 2 * min(max(flux / peak, -1.0), 2.0)
