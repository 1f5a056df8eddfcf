"""A light curve by band, above the class probabilities as they stood after each epoch."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from firstlight.data.bands import BANDS
from firstlight.data.curve_batch import LIMIT, Points
from firstlight.data.light_curve import LightCurve, pack_curves
from firstlight.data.prediction import Prediction
from firstlight.data.taxonomy import IA, TAXONOMY, TOP_LEVEL_CLASSES
from firstlight.data.units import LIMIT_SIGMAS, convert_njy_to_mag
from firstlight.errors import InputError
from firstlight.inference.classifier import Classifier
from firstlight.inference.model_router import ModelRouter
from firstlight.preprocessing.screening import screen_curves

# Marker and line styles differ too, for greyscale print and colour-blind readers.
_BAND_COLOURS = ("#0072b2", "#009e73", "#d55e00", "#e69f00", "#cc79a7", "#555555")
_BAND_MARKERS = "^osDPX"
_LINE_STYLES = (("#1f3a93", "-"), ("#8e44ad", "--"), ("#b5651d", "-."), ("#7f8c8d", ":"))
_CLASS_STYLES = dict(zip(TOP_LEVEL_CLASSES, cycle(_LINE_STYLES), strict=False))
_MIN_MAGNITUDE_SNR = 3.0  # A fainter measurement is drawn as a limit.


def plot_light_curve(
    curve: LightCurve | Any,
    model: Classifier | str | Path | None = None,
    magnitudes: bool = False,
) -> Figure:
    """Classify `curve` after each epoch, and draw it above its class probabilities.

    Args:
        curve: A `LightCurve`, or a DataFrame, astropy Table or path that holds one object.
        model: A classifier, a shipped model's name or a model directory. The default is the
            shipped model of the curve's survey.
        magnitudes: Whether to draw AB magnitudes rather than fluxes in µJy.
    """
    classifier = Classifier.load(model) if isinstance(model, str | Path) else model
    if not isinstance(curve, LightCurve):
        from firstlight.readers import read_curve  # Imports pandas.

        curve = read_curve(curve, classifier.survey if classifier else None)
    if not (classifier := classifier or ModelRouter().get_classifier(curve.survey)):
        raise InputError(f"there is no model for the survey {curve.survey!r}: pass model=")
    return draw_light_curve(curve, classifier.predict_history(curve), magnitudes)


def draw_light_curve(
    curve: LightCurve, history: Sequence[Prediction], magnitudes: bool = False
) -> Figure:
    """Draw `curve` above its `history`, the result of `Classifier.predict_history(curve)`."""
    figure = Figure(figsize=(8, 5.4), dpi=130, layout="constrained")
    flux_axes, probability_axes = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    points = screen_curves(pack_curves([curve]), BANDS, detection_snr=5.0).usable.points
    _draw_photometry(flux_axes, points, magnitudes)
    _draw_probabilities(probability_axes, history)
    # An id comes from an alert: a dollar sign in it must not start a formula.
    name = f"{curve.object_id or 'Light curve'}"[:48]
    figure.suptitle(f"{name}: {_format_result(history)}", parse_math=False, fontsize=12)
    for axes in (flux_axes, probability_axes):
        axes.grid(alpha=0.2)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    probability_axes.ticklabel_format(axis="x", useOffset=False, style="plain")
    probability_axes.locator_params(axis="x", nbins=4)  # An MJD is a wide label.
    probability_axes.set_xlabel("MJD")
    return figure


def _draw_photometry(axes: Axes, points: Points, magnitudes: bool) -> None:
    flux_njy, error_njy = (points[n].astype(np.float64) for n in ("flux_njy", "flux_err_njy"))
    is_limit = points["kind"] == LIMIT
    if magnitudes:
        axes.set_ylabel("AB magnitude")
        axes.invert_yaxis()
        is_limit |= flux_njy < _MIN_MAGNITUDE_SNR * error_njy
        flux_njy[is_limit] = LIMIT_SIGMAS * error_njy[is_limit]
        values, errors = convert_njy_to_mag(flux_njy), 2.5 / np.log(10) * error_njy / flux_njy
    else:
        axes.set_ylabel("Flux (µJy)")
        axes.axhline(0, color="black", linewidth=0.5)
        flux_njy[is_limit] = LIMIT_SIGMAS * error_njy[is_limit]
        values, errors = flux_njy / 1000, error_njy / 1000
    for code, (band, colour) in enumerate(zip(BANDS, _BAND_COLOURS, strict=True)):
        if (rows := (points["band"] == code) & ~is_limit).any():
            axes.errorbar(
                points["mjd"][rows],
                values[rows],
                errors[rows],
                fmt=_BAND_MARKERS[code],
                color=colour,
                markersize=4,
                elinewidth=0.8,
                label=band,
            )
        if (rows := (points["band"] == code) & is_limit).any():
            axes.plot(
                points["mjd"][rows],
                values[rows],
                "v",
                color=colour,
                fillstyle="none",
                markersize=4,
                label=f"{band} limit",
            )


def _draw_probabilities(axes: Axes, history: Sequence[Prediction]) -> None:
    def get_column(name: str) -> np.ndarray:
        return np.array([getattr(prediction, name) for prediction in history], np.float64)

    axes.set_ylabel("Probability")
    axes.set_ylim(-0.04, 1.04)
    mjd = get_column("last_mjd")
    for name, (colour, style) in _CLASS_STYLES.items():
        if not np.isnan(values := get_column(f"p_{name}")).all():
            label = TAXONOMY[name].label
            # Steps: a result holds until the next epoch, and a slope would anticipate that epoch.
            axes.step(
                mjd, values, where="post", color=colour, linestyle=style, marker=".", label=label
            )
    p_ia, error = get_column("p_ia"), get_column("p_ia_err")
    low, high = np.clip(p_ia - error, 0, 1), np.clip(p_ia + error, 0, 1)
    axes.fill_between(mjd, low, high, step="post", color=_CLASS_STYLES[IA][0], alpha=0.15, lw=0)


def _format_result(history: Sequence[Prediction]) -> str:
    if not history:
        return "no points in the model's bands"
    last = history[-1].to_dict()
    if last["status"] == "declined":
        return f"declined ({last['reason'].replace('_', ' ')})"
    best = max(TOP_LEVEL_CLASSES, key=lambda name: last[f"p_{name}"] or 0.0)
    return f"P({TAXONOMY[best].label}) = {last[f'p_{best}']:.2f}, model {last['model_id']}"
