import numpy as np
import pytest

from firstlight import InputError, LightCurve
from firstlight.data.sample import Sample, Truth
from firstlight.inference.model_card import InputSettings, ModelCard
from firstlight.training.augmentation import draw_curves
from firstlight.training.data_generator import TrainingData, TrainingDataGenerator
from firstlight.training.dataset import BORROWED, OWN, REDRAWN, LabelEncoder, build_dataset
from firstlight.training.recipe import build_recipe
from tests.support.supernovae import make_columns, make_labelled_samples

INPUTS = InputSettings(
    bands="gr", window_days=1 / 24, detection_snr=4, lead_days=30, flux_scale_njy=500
)
CARD = ModelCard(name="toy", survey="toy", classes=("ia", "ii", "other"), inputs=INPUTS)
ENCODER = LabelEncoder(CARD.classes, [], {})


def make_other_survey(peak_njy, error_njy=10.0, survey=None):
    """Return Type Ia that are observed a year later, and by default 50 times deeper."""
    samples = []
    for seed in range(4):
        values = make_columns(seed, peak_njy=peak_njy, error_njy=error_njy)
        values["mjd"] += 365
        curve = LightCurve(**values, object_id=f"deep{seed}", survey=survey)
        samples.append(Sample(curve, Truth("ia", redshift=0.5)))
    return samples


def create_generator(samples, borrowed=(), **settings):
    data = TrainingData(samples, (), borrowed)
    return TrainingDataGenerator(data, CARD, build_recipe("toy", **settings))


def test_borrowed_supernova_keeps_its_brightness_and_takes_nights_and_noise_of_survey():
    recipe = build_recipe("toy", cadence_shift_days=0, redshift_reach=3)
    survey = build_dataset(make_labelled_samples(20), INPUTS, ENCODER)
    lender = build_dataset(make_other_survey(4_000.0), INPUTS, ENCODER)
    indices = np.arange(48) % 4
    curves, targets = draw_curves(lender, indices, recipe, np.random.default_rng(0), survey)
    assert set(targets["origin"]) == {BORROWED}
    assert np.isin(curves.points["mjd"], survey.points["mjd"]).all()
    assert np.median(curves.points["flux_err_njy"]) == pytest.approx(500, rel=0.1)
    bright = [np.sort(curves.get_points(index)["flux_njy"])[-3] for index in range(48)]
    assert np.median(bright) == pytest.approx(lender.points["flux_njy"].max(), rel=0.15)


def test_only_classes_that_the_lender_has_are_borrowed():
    generator = create_generator(make_labelled_samples(20), make_other_survey(4_000.0))
    targets = generator.generate_examples(np.random.default_rng(0)).targets
    borrowed = targets[targets["origin"] == BORROWED]
    assert (set(borrowed["label"]), set(borrowed["index"])) == ({0}, {20, 21, 22, 23})


@pytest.mark.parametrize(("peak_njy", "error_njy"), [(100.0, 10.0), (1e5, 5000.0)])
def test_borrowing_faint_or_noisy_supernovae_is_refused(peak_njy, error_njy):
    with pytest.raises(InputError, match="too faint, from a shallower survey"):
        create_generator(make_labelled_samples(20), make_other_survey(peak_njy, error_njy))


@pytest.mark.parametrize("is_marked", [True, False])
def test_supernovae_and_variables_are_marked_as_redrawn_in_the_same_share(is_marked):
    settings = {"mark_redrawn": is_marked, "template_share": 0.7, "variable_share": 0.5}
    generator = create_generator(make_labelled_samples(20), **settings)
    targets = generator.generate_examples(np.random.default_rng(0)).targets
    for label in range(3):
        share = np.mean(targets["origin"][targets["label"] == label] == REDRAWN)
        assert share == pytest.approx(0.7 * is_marked, abs=0.06)


def test_only_redrawn_curves_lose_points_to_false_limits():
    recipe = build_recipe("toy", mark_redrawn=True, lost_share=0.1)
    dataset = build_dataset(make_labelled_samples(20), INPUTS, ENCODER)
    curves, targets = draw_curves(dataset, np.arange(1000) % 20, recipe, np.random.default_rng(0))
    origin = np.repeat(targets["origin"], np.diff(curves.offsets))
    is_limit = curves.points["flux_njy"] == 0
    assert is_limit[origin == REDRAWN].mean() == pytest.approx(0.1, abs=0.02)
    assert not is_limit[origin == OWN].any()


def test_caution_about_variable_sources_decays_with_each_detection():
    settings = {"variable_share": 0.5, "views": {"detections": 1}}
    samples = make_labelled_samples(20, bands="g")
    examples, baseline = (
        create_generator(samples, early_caution=caution, **settings).generate_examples(
            np.random.default_rng(0)
        )
        for caution in (8, 0)
    )
    factors = (examples.rows.weight + 1e-9) / (baseline.rows.weight + 1e-9)
    weights = np.split(factors, examples.offsets[1:-1])
    by_label = list(zip(examples.targets["label"], weights, strict=True))
    assert all((weight == 1).all() for label, weight in by_label if label != 2)
    variables = [weight[:5] for label, weight in by_label if label == 2 and len(weight) >= 5]
    assert np.median(variables, axis=0) == pytest.approx([9, 9, 5, 3, 2])


def test_each_survey_of_mixed_data_keeps_its_own_nights_and_settings():
    samples = [*make_labelled_samples(20), *make_other_survey(4_000.0, survey="ztf")]
    generator = create_generator(samples, survey_draws={"ztf": 10}, variable_share=0)
    own, ztf = generator.sources
    assert (own.recipe.lost_share, ztf.recipe.lost_share) == (0, 0.12)
    curves, _ = ztf.draw_training(np.random.default_rng(0))
    assert len(curves) == 40
    assert curves.points["mjd"].min() >= 60365


def test_surveys_with_different_class_mixes_are_weighted_to_the_pooled_mix():
    own = make_labelled_samples(40)
    ia, ii = ([s for s in own if s.truth.label == label] for label in ("ia", "ii"))
    other = [
        Sample(LightCurve(**make_columns(seed), object_id=f"z{seed}", survey="ztf"), Truth(label))
        for seed, label in enumerate(["ia"] * 4 + ["ii"] * 16)
    ]
    data = TrainingData([*ia[:16], *ii[:4], *other], [*ia[16:18], *ii[4:16]])
    generator = TrainingDataGenerator(data, CARD, build_recipe("toy", variable_share=0))

    def compute_ia_share(targets):
        return np.average(targets["label"] == 0, weights=targets["weight"])

    targets = generator.generate_examples(np.random.default_rng(0)).targets
    first, last = targets[:1500], targets[-1500:]
    assert [np.mean(t["label"] == 0) for t in (first, last)] == pytest.approx([0.8, 0.2], abs=0.03)
    assert [compute_ia_share(t) for t in (first, last)] == pytest.approx([0.5, 0.5], abs=0.03)
    assert compute_ia_share(generator.draw_validation().targets) == pytest.approx(0.5, abs=0.03)
