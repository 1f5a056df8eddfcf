"""The classifier: light curves in, predictions out."""

import pkgutil
import threading
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from firstlight.data.curve_batch import CurveBatch, Indices
from firstlight.data.light_curve import LightCurve, pack_curves
from firstlight.data.prediction import Prediction, PredictionBatch
from firstlight.data.units import Floats
from firstlight.inference.context_scorer import ContextScorer
from firstlight.inference.model_card import ModelCard, Weights, find_model_directory, read_model
from firstlight.inference.prediction_builder import build_predictions
from firstlight.preprocessing.epochs import group_epochs
from firstlight.preprocessing.screening import NOT_DECLINED, ScreenedBatch, screen_curves

if TYPE_CHECKING:
    import pandas as pd
    from astropy.table import Table

# Photometry in any layout that `firstlight.readers` knows, in memory or in a file.
type TableSource = pd.DataFrame | Table | str | Path

CURVE_BATCH_SIZE = 2048  # Bounds memory, whatever the size of the job.

# Resolved at the first prediction, because a scorer's module imports TensorFlow.
_SCORER_BY_ARCHITECTURE = {
    "causal-lstm": "firstlight.inference.lstm_scorer:LstmScorer",
    "paper": "firstlight.baselines.charnock_moss.scorer:PaperScorer",
}


class Scorer(Protocol):
    """The network of one architecture, constructed from a card and its weights."""

    def warm(self) -> None:
        """Compile now, so that no later call stalls."""

    def score(self, screened: ScreenedBatch, indices: Indices) -> Mapping[str, Floats]:
        """Return named outputs, each with a row for every curve at `indices`.

        `class_probabilities` has a column for each of the card's classes. The other outputs are
        fields of `Prediction`; one that is absent or NaN is not estimated.
        """


class Classifier:
    """A trained model. It can be pickled, and shared between threads."""

    def __init__(self, card: ModelCard, weights: Weights) -> None:
        self.card = card
        self.weights = weights
        self._context_scorer = ContextScorer(card) if card.context_parameters else None
        self._scorer: Scorer | None = None
        self._scorer_lock = threading.Lock()

    @staticmethod
    def load(name_or_directory: str | Path) -> Classifier:
        """Return a model, of which each process keeps one copy.

        Args:
            name_or_directory: A shipped model (`des`, `lsst`, `ztf`) or a model directory.

        Raises:
            InputError: There is no such model, or its files are damaged.
        """
        directory = find_model_directory(name_or_directory)
        file_stats = (path.stat() for path in sorted(directory.iterdir()) if path.is_file())
        file_versions = tuple((stat.st_ctime_ns, stat.st_size) for stat in file_stats)
        return _load_directory(directory, file_versions)

    def __reduce__(self) -> tuple[Any, ...]:
        # The weights are pickled too: another machine's executor may not have the directory.
        return _get_shared_classifier, (self.card, self.weights)

    @property
    def model_id(self) -> str:
        return self.card.model_id

    @property
    def survey(self) -> str:
        return self.card.survey

    def warm(self) -> None:
        """Load TensorFlow and compile now, so that no later call stalls."""
        self._get_scorer().warm()
        band, context = self.card.inputs.bands[0], {"ps1_distance_arcsec": 9.0}
        self.predict(LightCurve([60000.0, 60001.0], band, [9.0, 9.0], [1.0, 1.0], context=context))

    def predict(self, curve: LightCurve | TableSource, force: bool = False) -> Prediction:
        """Return the prediction for one light curve.

        Args:
            curve: One object, as a `LightCurve`, a DataFrame, an astropy Table or a path.
            force: Score a curve that would be declined, if it has a usable point at all.
        """
        return self.predict_batch(pack_curves([self._convert_to_curve(curve)]), force)[0]

    def predict_many(
        self, curves: Iterable[LightCurve | TableSource] | TableSource, force: bool = False
    ) -> list[Prediction]:
        """Return one prediction for each of `curves`, in order. `force` is as for `predict`."""
        predictions: list[Prediction] = []
        for chunk in batched(self._convert_to_curves(curves), CURVE_BATCH_SIZE, strict=False):
            predictions += self.predict_batch(pack_curves(chunk), force)
        return predictions

    def predict_table(
        self, curves: Iterable[LightCurve | TableSource] | TableSource, force: bool = False
    ) -> pd.DataFrame:
        """Return the result of `predict_many` as a DataFrame, indexed by `object_id`."""
        import pandas as pd

        curve_list = list(self._convert_to_curves(curves))
        index = pd.Index([curve.object_id for curve in curve_list], name="object_id")
        return pd.DataFrame(self.predict_many(curve_list, force), index, Prediction._fields)

    def predict_history(self, curve: LightCurve | TableSource) -> list[Prediction]:
        """Return the prediction after each epoch of `curve`, from the points up to that epoch."""
        curve, inputs = self._convert_to_curve(curve), self.card.inputs
        usable = screen_curves(pack_curves([curve]), inputs.bands, inputs.detection_snr).usable
        epochs = group_epochs(usable.points, usable.offsets, inputs.window_days)
        return self.predict_many(curve.until(mjd) for mjd in epochs.last_mjd)

    def predict_batch(self, curves: CurveBatch, force: bool = False) -> PredictionBatch:
        """Return one prediction for each of the packed `curves`. `force` is as for `predict`."""
        screened = screen_curves(curves, self.card.inputs.bands, self.card.inputs.detection_snr)
        context_scorer = self._context_scorer
        evidence = context_scorer.assess_context(screened) if context_scorer else None
        reasons = evidence.reasons if evidence else screened.summary["reason"]
        if force:
            reasons = np.where(screened.summary["start"] >= 0, NOT_DECLINED, reasons)
        indices = np.flatnonzero(reasons == NOT_DECLINED)
        outputs = self._get_scorer().score(screened, indices) if len(indices) else None
        if outputs and context_scorer and evidence:
            outputs = context_scorer.adjust_outputs(outputs, evidence, indices)
        return build_predictions(screened, reasons, self.card, outputs)

    def _convert_to_curve(self, source: LightCurve | TableSource) -> LightCurve:
        if isinstance(source, LightCurve):
            return source
        from firstlight.readers import read_curve  # Here, because it imports pandas.

        return read_curve(source, self.survey)

    def _convert_to_curves(
        self, source: Iterable[LightCurve | TableSource] | TableSource
    ) -> Iterable[LightCurve]:
        if not (isinstance(source, str | Path) or hasattr(source, "columns")):
            return map(self._convert_to_curve, source)
        from firstlight.readers import read_curves

        return read_curves(source, self.survey)

    def _get_scorer(self) -> Scorer:
        with self._scorer_lock:
            if self._scorer is None:
                scorer_type = pkgutil.resolve_name(_SCORER_BY_ARCHITECTURE[self.card.architecture])
                self._scorer = scorer_type(self.card, self.weights)
            return self._scorer


_CLASSIFIER_BY_CONTENT: dict[str, Classifier] = {}


def _get_shared_classifier(card: ModelCard, weights: Weights) -> Classifier:
    content_key = card.with_digests(weights).model_dump_json()
    if content_key not in _CLASSIFIER_BY_CONTENT:
        _CLASSIFIER_BY_CONTENT[content_key] = Classifier(card, weights)
    return _CLASSIFIER_BY_CONTENT[content_key]


@cache
def _load_directory(directory: Path, _file_versions: tuple[tuple[int, int], ...]) -> Classifier:
    return _get_shared_classifier(*read_model(directory))
