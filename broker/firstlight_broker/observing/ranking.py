"""The cuts and the order of one night's target list."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstlight.data.taxonomy import TOP_LEVEL_CLASSES
from firstlight.data.units import Floats
from firstlight.errors import InputError
from firstlight_broker.candidates.policy import ANY_SUPERNOVA, list_probability_fields
from firstlight_broker.observing.duplicates import group_by_source, list_other_ids
from firstlight_broker.observing.exclusions import normalize_names
from firstlight_broker.observing.nights import Night, TimeWindow
from firstlight_broker.observing.records import OPTIONAL_COLUMNS, add_detail_columns, split_rows
from firstlight_broker.observing.sky import DEFAULT_MAX_AIRMASS, compute_night_sky

# The odds that a spectrum is early enough to matter halve in this time, and are even at the peak.
_HALVING_DAYS = 5.0
_TYPICAL_RISE_DAYS = 12.0  # From first detection, for a model that does not estimate the peak.
_DUPLICATE_CUT = "under a second id"

type RankOrder = Literal["follow-up", "uncertain"]


@dataclass(frozen=True, slots=True)
class TargetCriteria:
    """The cuts and the order of a target list. docs/observing.md describes each."""

    class_name: str = ANY_SUPERNOVA
    min_probability: float = 0.5
    days: float = 10.0
    mag_limit: float | None = None
    rank: RankOrder = "follow-up"
    include_typed: bool = False
    excluded_names: frozenset[str] = frozenset()
    needs_position: bool = False
    # These apply only at a site.
    max_airmass: float = DEFAULT_MAX_AIRMASS
    min_moon_distance: float = 0.0
    window: TimeWindow | None = None

    def __post_init__(self) -> None:
        for name, is_valid, rule in (
            ("min_probability", 0 <= self.min_probability <= 1, "in [0, 1]"),
            ("days", self.days > 0, "above 0"),
            ("mag_limit", self.mag_limit is None or abs(self.mag_limit) < 50, "in (-50, 50)"),
            ("max_airmass", 1 <= self.max_airmass < np.inf, "a finite number of 1 or more"),
            ("min_moon_distance", 0 <= self.min_moon_distance <= 180, "in [0, 180] degrees"),
        ):
            if not is_valid:
                raise InputError(f"{name} must be {rule}, got {getattr(self, name):g}")

    def compute_probability(self, records: pd.DataFrame) -> Floats:
        """Return each record's probability of the class, with 0 for unknown."""
        columns = [records[name].to_numpy() for name in list_probability_fields(self.class_name)]
        return np.asarray(np.nansum(columns, axis=0))

    def list_unused_columns(self) -> list[str]:
        """Return the columns of `decode_records` that ranking does not read."""
        return [n for n in OPTIONAL_COLUMNS if n not in list_probability_fields(self.class_name)]

    def mark_relevant(self, records: pd.DataFrame) -> pd.Series[bool]:
        """Return which of `records` can be a target, or another id of one."""
        is_probable = self.compute_probability(records) >= self.min_probability
        return records["reason"].isna() & (is_probable | records["is_transient"].astype(bool))

    def describe_probability_cut(self) -> str:
        return f"with a probability below {self.min_probability:g}"


