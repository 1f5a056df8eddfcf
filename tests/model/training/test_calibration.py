import numpy as np
import pytest
from scipy.special import softmax

from firstlight.data.light_curve import pack_curves
from firstlight.inference.model_card import InputSettings, ModelCard
from firstlight.training.calibration import ValidationSet
from firstlight.training.dataset import TARGETS, LabelledCurves
from firstlight.training.forward_pass import EpochOutputs
from firstlight.training.recipe import Recipe
from firstlight.training.trainer import initialize_weights
from tests.support.supernovae import make_supernova

INPUTS = InputSettings(
    bands="gr", window_days=1 / 24, detection_snr=4, lead_days=30, flux_scale_njy=500
)
CARD = ModelCard(name="toy", survey="toy", classes=("ia", "ii"), inputs=INPUTS)


def test_a_small_source_counts_as_much_as_a_large_one():
    targets = np.zeros(2000, TARGETS)
    targets["index"], targets["weight"] = np.arange(2000), 1
    targets["source"][1800:] = 1
    targets["label"][1620:1900] = 1  # 90% Ia in the first source, and 50% in the second.
    curves = pack_curves([make_supernova(0)]).take(np.zeros(2000, np.int64))
    recipe = Recipe(units=4)
    validation = ValidationSet(LabelledCurves(curves, targets), ["a", "b"], CARD, recipe)
    weights = initialize_weights(recipe, 2, 1, {})
    ones = np.ones(len(validation._examples.rows.label))
    outputs = EpochOutputs(np.zeros((len(ones), 2)), ones, ones, ones, ones)
    offsets = validation.calibrate(weights, outputs)["class_bias"][0]
    assert softmax(offsets)[0] == pytest.approx(0.7, abs=0.01)
