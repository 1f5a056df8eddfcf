"""How often a model lists each kind of object of a raw alert stream as a probable supernova."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest

from firstlight.data.curve_batch import CurveBatch
from firstlight.data.prediction import PredictionBatch
from firstlight.data.taxonomy import SUPERNOVA_CLASSES, TAXONOMY, find_class
from firstlight.errors import InputError
from firstlight.evaluation.evaluator import predict_in_batches
from firstlight.inference.classifier import Classifier

MAX_LISTED_P_OTHER = 0.5
CATEGORIES = ("supernova", "other_transient", "variable", "asteroid", "other_label", "unlabelled")

_ID_HEADINGS = ("objectid", "diaobjectid", "oid", "ztfid", "snid", "id", "name")
_LABEL_HEADINGS = ("label", "type", "class", "group")  # The first with a known value decides.
# Coarse labels that the taxonomy does not have, in lower case and without punctuation.
_CATEGORY_BY_LABEL = {
    **dict.fromkeys(("sn", "supernova"), "supernova"),
    **dict.fromkeys(("periodic", "lpv", "yso", "otherstar"), "variable"),
    **dict.fromkeys(("asteroid", "sso"), "asteroid"),
    **dict.fromkeys(("", "unlabelled", "unlabeled", "unknown"), "unlabelled"),
}


def read_label_table(path: Path) -> dict[str, str]:
    """Return each object's entry of `CATEGORIES`, by id.

    Args:
        path: A Parquet or delimited text file with a column of ids, such as `object_id`, and a
            column `label`, `type`, `class` or `group`.

    Raises:
        InputError: The file is unreadable, lacks one of those columns, or has ids as floats.
    """
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            table = pd.read_parquet(path, dtype_backend="pyarrow")
        else:
            table = pd.read_csv(path, sep=None, engine="python", dtype=str, encoding="utf-8-sig")
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"cannot read the label table {path}: {error}") from error
    columns = {_normalize_text(str(heading)): table[heading] for heading in table}
    ids = next((columns[heading] for heading in _ID_HEADINGS if heading in columns), None)
    labels = [columns[heading] for heading in _LABEL_HEADINGS if heading in columns]
    if ids is None or not labels:
        raise InputError(f"{path} needs the columns object_id and label, got {list(table)}")
    if pd.api.types.is_float_dtype(ids):
        raise InputError(f"the ids in {path} are floats, which lose digits: store them as text")
    texts = [column.astype("string").fillna("").str.strip().tolist() for column in (ids, *labels)]
    categories: dict[str, str] = {}
    for object_id, *spellings in zip(*texts, strict=True):
        candidates = [*map(_categorize_label, spellings), categories.get(object_id, "unlabelled")]
        known = (name for name in candidates if name not in ("other_label", "unlabelled"))
        categories[object_id] = next(known, None) or min(candidates, key=CATEGORIES.index)
    return categories


def mark_listed(predictions: PredictionBatch) -> NDArray[np.bool_]:
    """Return which `predictions` are classified as more probably a supernova than not."""
    return np.asarray(predictions.columns["p_other"] < MAX_LISTED_P_OTHER)


def compute_rate(listed_count: int, object_count: int) -> dict[str, Any]:
    """Return the counts, their ratio and its 95% Wilson interval; `object_count` is at least 1."""
    interval = binomtest(listed_count, object_count).proportion_ci(method="wilson")
    return {
        "objects": object_count,
        "listed": listed_count,
        "rate": listed_count / object_count,
        "rate_low": float(interval.low),
        "rate_high": float(interval.high),
    }


def measure_stream_rates(
    classifier: Classifier,
    curves: CurveBatch,
    object_ids: Sequence[str],
    categories: Mapping[str, str],
) -> dict[str, dict[str, Any]]:
    """Return by category how many objects any one of their alerts lists, each judged alone.

    Args:
        classifier: The model.
        curves: One curve for each alert, with the packet's own history and context.
        object_ids: The object of each alert.
        categories: The result of `read_label_table`. An object that it lacks is unlabelled.

    Returns:
        For each category that has objects, and for `not_known_transient`, which is all but the
        first two: the keys of `compute_rate`, and under `declined` the number of objects by reason,
        counting those that were never listed and whose last alert was declined.

    Raises:
        InputError: There are no alerts.
    """
    if not len(curves):
        raise InputError("the files hold no alert that names an object")
    batch = predict_in_batches(classifier, curves, force=False)
    alerts = pd.DataFrame({name: batch.columns[name] for name in ("last_mjd", "reason")})
    alerts["listed"], alerts["object_id"] = mark_listed(batch), list(object_ids)
    objects = alerts.sort_values(["listed", "last_mjd"]).drop_duplicates("object_id", keep="last")
    category = objects["object_id"].map(categories).fillna("unlabelled")
    groups = {name: objects[category == name] for name in CATEGORIES}
    groups["not_known_transient"] = objects[~category.isin(CATEGORIES[:2])]
    return {
        name: compute_rate(int(group["listed"].sum()), len(group))
        | {"declined": group["reason"].value_counts().to_dict()}
        for name, group in groups.items()
        if len(group)
    }


def format_stream_rates(rates: Mapping[str, Mapping[str, Any]]) -> str:
    """Return the result of `measure_stream_rates` as one line of text for each category."""
    template = "{listed:>6} of {objects:<6} listed {rate:6.1%} ({rate_low:.1%} to {rate_high:.1%})"
    return "\n".join(f"{name:20}{template.format(**rate)}" for name, rate in rates.items())


def _normalize_text(text: str) -> str:
    return re.sub(r"\W|_", "", text.lower())


def _categorize_label(label: str) -> str:
    if category := _CATEGORY_BY_LABEL.get(_normalize_text(label)):
        return category
    if (name := find_class(label)) is None or _normalize_text(label) == "bogus":
        return "other_label"
    if name in SUPERNOVA_CLASSES:
        return "supernova"
    return "variable" if TAXONOMY[name].is_variable else "other_transient"
