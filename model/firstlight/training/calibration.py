"""The validation objects: when to stop training, how to calibrate, and which classes to publish."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics import f1_score, roc_auc_score

from firstlight.data.taxonomy import IA, SUPERNOVA_CLASSES, TOP_LEVEL_CLASSES
from firstlight.errors import InputError
from firstlight.inference.model_card import ModelCard, Weights
from firstlight.inference.network import REDSHIFT_OFFSET
from firstlight.training.batches import make_examples
from firstlight.training.class_mix import sum_class_weights
from firstlight.training.dataset import LabelledCurves
from firstlight.training.forward_pass import EpochOutputs, compute_epoch_outputs
from firstlight.training.recipe import Recipe

_ONE_SIGMA_SHARE = 0.6827
# Keeps a handful of validation objects from undoing the training. In units of objects.
_CALIBRATION_PRIOR = 10.0
# What a class below the top level needs, on whole curves without redshift, to be published.
_MIN_PUBLISHED_OBJECTS, _MIN_PUBLISHED_F1 = 5, 0.25


class ValidationSet:
    """Each validation curve twice: with its host's redshift, if that is known, and without."""

    def __init__(
        self, drawn: LabelledCurves, source_names: Sequence[str], card: ModelCard, recipe: Recipe
    ) -> None:
        both = LabelledCurves.concatenate([drawn, drawn])
        both.curves.context["redshift"][len(drawn.targets) :] = np.nan
        self._examples = make_examples(both, card.inputs, recipe.early_caution)
        if not len(self._examples.targets):
            raise InputError("no validation object has two detections")
        self._classes, self._source_names = card.classes, source_names
        self._row_indices = self._examples.assign_lanes(recipe.lanes, np.random.default_rng(0))

    def compute_outputs(self, weights: Weights) -> EpochOutputs:
        """Return the outputs of `weights` as arrays, in the order of the examples' rows."""
        batches = map(self._examples.gather_batch, self._row_indices)
        outputs = [compute_epoch_outputs(weights, batch) for batch in batches]
        row_indices = self._row_indices.ravel()
        order = np.argsort(row_indices)[np.count_nonzero(row_indices < 0) :]
        return EpochOutputs._make(np.concatenate(c)[order] for c in zip(*outputs, strict=True))

    def compute_metrics(self, outputs: EpochOutputs) -> dict[str, float]:
        """Return the loss, and the AUC of Ia against other supernovae for each cut and source."""
        examples, log_p = self._examples, log_softmax(outputs.logits, axis=1)
        labels, ia_index = examples.rows.label, self._classes.index(IA)
        losses = -log_p[np.arange(len(log_p)), labels]
        metrics = {"validation_loss": float(np.average(losses, weights=examples.rows.weight))}
        is_supernova = np.isin(self._classes, SUPERNOVA_CLASSES)
        is_ranked = is_supernova[examples.targets["label"]] | (is_supernova.sum() == 1)
        has_host = np.arange(len(is_ranked)) < len(is_ranked) // 2
        sources = np.unique(examples.targets["source"])
        for source in sources:
            prefix = f"{self._source_names[source]}_" if len(sources) > 1 else ""
            in_source = is_ranked & (examples.targets["source"] == source)
            for cut, cut_rows in examples.get_cut_rows().items():
                for suffix, selected in ("", has_host), ("_no_z", ~has_host):
                    rows = cut_rows[in_source & selected]
                    if 0 < (is_ia := labels[rows] == ia_index).sum() < len(rows):
                        auc = roc_auc_score(is_ia, log_p[rows, ia_index])
                        metrics[f"{prefix}{cut}{suffix}_auc"] = auc
        return metrics

    def calibrate(self, weights: Weights, outputs: EpochOutputs) -> Weights:
        """Return `weights` with a temperature and class offsets folded in, and scaled errors."""
        # Each object counts once, at the early epoch. Over all epochs, the few objects that are
        # followed for longest would decide. A curve's last epoch would bias the offsets: that no
        # point follows it is evidence of the class, which the network does not have.
        rows, early_rows = self._examples.rows, self._examples.early_rows
        logits = outputs.logits[early_rows].astype(np.float64)
        # The sources count equally, so that many simulated objects do not outweigh the real ones.
        sources, row_weight = self._examples.targets["source"], rows.weight[early_rows]
        row_weight = row_weight / np.bincount(sources, row_weight)[sources]
        prior = _CALIBRATION_PRIOR / len(np.unique(self._examples.targets["index"]))

        def compute_loss(change: NDArray[np.float64]) -> float:
            log_p = log_softmax(logits * np.exp(change[0]) + change[1:], axis=1)
            losses = -log_p[np.arange(len(log_p)), rows.label[early_rows]]
            return float(np.average(losses, weights=row_weight) + prior * change @ change)

        change = minimize(compute_loss, np.zeros(1 + logits.shape[1])).x.astype(np.float32)
        scale, offsets = np.exp(change[0]), change[1:]
        peak_errors = (outputs.days_to_peak - rows.days_to_peak) / outputs.days_to_peak_scale
        redshift_errors = outputs.log_redshift - np.log(rows.redshift + REDSHIFT_OFFSET)
        return weights | {
            "class_kernel": weights["class_kernel"] * scale,
            "class_bias": weights["class_bias"] * scale + offsets,
            "peak_error_factor": self._fit_error_factor(peak_errors),
            "redshift_error_factor": self._fit_error_factor(
                redshift_errors / outputs.log_redshift_scale
            ),
        }

    def find_unpublished_classes(self, weights: Weights) -> tuple[str, ...]:
        """Return the classes below the top level for which `weights` show no skill."""
        rows = np.split(self._examples.get_cut_rows()["whole"], 2)[1]
        labels, indices = self._examples.rows.label[rows], np.arange(len(self._classes))
        predicted = self.compute_outputs(weights).logits[rows].argmax(axis=1)
        f1_scores = f1_score(labels, predicted, labels=indices, average=None, zero_division=0.0)
        counts = np.bincount(labels, minlength=len(indices))
        has_skill = (counts >= _MIN_PUBLISHED_OBJECTS) & (f1_scores >= _MIN_PUBLISHED_F1)
        failed = (name for name, ok in zip(self._classes, has_skill, strict=True) if not ok)
        return tuple(name for name in failed if name not in TOP_LEVEL_CLASSES)

    def compute_class_prior(self) -> dict[str, float]:
        """Return the weighted mix of classes that calibration saw."""
        totals = sum_class_weights(self._examples.targets, len(self._classes))
        return dict(zip(self._classes, (totals / totals.sum()).round(3).tolist(), strict=True))

    def _fit_error_factor(self, scaled_errors: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the factor that makes a stated error one sigma; NaN if there is no truth."""
        errors = np.abs(
            scaled_errors[np.isfinite(scaled_errors) & (self._examples.rows.weight > 0)]
        )
        return np.array(np.quantile(errors, _ONE_SIGMA_SHARE) if len(errors) else np.nan, "f4")
