"""An object's figure as PNG or PDF bytes, from a given curve or the worker's Redis."""

import io
import threading
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

from firstlight.data.light_curve import LightCurve
from firstlight.data.surveys import SURVEY_NAMES, list_survey_spellings, resolve_survey_name
from firstlight.errors import InputError
from firstlight.inference.classifier import Classifier
from firstlight.inference.model_router import ModelRouter
from firstlight_broker.storage.light_curve_store import LightCurveStore


class LightCurveRenderer:
    """Reads and draws light curves.

    Args:
        models: Give the probabilities.
        connect_store: Called on the first use of Redis, and again if it failed.
    """

    def __init__(self, models: ModelRouter, connect_store: Callable[[], LightCurveStore]) -> None:
        self._models = models
        self._get_store = cache(connect_store)
        self._draw_lock = threading.Lock()  # Matplotlib's fonts are shared between figures.

    def read_stored_curves(self, object_id: str, survey: str | None = None) -> list[LightCurve]:
        """Return the curves stored under `object_id`, in `survey` or else in any known survey."""
        model_surveys = [classifier.survey for classifier in self._models.list_classifiers()]
        surveys = (
            list_survey_spellings(survey) if survey else sorted({*SURVEY_NAMES, *model_surveys})
        )
        curves = self._get_store().read_many([(name, object_id) for name in surveys])
        return [curve for curve in curves if curve is not None]

    def render_figure(
        self,
        curve: LightCurve,
        file_format: str,
        magnitudes: bool = False,
        size_inches: tuple[float, float] | None = None,
    ) -> bytes:
        """Return the figure of `curve` as `png` or `pdf`, in fluxes or `magnitudes`."""
        from firstlight.plotting import draw_light_curve

        if (classifier := self._models.get_classifier(curve.survey)) is None:
            raise InputError(
                f"there is no model for the survey {curve.survey!r}: name one with --model"
            )
        history, output = classifier.predict_history(curve), io.BytesIO()
        with self._draw_lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # An id may be in any script.
            figure = draw_light_curve(curve, history, magnitudes)
            if size_inches:
                figure.set_size_inches(size_inches)
            figure.savefig(output, format=file_format.lower())
        return output.getvalue()


def read_file_curves(
    paths: list[Path],
    object_id: str | None,
    survey: str | None,
    model: str | None,
    bare_schema: Path | None,
) -> list[LightCurve]:
    """Return the curves in `paths` that match `object_id` and `survey`, where those are given.

    A file that names no survey is taken to be of `survey`, or else of that of `model`.
    """
    from firstlight_broker.files.inputs import read_inputs, require_surveys
    from firstlight_schemas.registry.resolver import SchemaResolver

    survey = resolve_survey_name(survey)
    default_survey = survey or (model and Classifier.load(model).survey)
    resolver = SchemaResolver(bare_schema=bare_schema)
    samples = read_inputs(paths, truth=False, survey=default_survey, resolver=resolver)
    samples = [sample for sample in samples if object_id in (None, sample.curve.object_id)]
    require_surveys(samples, "--survey")
    return [sample.curve for sample in samples if survey in (None, sample.curve.survey)]


def select_single_curve(curves: list[LightCurve], object_id: str | None, origin: str) -> LightCurve:
    """Return the only one of `curves`, or raise `InputError` with the flag that selects one."""
    if len(curves) == 1:
        return curves[0]
    if not curves:
        raise InputError(f"there is no object{f' {object_id!r}' if object_id else ''} in {origin}")
    if object_id:
        surveys = " and ".join(repr(curve.survey) for curve in curves)
        raise InputError(f"{object_id!r} is in the surveys {surveys}: choose one with --survey")
    raise InputError(
        f"there are {len(curves):,} objects in {origin}: "
        f"choose one with --object, such as {curves[0].object_id!r}"
    )
