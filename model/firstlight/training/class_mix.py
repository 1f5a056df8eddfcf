"""One class prior for all sources of a run.

A network can tell the sources apart by their cadence and depth. Unless they share a class mix, it
learns a prior for each, and the one prior of its card is wrong for all of them.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from firstlight.data.units import Floats
from firstlight.training.dataset import LabelledCurves

# Keeps a source's few objects of a rare class from dominating the loss.
_MAX_WEIGHT_FACTOR = 4.0


def sum_class_weights(targets: NDArray[np.void], class_count: int) -> Floats:
    """Return the total weight of each label among the `TARGETS` rows."""
    return np.bincount(targets["label"], targets["weight"], class_count).astype(np.float64)


def compute_pooled_mix(parts: Sequence[LabelledCurves], class_count: int) -> Floats:
    """Return each label's share of the weight of all `parts`."""
    totals = np.sum([sum_class_weights(part.targets, class_count) for part in parts], axis=0)
    return np.asarray(totals / totals.sum())


def reweight_to_mix(part: LabelledCurves, class_mix: Floats) -> LabelledCurves:
    """Return `part` with its classes weighted in the ratios of `class_mix`.

    Its total weight stays the same, unless a class would need more than `_MAX_WEIGHT_FACTOR`.
    """
    targets = part.targets.copy()
    totals = sum_class_weights(targets, len(class_mix))
    labels = targets["label"]
    if present_share := class_mix[totals > 0].sum():
        factors = class_mix[labels] / present_share * totals.sum() / totals[labels]
        targets["weight"] *= np.minimum(factors, _MAX_WEIGHT_FACTOR)
    return LabelledCurves(part.curves, targets)
