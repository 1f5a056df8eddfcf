"""From labelled samples and simulated tables to a model directory."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firstlight._utils.progress import console
from firstlight.data.bands import BANDS
from firstlight.data.sample import Sample
from firstlight.data.taxonomy import OTHER, SUPERNOVA_CLASSES, TAXONOMY, get_top_level_class
from firstlight.errors import InputError
from firstlight.inference.classifier import Classifier
from firstlight.inference.model_card import InputSettings, ModelCard, Weights, list_shipped_models
from firstlight.training.checkpoint import Checkpoint
from firstlight.training.checks import require_bands, require_class_choice, require_labels
from firstlight.training.data_generator import TrainingData, TrainingDataGenerator
from firstlight.training.parent_comparison import compare_with_parent
from firstlight.training.provenance import require_foreign, save_training_objects
from firstlight.training.recipe import Recipe, normalize_setting_name
from firstlight.training.simulated_source import SimulatedTable
from firstlight.training.splits import require_disjoint, shuffle_samples, split_at_random

_MIN_TRAINING_OBJECTS = 10
_MIN_SUBCLASS_OBJECTS = 20  # A class below the top level with fewer counts as its parent.


def train_model(
    samples: Sequence[Sample],
    model_directory: Path,
    recipe: Recipe,
    *,
    survey: str,
    name: str,
    validation: Sequence[Sample] | None = None,
    borrowed: Sequence[Sample] = (),
    simulated: Sequence[SimulatedTable] = (),
    parent_directory: Path | None = None,
    resume: bool = False,
    data_name: str = "",
) -> ModelCard:
    """Train a causal LSTM, write it into `model_directory`, and return its card.

    Args:
        samples: Labelled objects, of one survey or several.
        model_directory: Also holds the checkpoint while the run lasts.
        recipe: The run's settings.
        survey: The survey whose alerts the model is for.
        name: The first part of the model's id.
        validation: By default, `recipe.validation_share` of `samples`.
        borrowed: Another survey's supernovae, to be observed on the nights of `samples`.
        simulated: Tables from `firstlight simulate`.
        parent_directory: A model to fine-tune. Its weights are kept unless the gain is real.
        resume: Continue from the checkpoint, if there is one.
        data_name: Names the data in the card.

    Raises:
        InputError: Before any training, if the data cannot make a model.
    """
    parent = Classifier.load(parent_directory) if parent_directory else None
    data = _split_data(TrainingData(samples, validation or (), borrowed, simulated), recipe)
    card = ModelCard(
        name=name,
        survey=survey,
        classes=_choose_classes(data, recipe, parent),
        inputs=_choose_inputs(data, recipe, parent if parent and parent.survey == survey else None),
        context_parameters=_find_context_parameters(survey, parent),
        training={
            "data": data_name,
            "objects": dict(Counter(s.truth.finest_class for s in data.training if s.truth)),
            "validation_objects": len(data.validation),
            "borrowed_objects": len(data.borrowed),
            "simulated_objects": sum(table.curve_count for table in simulated),
            "started_from": parent.model_id if parent else None,
            "recipe": recipe.model_dump(),
        },
    )
    checkpoint = Checkpoint(model_directory, card, resume)
    generator = TrainingDataGenerator(data, card, recipe)
    card, weights = _fit_and_calibrate(card, generator, recipe, parent, checkpoint)
    if (
        parent
        and recipe.gain_confidence
        and set(card.inputs.bands) <= set(parent.card.inputs.bands)
    ):
        card, weights = _keep_better_model(parent, Classifier(card, weights), generator, recipe)
    card = card.save(model_directory, weights)
    seen = [*data.training, *data.validation, *data.borrowed]
    save_training_objects(model_directory, seen, parent_directory, [t.path for t in simulated])
    checkpoint.delete()
    return card


def _split_data(data: TrainingData, recipe: Recipe) -> TrainingData:
    """Check `data`, drop its unusable objects, and set validation objects aside if it has none."""
    everything = [*data.training, *data.validation]
    if everything or not data.simulated:
        require_labels(everything)
    names = {get_top_level_class(n) for t in data.simulated for n in t.labels}
    classes = require_class_choice(names | {s.truth.label for s in data.training if s.truth})
    require_disjoint(everything)
    require_bands(everything, BANDS, "firstlight")
    borrowed = data.borrowed
    if borrowed:
        require_foreign(borrowed, everything)
        require_labels(borrowed)
        types = [name for name in classes if name in SUPERNOVA_CLASSES]
        if not (borrowed := shuffle_samples(_select_usable(borrowed, types), recipe.seed)):
            raise InputError(f"no borrowed object is of the data's classes ({', '.join(types)})")
    training = shuffle_samples(_select_usable(data.training, classes), recipe.seed)
    validation = _select_usable(data.validation, classes)
    if not data.validation:
        validation, training = split_at_random(training, recipe.validation_share, recipe.seed)
    count = len(training) + sum(table.curve_count for table in data.simulated)
    if count < _MIN_TRAINING_OBJECTS or not (validation or data.simulated):
        raise InputError(
            f"{count} training and {len(validation)} validation objects are too few: "
            f"at least {_MIN_TRAINING_OBJECTS} and 1 are needed"
        )
    if not training and (validation or borrowed):
        raise InputError("--validation and --borrow need training objects that are not simulated")
    return TrainingData(training, validation, borrowed, data.simulated)


def _select_usable(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    return [s for s in samples if len(s.curve) and s.truth and s.truth.label in classes]


def _choose_classes(
    data: TrainingData, recipe: Recipe, parent: Classifier | None
) -> tuple[str, ...]:
    truths = [sample.truth for sample in data.training if sample.truth]
    counts = Counter(truth.finest_class for truth in truths)
    simulated = {name for table in data.simulated for name in table.labels}
    subtypes = {normalize_setting_name(truth.subtype or "") for truth in truths}
    names = simulated | {truth.label for truth in truths}
    if unknown := set(recipe.class_weights) - {OTHER, *names, *counts, *subtypes}:
        raise InputError(f"a class weight names {', '.join(unknown)}, which the data does not have")
    names |= {name for name, count in counts.items() if count >= _MIN_SUBCLASS_OBJECTS}
    names |= set(parent.card.classes if parent else ())
    names |= {OTHER} if recipe.variable_share and truths else set()
    return tuple(name for name in TAXONOMY if name in names)


def _choose_inputs(data: TrainingData, recipe: Recipe, parent: Classifier | None) -> InputSettings:
    """Return the input settings; a `parent` of the same survey gives the bands and flux scale."""
    samples = [*data.training, *data.validation]
    if parent:
        require_bands(samples, parent.card.inputs.bands, f"the model {parent.model_id}")
        bands, flux_scale_njy = set(parent.card.inputs.bands), parent.card.inputs.flux_scale_njy
    else:
        bands = set(require_bands(samples, BANDS, "firstlight"))
        bands.update(*(table.bands for table in data.simulated))
        points = [s.curve.points for s in samples] or [data.simulated[0].read_chunk(0)[0].points]
        median_error = np.median(np.concatenate([p["flux_err_njy"] for p in points]))
        flux_scale_njy = float(f"{median_error:.3g}")
    return InputSettings(
        bands="".join(band for band in BANDS if band in bands),
        window_days=recipe.window_hours / 24,
        detection_snr=recipe.detection_snr,
        lead_days=recipe.lead_days,
        flux_scale_njy=recipe.flux_scale_njy or flux_scale_njy,
    )


def _find_context_parameters(survey: str, parent: Classifier | None) -> dict[str, object]:
    """Return those of `parent` if it is for `survey`, else those of the survey's shipped model."""
    if parent and parent.survey == survey and parent.card.context_parameters:
        return parent.card.context_parameters
    return (
        Classifier.load(survey).card.context_parameters if survey in list_shipped_models() else {}
    )


