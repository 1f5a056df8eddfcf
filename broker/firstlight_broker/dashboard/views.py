"""The content of the page's list and of its object panel."""

import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from firstlight.data.context_fields import CONTEXT_FIELDS
from firstlight.data.prediction import PUBLISHED_CONTEXT_NAMES
from firstlight.data.taxonomy import TAXONOMY
from firstlight_broker.dashboard.feed import Snapshot
from firstlight_broker.observing import formats
from firstlight_broker.observing.links import build_links, format_sexagesimal
from firstlight_broker.observing.nights import Night, Site
from firstlight_broker.observing.ranking import (
    Ranking,
    TargetCriteria,
    compute_priority,
    rank_targets,
)
from firstlight_broker.observing.record_source import explain_index_limit
from firstlight_broker.observing.records import split_rows
from firstlight_broker.observing.sky import compute_night_sky

MAX_PAGE_ROWS = 200
ROW_FIELDS = (*formats.FIELDS, "status", "reason", "left_out")
_MAX_CACHED_RANKINGS = 4
_MAX_PLOTTED_AIRMASS = 3.0
_MIN_SUBCLASS_PROBABILITY = 0.01


class View(NamedTuple):
    """A list for the page. The names of the text fields are the keys of its JSON."""

    batches: Iterator[pd.DataFrame]
    summary: str
    why_empty: str
    notice: str | None
    latest_night: str | None


class ViewBuilder:
    """Builds views of snapshots for one site.

    Args:
        site: The observatory, if any.
        simulation_notice: If set, the list follows the stream's latest night, under this text.
    """

    def __init__(self, site: Site | None, simulation_notice: str | None = None) -> None:
        self._site, self._simulation_notice = site, simulation_notice
        self._rankings: dict[tuple[int, Night, TargetCriteria], Ranking] = {}
        self._lock = threading.Lock()

    def build_list(
        self, snapshot: Snapshot, criteria: TargetCriteria, search: str, limit: int | None
    ) -> View:
        """Return the first `limit` targets, or objects whose id or TNS name contains `search`."""
        night, notice = self._choose_night(snapshot, criteria)
        ranking = self._get_ranking(snapshot, night, criteria)
        if snapshot.is_partial and (limitation := explain_index_limit(criteria)):
            notice = f"{notice or ''} The list may be incomplete: it starts from the target index, "
            notice = f"{notice}and {limitation}.".strip()
        if search:
            matches = _search_records(snapshot.current, search)
            rows = matches[:limit]
            batches: Iterator[pd.DataFrame] = (
                _describe_objects(b, ranking) for b in split_rows(rows)
            )
            count = f"{len(matches):,}"
            count = f"The first {len(rows):,} of {count}" if len(rows) < len(matches) else count
            summary = f"{count} found among all objects, whatever the filters."
            why_empty = "No id contains this text."
        else:
            batches = map(ranking.add_output_columns, ranking.iter_targets(limit))
            summary, why_empty = ranking.format_summary(limit), ranking.format_cut_counts()
        if snapshot.latest_mjd is None:
            why_empty = "No classifications have been read yet. They will appear as they arrive."
            return View(batches, "No targets.", why_empty, None, None)
        latest_night = Night.from_mjd(snapshot.latest_mjd, self._site)
        return View(batches, summary, why_empty, notice, str(latest_night.evening))

    def build_object(
        self, snapshot: Snapshot, criteria: TargetCriteria, survey: str, object_id: str
    ) -> dict[str, Any] | None:
        """Return the panel of one object, or None if `snapshot` has no record of it."""
        records = snapshot.current[snapshot.current["object_id"] == object_id]
        records = records[records["survey"] == survey]
        if records.empty:
            return None
        night, _ = self._choose_night(snapshot, criteria)
        rows = _describe_objects(records, self._get_ranking(snapshot, night, criteria))
        [row] = formats.convert_to_dicts(rows, ROW_FIELDS)
        ra, dec = row["ra"], row["dec"]
        has_position = ra is not None and dec is not None
        return row | {
            "sexagesimal": format_sexagesimal(ra, dec) if has_position else None,
            "links": build_links(survey, object_id, ra, dec),
            "probabilities": [
                {"label": source_class.label, "value": value, "parent": source_class.parent}
                for name, source_class in TAXONOMY.items()
                if (value := row[f"p_{name}"]) is not None
                and (not source_class.parent or value >= _MIN_SUBCLASS_PROBABILITY)
            ],
            "context": [
                {"name": name, "value": row[name], "unit": CONTEXT_FIELDS[name].unit}
                for name in PUBLISHED_CONTEXT_NAMES
                if row[name] is not None
            ],
            "airmass_curve": _build_airmass_curve(night, ra, dec, criteria.max_airmass)
            if self._site and has_position
            else None,
        }

    def _choose_night(
        self, snapshot: Snapshot, criteria: TargetCriteria
    ) -> tuple[Night, str | None]:
        """Return tonight, or the stream's latest night with a notice that says so."""
        tonight = Night.from_unix_time(time.time(), self._site)
        if snapshot.latest_mjd is None:
            return tonight, None
        latest = Night.from_mjd(snapshot.latest_mjd, self._site)
        if self._simulation_notice:
            return latest, self._simulation_notice
        # For a replayed archive or a stream that has stopped, tonight's list would be empty.
        earliest_mjd = tonight.midnight_mjd - criteria.days
        if snapshot.current["last_mjd"].between(earliest_mjd, tonight.end_mjd).any():
            return tonight, None
        return latest, (
            f"Nothing in this stream is from the last {criteria.days:g} days. "
            f"The list is for its latest night, {latest.evening}, not for tonight."
        )

    def _get_ranking(self, snapshot: Snapshot, night: Night, criteria: TargetCriteria) -> Ranking:
        key = snapshot.version, night, criteria
        with self._lock:
            if key not in self._rankings:
                kept = [item for item in self._rankings.items() if item[0][0] == snapshot.version]
                self._rankings = dict(kept[1 - _MAX_CACHED_RANKINGS :])
                self._rankings[key] = rank_targets(snapshot.current, night, criteria)
            return self._rankings[key]


