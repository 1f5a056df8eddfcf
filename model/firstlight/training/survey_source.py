"""Training and validation curves from one survey's labelled objects."""

import math
from collections.abc import Sequence

import numpy as np

from firstlight.data.bands import BANDS
from firstlight.data.curve_batch import CurveBatch
from firstlight.data.sample import Sample
from firstlight.errors import InputError
from firstlight.inference.model_card import InputSettings
from firstlight.simulation.artifacts import ArtifactRates, apply_artifacts
from firstlight.training.augmentation import draw_curves
from firstlight.training.dataset import (
    LabelEncoder,
    LabelledCurves,
    build_dataset,
)
from firstlight.training.recipe import Recipe
from firstlight.training.variables import draw_variables

_MIN_DRAWS = 2000  # A small training set is drawn from several times in each pass.
_VALIDATION_REDRAWS = 3


class SurveySource:
    """One survey's objects, and those that it borrows.

    Args:
        name: The survey.
        samples: Its training objects, its validation objects, and the borrowed ones.
        inputs: The model's input settings.
        encoder: The run's classes and subtypes.
        recipe: The settings for this survey.
    """

    def __init__(
        self,
        name: str,
        samples: tuple[Sequence[Sample], Sequence[Sample], Sequence[Sample]],
        inputs: InputSettings,
        encoder: LabelEncoder,
        recipe: Recipe,
    ) -> None:
        training, validation, borrowed = samples
        self.name, self.recipe, self._encoder = name, recipe, encoder
        self._training = build_dataset(training, inputs, encoder)
        self._validation = build_dataset(validation, inputs, encoder) if validation else None
        self._lender = None
        if borrowed:
            all_bands = inputs.model_copy(update={"bands": BANDS})
            self._lender = build_dataset(borrowed, all_bands, encoder, len(training))
        default_draws = math.ceil(_MIN_DRAWS / len(training))
        self._draw_count = round(len(training) * recipe.survey_draws.get(name, default_draws))
        if borrowed and not len(self._draw_borrowed(np.random.default_rng(0))[0].curves.points):
            raise InputError(
                "no borrowed supernova would be detected on the data's nights: they are too "
                "faint, from a shallower survey, or in other bands"
            )

    def draw_training(self, rng: np.random.Generator) -> LabelledCurves:
        """Return one pass's curves, with artifacts."""
        dataset, recipe = self._training, self.recipe
        indices = np.resize(rng.permutation(len(dataset.targets)), self._draw_count)
        curves, targets = LabelledCurves.concatenate(
            [
                draw_curves(dataset, indices, recipe, rng),
                *draw_variables(dataset, len(indices), self._encoder, recipe, rng),
                *self._draw_borrowed(rng),
            ]
        )
        rates = ArtifactRates(*(recipe.artifact_scale * rate for rate in ArtifactRates()))
        return LabelledCurves(apply_artifacts(curves, rng, rates), targets)

    def draw_validation(self, with_variables: bool) -> list[LabelledCurves]:
        """Return the validation objects: as they are, or moved out to `recipe.redshift_reach`."""
        if (dataset := self._validation) is None:
            return []
        rng = np.random.default_rng(0)
        if self.recipe.redshift_reach > 1:
            indices = np.tile(np.arange(len(dataset.targets)), _VALIDATION_REDRAWS)
            drawn = draw_curves(dataset, indices, self.recipe, rng)
        else:
            curves = CurveBatch(dataset.points, dataset.offsets, dataset.context)
            drawn = LabelledCurves(curves, dataset.targets)
        count = len(drawn.targets) if with_variables else 0
        return [drawn, *draw_variables(dataset, count, self._encoder, self.recipe, rng)]

    def _draw_borrowed(self, rng: np.random.Generator) -> list[LabelledCurves]:
        """Draw the lender's objects in this survey's mix of classes."""
        if (lender := self._lender) is None:
            return []
        labels, indices = self._training.targets["label"], []
        for label, count in enumerate(np.bincount(labels) * self._draw_count / len(labels)):
            rows = np.flatnonzero(
                lender.template_info["exists"] & (lender.targets["label"] == label)
            )
            size = round(count * self.recipe.borrowed_draws) if len(rows) else 0
            indices.append(rng.choice(rows, size))
        return [draw_curves(lender, np.concatenate(indices), self.recipe, rng, self._training)]