@dataclass(frozen=True, slots=True)
class Ranking:
    """The result of `rank_targets`.

    Attributes:
        night: The night of the list.
        criteria: Its cuts and order.
        records: The relevant records, with their `priority`, their `source` number, and the `cut`
            that removed each, which is null for a target.
        target_rows: The indices of those that pass every cut, the best first.
        other_counts: The number of other objects by decline reason; "" if classified.
    """

    night: Night
    criteria: TargetCriteria
    records: pd.DataFrame
    target_rows: NDArray[np.int64]
    other_counts: Counter[str]

    def iter_targets(self, limit: int | None = None) -> Iterator[pd.DataFrame]:
        """Yield the best `limit` targets, or all, in one or more batches."""
        return split_rows(self.records, self.target_rows[:limit])

    def add_output_columns(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows`, which have a `source`, with every column of the output."""
        rows = add_detail_columns(rows)
        elapsed_days = _compute_elapsed_days(rows, self.night)
        rows = rows.assign(
            age_days=rows["days_since_first_detection"] + elapsed_days,
            source_age_days=rows["source_age_days"] + elapsed_days,
            days_to_peak=rows["days_to_peak"] - elapsed_days,
            other_ids=pd.Series(list_other_ids(rows, self.records), rows.index, object),
        )
        if not self.night.site:
            return rows
        sky = compute_night_sky(self.night, self.criteria.window)
        ra, dec = rows[["ra", "dec"]].to_numpy().T
        return rows.assign(**sky.compute_visibility(ra, dec, self.criteria.max_airmass))

    def format_summary(self, limit: int | None) -> str:
        """Return a sentence with the night and the target count; at most `limit` are shown."""
        count = len(self.target_rows)
        prefix = f"The best {limit:,} of " if limit is not None and limit < count else ""
        noun = "target" if count == 1 else "targets"
        number = f"{count:,}" if count else "No"
        return f"{prefix}{number} {noun} for the night of {self.night.evening}."

    def format_cut_counts(self) -> str:
        """Return a sentence with the number of objects that each cut removed, if any did."""
        declines = [(reason, n) for reason, n in self.other_counts.most_common() if reason]
        causes = ", ".join(f"{count:,} {ascii(reason)[1:-1]}" for reason, count in declines)
        counts = Counter({f"declined ({causes})": sum(count for _, count in declines)})
        counts[self.criteria.describe_probability_cut()] = self.other_counts[""]
        counts.update(_count_values(self.records["cut"], sort=False))
        clauses = [f"{count:,} {cut}" for cut, count in counts.items() if count]
        return f"Left out: {', '.join(clauses)}." if clauses else ""


def rank_targets(
    records: pd.DataFrame,
    night: Night,
    criteria: TargetCriteria,
    unselected_counts: Counter[str] | None = None,
) -> Ranking:
    """Apply `criteria` to the current `records`, and leave one target for each source.

    Args:
        records: One for each object, from `decode_records`.
        night: The night to observe on.
        criteria: The cuts and the order.
        unselected_counts: The irrelevant objects that are not among `records`, by decline reason.
    """
    is_relevant = criteria.mark_relevant(records)
    other_counts = Counter(unselected_counts)
    other_counts.update(_count_values(records["reason"][~is_relevant].fillna("")))
    records = (records if is_relevant.all() else records[is_relevant]).reset_index(drop=True)
    records["source"] = group_by_source(records)
    records["priority"] = compute_priority(records, night, criteria)

    cut_names, codes = [_DUPLICATE_CUT], np.full(len(records), -1)
    for name, passes in _evaluate_cuts(records, night, criteria):
        codes[(codes < 0) & ~np.asarray(passes)] = len(cut_names)
        cut_names.append(name)
    # Of a source's ids, the one with the most detections has the most reliable result.
    passing = records.loc[codes < 0, ["source", "n_detections", "last_mjd", "object_id", "survey"]]
    shared = passing[passing["source"].duplicated(keep=False)].sort_values(list(passing.columns))
    codes[shared.index[shared["source"].duplicated(keep="last")]] = 0
    records["cut"] = pd.Categorical.from_codes(codes, pd.Index(cut_names))

    # Ties go by id, so that the list does not depend on the order of reading.
    order = records.loc[codes < 0, ["priority", "object_id"]]
    if order["priority"].is_unique:
        order = order.sort_values("priority", ascending=False)
    else:
        order = order.sort_values(["priority", "object_id"], ascending=[False, True])
    return Ranking(night, criteria, records, order.index.to_numpy(), other_counts)


def compute_priority(records: pd.DataFrame, night: Night, criteria: TargetCriteria) -> Floats:
    """Return the sort key of each record: larger is better."""
    if criteria.rank == "uncertain":
        probabilities = records[[f"p_{name}" for name in TOP_LEVEL_CLASSES]].to_numpy()
        entropy_bits = -probabilities * np.log2(np.maximum(probabilities, 1e-12))
        return np.asarray(np.nansum(entropy_bits, axis=1))
    typical_days = _TYPICAL_RISE_DAYS - records["days_since_first_detection"]
    days = records["days_to_peak"].fillna(typical_days) - _compute_elapsed_days(records, night)
    earliness = 1 / (1 + 2 ** np.clip(-days.to_numpy() / _HALVING_DAYS, -50, 50))
    return np.asarray(criteria.compute_probability(records) * earliness)


def _evaluate_cuts(
    records: pd.DataFrame, night: Night, criteria: TargetCriteria
) -> Iterator[tuple[str, pd.Series[bool] | NDArray[np.bool_]]]:
    """Yield the description of each cut, and which of `records` pass it."""
    probability = criteria.compute_probability(records)
    yield criteria.describe_probability_cut(), probability >= criteria.min_probability
    yield "dated after this night", records["last_mjd"] < night.end_mjd
    is_recent = records["last_detection_mjd"] >= night.midnight_mjd - criteria.days
    yield f"not detected in the last {criteria.days:g} days", is_recent
    # What is known under one id of a source holds for its other ids too.
    sources = records["source"]
    if not criteria.include_typed:
        yield "already typed in TNS", ~sources.isin(sources[records["tns_type"].notna()])
    if names := criteria.excluded_names:
        is_excluded = normalize_names(records["object_id"]).isin(names)
        is_excluded |= normalize_names(records["tns_name"]).isin(names)
        yield "in the exclusion file", ~sources.isin(sources[is_excluded])
    if criteria.mag_limit is not None:
        yield f"fainter than {criteria.mag_limit:g}", records["latest_mag"] <= criteria.mag_limit
    ra, dec = records[["ra", "dec"]].to_numpy().T
    if night.site or criteria.needs_position:
        yield "without a position", np.isfinite(ra + dec)
    if night.site:
        sky = compute_night_sky(night, criteria.window)
        period = "the window's dark time" if criteria.window else "the dark"
        is_observable = sky.find_min_airmass(ra, dec) <= criteria.max_airmass
        yield f"never under airmass {criteria.max_airmass:g} in {period}", is_observable
        if distance := criteria.min_moon_distance:
            is_far = sky.compute_moon_distance_deg(ra, dec) >= distance
            yield f"within {distance:g} degrees of the Moon", is_far


def _compute_elapsed_days(records: pd.DataFrame, night: Night) -> pd.Series[float]:
    return (night.midnight_mjd - records["last_mjd"]).clip(lower=0.0)


def _count_values(column: pd.Series[str], sort: bool = True) -> dict[str, int]:
    return {str(value): count for value, count in column.value_counts(sort=sort).items()}