def _search_records(records: pd.DataFrame, search: str) -> pd.DataFrame:
    """Return the matching `records`, the shortest id first so that an exact match leads."""
    is_match = records["object_id"].str.contains(search, case=False, regex=False)
    is_match |= records["tns_name"].str.contains(search, case=False, regex=False)
    ids = records["object_id"][is_match].sort_values()
    return records.loc[ids.str.len().sort_values(kind="stable").index]


def _describe_objects(records: pd.DataFrame, ranking: Ranking) -> pd.DataFrame:
    """Return the output columns of any `records`, with why each is `left_out` of the list."""
    ranked = ranking.records[ranking.records["object_key"].isin(records["object_key"])]
    rows = records.merge(ranked[["object_key", "source", "cut"]], "left", on="object_key")
    is_declined = rows["reason"].notna()
    left_out = rows["cut"].astype("str")
    left_out = left_out.mask(rows["source"].isna(), ranking.criteria.describe_probability_cut())
    priority = compute_priority(rows, ranking.night, ranking.criteria)
    return ranking.add_output_columns(
        rows.assign(
            source=rows["source"].fillna(-1).astype(np.int32),
            priority=np.where(is_declined, np.nan, priority),
            left_out=left_out.mask(
                is_declined, "declined: " + rows["reason"].str.replace("_", " ")
            ),
        )
    )


def _build_airmass_curve(night: Night, ra: float, dec: float, limit: float) -> dict[str, Any]:
    sky = compute_night_sky(night)
    [airmass] = sky.compute_airmass_curves(np.array([ra]), np.array([dec]))[:, sky.is_usable]
    return {
        "night": str(night.evening),
        "limit": limit,
        "mjd": sky.mjd[sky.is_usable].tolist(),
        "airmass": [x if x <= _MAX_PLOTTED_AIRMASS else None for x in airmass.tolist()],
    }
