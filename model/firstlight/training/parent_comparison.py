"""Whether fine-tuning gained anything: the parent and the result on the same validation objects."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import roc_auc_score

from firstlight.data.taxonomy import IA, get_top_level_class
from firstlight.evaluation.test_set import remove_redshift
from firstlight.inference.classifier import Classifier
from firstlight.preprocessing.screening import find_early_epoch_ends
from firstlight.training.dataset import LabelledCurves

_MIN_PROBABILITY = 1e-3  # Keeps one confident mistake from deciding.


class ParentComparison(NamedTuple):
    """Means over the early epoch and whole curves, with and without redshift."""

    object_count: int
    parent_loss: float
    loss: float
    loss_gain_err: float  # The standard error of the difference, over objects.
    parent_auc: float  # Ia against the rest; 0.5 if either is missing.
    auc: float

    def is_real_gain(self, confidence: float) -> bool:
        """Return whether the loss is lower at `confidence` (one-sided), with no loss of AUC."""
        threshold = stats.t.ppf(confidence, self.object_count - 1) * self.loss_gain_err
        return bool(self.parent_loss - self.loss > threshold and self.auc >= self.parent_auc)

    def describe(self) -> str:
        """Return the figures as one sentence."""
        return (
            f"On {self.object_count} validation objects, fine-tuning took the log loss from "
            f"{self.parent_loss:.3f} to {self.loss:.3f} (standard error of the difference "
            f"{self.loss_gain_err:.3f}) "
            f"and the Ia AUC from {self.parent_auc:.3f} to {self.auc:.3f}."
        )


def compare_with_parent(
    parent: Classifier, tuned: Classifier, validation: LabelledCurves
) -> ParentComparison:
    """Score both models on `validation`, whose labels index the classes of `tuned`.

    Probabilities are normalised over the top-level classes of `validation`, so that forgetting a
    class that the new data lacks does not count as a gain.
    """
    curves, targets = validation
    labels = [get_top_level_class(tuned.card.classes[label]) for label in targets["label"]]
    names, truth = np.unique(labels, return_inverse=True)
    _, objects = np.unique(targets["index"], return_inverse=True)
    hostless = remove_redshift(curves)
    early_mjd = find_early_epoch_ends(curves)
    cuts = [
        c.select_time_range(-np.inf, m) for c in (curves, hostless) for m in (early_mjd, np.inf)
    ]

    def score_model(classifier: Classifier) -> tuple[NDArray[np.float64], float]:
        predictions = [classifier.predict_batch(cut, force=True) for cut in cuts]
        rows = [[[getattr(p, f"p_{n}") or 0.0 for n in names] for p in cut] for cut in predictions]
        p = np.array(rows) + 1e-12
        p /= p.sum(axis=2, keepdims=True)
        losses = -np.log(p[:, np.arange(len(truth)), truth].clip(_MIN_PROBABILITY)).mean(axis=0)
        auc = 0.5
        if IA in names and len(names) > 1:
            p_ia = p[:, :, names.tolist().index(IA)]
            auc = float(np.mean([roc_auc_score(names[truth] == IA, cut) for cut in p_ia]))
        return np.bincount(objects, losses) / np.bincount(objects), auc

    (parent_losses, parent_auc), (losses, auc) = score_model(parent), score_model(tuned)
    error = stats.sem(parent_losses - losses) if len(losses) > 1 else np.inf
    means = float(parent_losses.mean()), float(losses.mean())
    return ParentComparison(len(losses), *means, float(error), parent_auc, auc)