def _fit_and_calibrate(
    card: ModelCard,
    generator: TrainingDataGenerator,
    recipe: Recipe,
    parent: Classifier | None,
    checkpoint: Checkpoint,
) -> tuple[ModelCard, Weights]:
    # Only now, since TensorFlow takes seconds to import.
    from firstlight.training.calibration import ValidationSet
    from firstlight.training.loop import fit_network

    source_names = [source.name for source in generator.sources]
    validation = ValidationSet(generator.draw_validation(), source_names, card, recipe)
    initial_weights = parent.weights if parent else {}
    weights = fit_network(card, generator, validation, recipe, initial_weights, checkpoint)
    update = {
        "class_prior": validation.compute_class_prior(),
        "unpublished_classes": validation.find_unpublished_classes(weights),
        "training": card.training | {"history": checkpoint.progress.history},
    }
    return card.model_copy(update=update), weights


def _keep_better_model(
    parent: Classifier, tuned: Classifier, generator: TrainingDataGenerator, recipe: Recipe
) -> tuple[ModelCard, Weights]:
    """Return `tuned` if its gain is real, and otherwise `parent` under the new name."""
    comparison = compare_with_parent(parent, tuned, generator.draw_validation(with_variables=False))
    is_parent_kept = not comparison.is_real_gain(recipe.gain_confidence)
    console.print(comparison.describe())
    figures = {name: v for name, v in comparison._asdict().items() if math.isfinite(v)}
    training = tuned.card.training | {"parent_comparison": figures, "parent_kept": is_parent_kept}
    if not is_parent_kept:
        return tuned.card.model_copy(update={"training": training}), tuned.weights
    console.print(
        f"That gain is not significant, so the model keeps the weights of {parent.model_id}. "
        "To save the fine-tuned weights regardless, add --set gain_confidence=0."
    )
    update = tuned.card.model_dump(include={"name", "survey", "context_parameters"})
    return parent.card.model_copy(update=update | {"training": training}), parent.weights
