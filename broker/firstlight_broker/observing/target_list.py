"""One night's target list, with a summary of what was left out."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from firstlight.errors import FirstlightError, InputError
from firstlight_broker.candidates.policy import list_probability_fields
from firstlight_broker.observing.nights import Night, Site
from firstlight_broker.observing.ranking import Ranking, TargetCriteria, rank_targets
from firstlight_broker.observing.record_reader import CurrentRecords
from firstlight_broker.observing.record_source import RecordSource
from firstlight_broker.observing.sky import compute_night_sky

LATEST_NIGHT = "latest"


class TargetList(NamedTuple):
    batches: Iterator[pd.DataFrame]  # The best first, with every column of the output.
    summary: str


def build_target_list(
    source: RecordSource,
    criteria: TargetCriteria,
    night_text: str | None = None,
    site: Site | None = None,
    slot_count: int | None = None,
    slot_minutes: float | None = None,
) -> TargetList:
    """Read `source`, and rank its objects.

    Args:
        source: The worker's results.
        criteria: The cuts and the order.
        night_text: The evening's date as YYYY-MM-DD, `latest`, or None for tonight.
        site: The observatory, if only observable objects are to be listed.
        slot_count: The maximum number of targets. At a site, each gets a time slot.
        slot_minutes: The length of a slot.
    """
    is_latest = (night_text or "").strip().lower() == LATEST_NIGHT
    if night_text is None or is_latest:
        night = Night.from_unix_time(time.time(), site)
    else:
        night = Night.parse(night_text, site)
    current, source_note = _read_records(source, criteria, None if is_latest else night)
    latest_night = None if current.latest_mjd is None else Night.from_mjd(current.latest_mjd, site)
    if current.unreadable_count and not latest_night:
        raise InputError(
            f"{source.topic} holds no firstlight classifications: name the worker's output"
        )
    if is_latest and latest_night:
        night = latest_night

    ranking = rank_targets(current.records, night, criteria, current.unselected_counts)
    target_count = len(ranking.target_rows[:slot_count])
    batches, shown_count = ranking.iter_targets(slot_count), target_count
    if site and slot_count:
        plan = _plan_targets(ranking, slot_count, slot_minutes)
        batches, shown_count = iter([plan]), len(plan)
    notes = [ranking.format_summary(shown_count), ranking.format_cut_counts()]
    if shown_count < target_count:
        notes.append("No other target fits into a free slot: try a shorter --slot-minutes.")
    probabilities = current.records[list_probability_fields(criteria.class_name)]
    if not latest_night and not source_note:
        notes.append(f"{source.topic} has no records yet.")
    elif len(probabilities) and probabilities.isna().all(axis=None):
        notes.append(f"The stream's models do not estimate the class {criteria.class_name}.")
    elif latest_night and not shown_count and latest_night != night:
        notes.append(f"The stream's latest night is {latest_night.evening}: try --night latest.")
    if count := current.unreadable_count:
        notes.append(f"Skipped {count:,} messages that are not classifications.")
    summary = " ".join(filter(None, [*notes, source_note]))
    batches = map(ranking.add_output_columns, map(current.spool.load_values, batches))
    return TargetList(batches, summary)


def _read_records(
    source: RecordSource, criteria: TargetCriteria, night: Night | None
) -> tuple[CurrentRecords, str]:
    if not source.has_index:
        return source.read_topic(criteria, night), ""
    try:
        current = source.read_index(criteria, night)
    except FirstlightError as error:
        note = f"Read the whole topic, since the target index could not be used: {error}."
        return source.read_topic(criteria, night), note
    return current, "Read the target index, which holds only probable transients."


def _plan_targets(ranking: Ranking, slot_count: int, slot_minutes: float | None) -> pd.DataFrame:
    from firstlight_broker.observing.schedule import plan_slots  # Imports scipy.optimize.

    criteria = ranking.criteria
    sky = compute_night_sky(ranking.night, criteria.window)
    positions = ranking.records[["ra", "dec"]].take(ranking.target_rows)
    plan = plan_slots(positions, sky, criteria.max_airmass, slot_count, slot_minutes)
    return ranking.records.loc[plan.index].join(plan.drop(columns=["ra", "dec"]))
