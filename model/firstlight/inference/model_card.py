"""A model directory: `model.json` describes the model, and `weights.npz` holds its arrays."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from firstlight.data.bands import BANDS
from firstlight.data.surveys import resolve_survey_name
from firstlight.data.taxonomy import TAXONOMY
from firstlight.errors import InputError

FORMAT_VERSION = 2
FEATURE_VERSION = 1  # Of the table in `preprocessing.features`.
SHIPPED_MODELS_DIRECTORY = Path(__file__).parents[1] / "models"

_CONTEXT_FILE = "context.json"

type Weights = dict[str, NDArray[np.float32]]


def count_layers(weights: Mapping[str, Any]) -> int:
    """Return the number of LSTM layers."""
    return sum(name.endswith("_recurrent") for name in weights)


class InputSettings(BaseModel):
    """How observations become a model's input. The field names are part of the model id."""

    model_config = ConfigDict(frozen=True)

    bands: str = Field(pattern=f"^[{BANDS}]+$")
    window_days: float = Field(gt=0)
    detection_snr: float = Field(gt=0)
    lead_days: float = Field(ge=0)  # Kept before the first detection.
    flux_scale_njy: float = Field(gt=0)


class ModelCard(BaseModel):
    """The content of `model.json`, and of `context.json` if the directory has one."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    format_version: int = FORMAT_VERSION
    feature_version: int = FEATURE_VERSION
    name: str
    model_id: str = ""  # The name and a digest of everything that decides a result.
    weights_sha256: str = ""
    survey: str
    architecture: Literal["causal-lstm", "paper"] = "causal-lstm"
    architecture_options: dict[str, Any] = {}
    classes: tuple[str, ...]  # Of the taxonomy, in the order of the network's outputs.
    # Classes without skill on validation objects. Their probability is reported as the parent's.
    unpublished_classes: tuple[str, ...] = ()
    class_prior: dict[str, float] = {}  # The mix that the probabilities assume.
    inputs: InputSettings
    context_parameters: dict[str, Any] = {}  # Of `inference.context_scorer`.
    training: dict[str, Any] = {}  # Data, settings and loss curves, for the reader.

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_versions(cls, data: Any) -> Any:
        for kind, latest in ("format", FORMAT_VERSION), ("feature", FEATURE_VERSION):
            version = data.get(f"{kind}_version") if isinstance(data, dict) else None
            if isinstance(version, int) and version > latest:
                raise ValueError(f"{kind}_version {version} is from a newer firstlight: upgrade")
        return data

    @field_validator("classes", "unpublished_classes")
    @classmethod
    def _require_known_classes(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in classes if name not in TAXONOMY]:
            raise ValueError(f"classes must be among {', '.join(TAXONOMY)}, got {unknown}")
        return classes

    @field_validator("survey")
    @classmethod
    def _resolve_survey(cls, survey: str) -> str:
        return resolve_survey_name(survey) or survey

    def with_digests(self, weights: Weights) -> Self:
        """Return a copy with the `model_id` and `weights_sha256` of this card and `weights`."""
        arrays = (name.encode() + weights[name].tobytes() for name in sorted(weights))
        digest = hashlib.sha256(b"".join(arrays)).hexdigest()
        fields = {"inputs", "classes", "architecture_options"}
        # Only where set, so that the ids of format 1 stay the same.
        fields |= {f for f in ("unpublished_classes", "context_parameters") if getattr(self, f)}
        suffix = hashlib.sha256((self.model_dump_json(include=fields) + digest).encode())
        model_id = f"{self.name}-{suffix.hexdigest()[:8]}"
        return self.model_copy(update={"model_id": model_id, "weights_sha256": digest})

    def save(self, model_directory: Path, weights: Weights) -> Self:
        """Write the card and `weights` into `model_directory`, and return the card with its id."""
        card = self.with_digests(weights).model_copy(update={"format_version": FORMAT_VERSION})
        model_directory.mkdir(parents=True, exist_ok=True)
        np.savez(model_directory / "weights.npz", allow_pickle=False, **weights)
        context_path = model_directory / _CONTEXT_FILE
        if card.context_parameters:
            context_path.write_text(json.dumps(card.context_parameters, indent=1) + "\n", "utf-8")
        else:
            context_path.unlink(missing_ok=True)
        card_json = card.model_dump_json(indent=1, exclude={"context_parameters"})
        (model_directory / "model.json").write_text(card_json + "\n", "utf-8")
        return card


def list_shipped_models() -> list[str]:
    """Return the names of the models that come with firstlight."""
    return sorted(path.parent.name for path in SHIPPED_MODELS_DIRECTORY.glob("*/model.json"))


def find_model_directory(name_or_directory: str | Path) -> Path:
    """Return a model's directory. A shipped name wins over a directory, which `./name` reaches."""
    if name_or_directory in list_shipped_models():
        return SHIPPED_MODELS_DIRECTORY / name_or_directory
    model_directory = Path(name_or_directory).expanduser()
    if not (model_directory / "model.json").is_file():
        raise InputError(
            f"{name_or_directory} is neither a shipped model ({', '.join(list_shipped_models())}) "
            "nor a directory with a model.json"
        )
    return model_directory.resolve()


def read_model(model_directory: Path) -> tuple[ModelCard, Weights]:
    """Return the card and weights in `model_directory`; raise InputError if they are damaged."""
    try:
        card = ModelCard.model_validate_json((model_directory / "model.json").read_bytes())
        if (context_path := model_directory / _CONTEXT_FILE).exists():
            parameters = json.loads(context_path.read_bytes())
            card = ModelCard.model_validate(card.model_dump() | {"context_parameters": parameters})
        with np.load(model_directory / "weights.npz", allow_pickle=False) as arrays:
            weights = dict(arrays)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, ("model.json", *first["loc"])))
        raise InputError(
            f"cannot load the model in {model_directory}: {location}: {first['msg']}"
        ) from error
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot load the model in {model_directory}: {error}") from error
    # The stored id is not trusted: an edited card is another model.
    identified = card.with_digests(weights)
    if card.weights_sha256 not in ("", identified.weights_sha256):
        raise InputError(f"model.json and weights.npz in {model_directory} do not belong together")
    return identified, weights
