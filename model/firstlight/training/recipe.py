"""The settings of a training run."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from firstlight.data.sample import Sample
from firstlight.data.surveys import get_training_defaults
from firstlight.errors import InputError
from firstlight.inference.classifier import Classifier
from firstlight.inference.model_card import Weights, count_layers
from firstlight.simulation.alert_views import AlertView

# The settings that describe a survey's data, as opposed to the model and its fitting.
_DATA_SETTINGS = {
    *("views", "validation_view", "alert_snr", "lead_days", "template_share", "lost_share"),
    *("cadence_shift_days", "dust_ebv", "redshift_reach", "mark_redrawn"),
}


class Recipe(BaseModel):
    """The settings of a run. Each is an option of `train --set`, described in docs/training.md."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = Field(0, ge=0)
    passes: int = Field(60, ge=1)
    patience: int = Field(40, ge=1)
    validation_share: float = Field(0.1, gt=0, lt=1)
    class_weights: dict[str, PositiveFloat] = {}
    gain_confidence: float = Field(0.99, ge=0, lt=1)

    units: int = Field(64, ge=4, le=512)
    layers: int = Field(2, ge=1, le=4)
    lanes: int = Field(32, ge=1, le=1024)
    learning_rate: float = Field(0.012, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    teachers: int = Field(0, ge=0, le=16)
    teacher_passes: int | None = Field(None, ge=1)

    window_hours: float = Field(1.0, gt=0)
    detection_snr: float = Field(4.0, gt=0)
    lead_days: float = Field(30.0, ge=0)
    flux_scale_njy: float | None = Field(None, gt=0)

    survey_draws: dict[str, PositiveFloat] = {}
    simulated_draws: int | None = Field(None, ge=1)
    borrowed_draws: float = Field(2.0, gt=0, le=20)
    views: dict[AlertView, PositiveFloat] = {"all": 0.9, "detections": 0.1}
    validation_view: AlertView = "all"
    alert_snr: float = Field(4.0, gt=0)
    redshift_share: float = Field(0.55, ge=0, le=1)
    template_share: float = Field(0.6, ge=0, le=1)
    variable_share: float = Field(0.04, ge=0, lt=1)
    artifact_scale: float = Field(0.6, ge=0, le=4)
    early_caution: float = Field(0.0, ge=0)
    mark_redrawn: bool = False
    mark_simulated: bool = False
    lost_share: float = Field(0.0, ge=0, lt=1)
    cadence_shift_days: float = Field(8.0, ge=0)
    dust_ebv: float = Field(0.0, ge=0)
    redshift_reach: float = Field(1.0, ge=1)

    def adapt_to_survey(self, survey: str | None) -> Self:
        """Return this recipe with the data settings that are the defaults of `survey`."""
        defaults = Recipe(**get_training_defaults(survey or ""))
        return self.model_copy(update=defaults.model_dump(include=_DATA_SETTINGS))


def normalize_setting_name(text: str) -> str:
    """Return `text` in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[-\s]+", "_", text.strip().lower())


def build_recipe(survey: str, parent: Classifier | None = None, **changes: Any) -> Recipe:
    """Return the defaults of `survey` with `changes`; raise InputError for an invalid one.

    Fine-tuning keeps the network size of `parent`, unless it is teachers that are fine-tuned.
    """
    size = {}
    if parent:
        if parent.card.architecture != "causal-lstm":
            raise InputError(f"{parent.model_id} is not a causal LSTM: it cannot be fine-tuned")
        size = get_network_size(parent.weights)
    try:
        recipe = Recipe(**get_training_defaults(survey) | size | changes)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"training setting {first['loc'][0]}: {first['msg']}, got {first['input']!r}"
        ) from error
    if parent and not recipe.teachers and recipe.model_dump(include=set(size)) != size:
        raise InputError(
            f"fine-tuning keeps the size of {parent.model_id}: {size}. "
            "For another size, add --set teachers=1"
        )
    return recipe


def get_network_size(weights: Weights) -> dict[str, int]:
    """Return the `Recipe` fields that decide the shapes of `weights`."""
    return {"units": weights["embed_kernel"].shape[1], "layers": count_layers(weights)}


def parse_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. A value such as `all=0.9,limits=0.1` is itself a set of pairs."""
    settings: dict[str, Any] = {}
    for pair in pairs:
        name, separator, value = pair.partition("=")
        if not separator:
            raise InputError(f"{pair!r} is not NAME=VALUE")
        name = normalize_setting_name(name)
        settings[name] = parse_settings(value.split(",")) if "=" in value else value.strip()
    return settings


def parse_class_weights(text: str, samples: Sequence[Sample]) -> dict[str, Any]:
    """Parse `ia=1,ibc=3`, or return the weights that balance `samples` for `balanced`."""
    if text.lower() != "balanced":
        return parse_settings(text.split(","))
    counts = Counter(sample.truth.label for sample in samples if sample.truth)
    return {label: counts.total() / len(counts) / count for label, count in counts.items()}
