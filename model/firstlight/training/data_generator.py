"""The examples of each training pass, and the validation curves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firstlight.data.sample import Sample
from firstlight.errors import InputError
from firstlight.inference.model_card import InputSettings, ModelCard
from firstlight.preprocessing.curve_shapes import MIN_DETECTIONS
from firstlight.preprocessing.screening import find_early_epoch_ends, screen_curves
from firstlight.simulation.alert_views import ALERT_VIEWS, apply_views
from firstlight.training.batches import Examples, make_examples
from firstlight.training.class_mix import compute_pooled_mix, reweight_to_mix
from firstlight.training.dataset import LabelEncoder, LabelledCurves
from firstlight.training.recipe import Recipe
from firstlight.training.simulated_source import SimulatedSource, SimulatedTable
from firstlight.training.survey_source import SurveySource

_MAX_SUBTYPES = 100
_MAX_DEFAULT_SIMULATED_DRAWS = 20_000  # Bounds the memory of a pass.
_HIDDEN_ERROR_SHARE, _HIDDEN_EXTINCTION_SHARE = 0.1, 0.3


@dataclass(frozen=True)
class TrainingData:
    """Everything that a run learns from, and validates on."""

    training: Sequence[Sample]
    validation: Sequence[Sample]
    borrowed: Sequence[Sample] = ()
    simulated: Sequence[SimulatedTable] = ()


class TrainingDataGenerator:
    """Draws from every source of `data`. If that mixes surveys, each keeps its own cadences."""

    def __init__(self, data: TrainingData, card: ModelCard, recipe: Recipe) -> None:
        counts = Counter(s.truth.subtype for s in (*data.training, *data.borrowed) if s.truth)
        subtypes = {name for name, _ in counts.most_common(_MAX_SUBTYPES) if name}
        subtypes.update(*(table.subtypes for table in data.simulated))
        self.encoder = LabelEncoder(card.classes, sorted(subtypes), recipe.class_weights)
        self._inputs, self._recipe = card.inputs, recipe
        self.sources: list[SurveySource | SimulatedSource] = []

        surveys = {sample.curve.survey or card.survey for sample in data.training}
        is_mixed = len(surveys | {table.survey for table in data.simulated}) > 1

        def select_recipe(survey: str | None) -> Recipe:
            return recipe.adapt_to_survey(survey) if is_mixed and survey != card.survey else recipe

        def select_samples(samples: Sequence[Sample], survey: str) -> list[Sample]:
            return [
                s for s in samples if len(surveys) == 1 or (s.curve.survey or card.survey) == survey
            ]

        borrower = card.survey if card.survey in surveys else min(surveys, default=None)
        for survey in sorted(surveys):
            training, validation = (
                select_samples(s, survey) for s in (data.training, data.validation)
            )
            samples = training, validation, data.borrowed if survey == borrower else ()
            self.sources.append(
                SurveySource(survey, samples, card.inputs, self.encoder, select_recipe(survey))
            )
        curve_count = sum(table.curve_count for table in data.simulated)
        draw_count = recipe.simulated_draws or min(curve_count, _MAX_DEFAULT_SIMULATED_DRAWS)
        for table in data.simulated:
            count = round(draw_count * table.curve_count / curve_count)
            self.sources.append(
                SimulatedSource(table, count, self.encoder, select_recipe(table.survey))
            )
        self._class_mix = None
        if len(self.sources) > 1:
            parts = self._draw_training(np.random.default_rng(recipe.seed))
            self._class_mix = compute_pooled_mix(parts, len(card.classes))

    def generate_examples(self, rng: np.random.Generator) -> Examples:
        """Return one pass's examples."""
        drawn = self._join_sources(self._draw_training(rng))
        if not len(drawn.targets):
            raise InputError("no training object has two detections")
        return make_examples(drawn, self._inputs, self._recipe.early_caution)

    def draw_validation(self, with_variables: bool = True) -> LabelledCurves:
        """Return every source's validation curves, under its `validation_view`.

        Curves that are marked as simulated count only if there are no others.
        """
        parts: list[LabelledCurves] = []
        for position, source in enumerate(self.sources):
            if parts and isinstance(source, SimulatedSource) and self._recipe.mark_simulated:
                break
            if drawn := source.draw_validation(with_variables):
                curves, targets = LabelledCurves.concatenate(drawn)
                views = np.full(len(curves), ALERT_VIEWS.index(source.recipe.validation_view))
                targets["source"] = position
                targets["index"] = targets["index"] * len(self.sources) + position
                parts.append(
                    LabelledCurves(apply_views(curves, views, source.recipe.alert_snr), targets)
                )
        return self._join_sources(parts)

    def _draw_training(self, rng: np.random.Generator) -> list[LabelledCurves]:
        return [
            _apply_stream_views(source.draw_training(rng), source.recipe, self._inputs, rng)
            for source in self.sources
        ]

    def _join_sources(self, parts: list[LabelledCurves]) -> LabelledCurves:
        if self._class_mix is not None:
            parts = [reweight_to_mix(part, self._class_mix) for part in parts]
        return LabelledCurves.concatenate(parts)


def _apply_stream_views(
    drawn: LabelledCurves, recipe: Recipe, inputs: InputSettings, rng: np.random.Generator
) -> LabelledCurves:
    """Hide what a stream may not deliver: faint points, the time before discovery, the host."""
    size, context = len(drawn.curves), drawn.curves.context
    shares = np.array([recipe.views.get(view, 0.0) for view in ALERT_VIEWS])
    views = rng.choice(len(ALERT_VIEWS), size, p=shares / shares.sum())
    curves = apply_views(drawn.curves, views, recipe.alert_snr)
    context["redshift"][rng.random(size) >= recipe.redshift_share] = np.nan
    context["redshift_err"][rng.random(size) < _HIDDEN_ERROR_SHARE] = np.nan
    context["mwebv"][rng.random(size) < _HIDDEN_EXTINCTION_SHARE] = np.nan

    screened = screen_curves(curves, inputs.bands, inputs.detection_snr)
    kept = np.flatnonzero(screened.summary["n_detections"] >= MIN_DETECTIONS)
    curves = screened.usable.take(kept)
    # A simulation may start watching at a fixed phase, which a random lead keeps from showing.
    lead_days = np.maximum(rng.uniform(-0.35, 1.0, len(kept)), 0) * recipe.lead_days
    # Late epochs are many and teach little, so half of the curves stop soon after the early epoch.
    extra_days = np.where(rng.random(len(kept)) < 0.5, rng.uniform(0, 10, len(kept)), np.inf)
    curves = curves.select_time_range(
        screened.get_start_mjd(kept) - lead_days, find_early_epoch_ends(curves) + extra_days
    )
    return LabelledCurves(curves, drawn.targets[kept])
