import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstlight import Classifier, LightCurve
from firstlight.inference.model_router import ModelRouter
from firstlight_broker.files.inputs import read_inputs
from firstlight_broker.observing import record_reader
from firstlight_broker.observing.nights import Night, Site, TimeWindow
from firstlight_broker.observing.ranking import TargetCriteria, rank_targets
from firstlight_broker.observing.records import find_latest_mjd
from firstlight_schemas import classification
from tests.support.records import DECLINED, MIDNIGHT_MJD, NIGHT, encode_record

ARCSEC = 1 / 3600


def rank_values(values, night=NIGHT, site=None, **fields):
    night, criteria = Night.parse(night, site and Site.parse(site)), TargetCriteria(**fields)
    current = record_reader.read_current_records([values], criteria.mark_relevant, night.end_mjd)
    records = current.spool.load_values(current.records)
    return rank_targets(records, night, criteria, current.unselected_counts)


def list_rows(values, *columns, **fields):
    ranking = rank_values(values, **fields)
    return (
        ranking.add_output_columns(next(ranking.iter_targets()))[list(columns)].to_numpy().tolist()
    )


def list_ids(values, *args, **fields):
    return next(rank_values(values, *args, **fields).iter_targets())["object_id"].tolist()


REVISIONS = st.sampled_from(["", "0" * 31 + "a", "9" + "f" * 31, "a" + "0" * 31])
RECORD_KEYS = st.tuples(st.sampled_from("abc"), st.integers(-1, 1), st.integers(1, 2), REVISIONS)


@settings(max_examples=15)
@given(st.lists(st.tuples(RECORD_KEYS, st.booleans()), min_size=6, max_size=20), st.integers(3, 9))
def test_the_current_record_has_the_largest_key_up_to_that_night(rows, batch_size):
    values = [
        encode_record(
            name,
            last_mjd=MIDNIGHT_MJD + day,
            n_observations=count,
            context_revision=revision,
            **DECLINED if is_declined else {},
        )
        for (name, day, count, revision), is_declined in rows
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record_reader, "_DECODE_BATCH_SIZE", batch_size)
        patch.setattr(record_reader, "_MIN_REDUCE_ROW_COUNT", 2)
        patch.setattr(record_reader, "_SHARD_COUNT", 2)
        ranking = rank_values(values)
    in_order = sorted(zip(rows, values, strict=True), key=lambda item: item[0][0])
    current = {key[0]: (declined, value) for (key, declined), value in in_order if key[1] <= 0}
    expected = [value for is_declined, value in current.values() if not is_declined]
    assert sorted(ranking.records["value"]) == sorted(expected)
    assert ranking.other_counts.total() == len(current) - len(expected)


def test_by_default_only_probable_supernovae_detected_lately_are_listed():
    values = [
        encode_record("young"),
        encode_record("type-ii", p_ia=0.0, p_ibc=0.1, p_ii=0.7, p_other=0.2),
        encode_record("nine-days", last_mjd=MIDNIGHT_MJD - 9),
        encode_record("eleven-days", last_mjd=MIDNIGHT_MJD - 11),
        encode_record("only-forced-since", last_detection_mjd=MIDNIGHT_MJD - 30),
        encode_record("agn", p_ia=0.1, p_ibc=0.1, p_ii=0.1, p_other=0.7),
        encode_record("now-declined", n_observations=9, **DECLINED),
        encode_record("now-declined"),
        encode_record("no-points", last_mjd=None, **DECLINED),
        encode_record("tomorrow", last_mjd=MIDNIGHT_MJD + 0.6),
    ]
    assert list_ids(values) == ["young", "type-ii", "nine-days"]
    assert rank_values(values).format_cut_counts() == (
        "Left out: 1 declined (1 not_varying), 1 with a probability below 0.5, "
        "2 not detected in the last 10 days."
    )
    assert list_ids(values, class_name="ii") == ["type-ii"]
    assert "now-declined" not in list_ids(values, min_probability=0)


def test_a_past_night_does_not_know_what_came_later():
    values = [encode_record("a", last_mjd=MIDNIGHT_MJD - 2), encode_record("a", **DECLINED)]
    assert list_ids(values, "2025-11-19") == ["a"]
    assert list_ids(values) == []


def test_times_are_brought_forward_to_the_night():
    values = [encode_record("a", last_mjd=MIDNIGHT_MJD - 3, source_age_days=400.0)]
    assert list_rows(values, "age_days", "days_to_peak", "source_age_days") == [[8.0, 5.0, 403.0]]


def test_one_id_in_two_surveys_is_two_objects_and_under_two_models_is_one():
    values = [
        encode_record("7", "des"),
        encode_record("7", "lsst"),
        encode_record("7", "lsst", model_id="lsst-2"),
    ]
    actual = next(rank_values(values).iter_targets())
    assert sorted(zip(actual["survey"], actual["model_id"], strict=True)) == [
        ("des", "lsst-1"),
        ("lsst", "lsst-2"),
    ]


def test_the_rankings_prefer_the_young_and_the_uncertain():
    values = [
        encode_record("past-peak", p_ia=0.99, days_to_peak=-15.0),
        encode_record("rising", p_ia=0.99),
        encode_record("doubtful", p_ia=0.4),
        encode_record("no-estimate", p_ibc=None, p_ii=None, p_other=0.1, days_to_peak=None),
    ]
    assert list_ids(values) == ["rising", "no-estimate", "doubtful", "past-peak"]
    assert list_ids(values, rank="uncertain")[:2] == ["doubtful", "no-estimate"]


@pytest.mark.parametrize("model", ["des", "lsst", "ztf"])
def test_flat_periodic_and_negative_sources_are_never_targets(model):
    days = np.linspace(-40, 0, 12)
    noise = np.random.default_rng(0).normal(0, 200, 12)
    shapes = [5000 + noise, 5000 * np.sin(days / 2) + noise, -5000 + noise]
    curves = [LightCurve(MIDNIGHT_MJD + days, list("gr" * 6), flux, [200] * 12) for flux in shapes]
    predictions = Classifier.load(model).predict_many(curves)
    values = [classification.encode(str(n), "1", model, p) for n, p in enumerate(predictions)]
    assert list_ids([*values, encode_record("real")]) == ["real"]


def test_a_site_keeps_only_what_is_up_in_the_dark():
    values = [
        encode_record("overhead"),
        encode_record("north", dec=70.0),
        encode_record("by-the-sun", ra=236.0, dec=-20.0),
        encode_record("low", dec=30.0),
        encode_record("nowhere", ra=None, dec=None),
    ]
    assert list_ids(values, site="-24.63,-70.40,2640") == ["low", "overhead"]
    assert list_ids(values, site="Paranal", max_airmass=1.5) == ["overhead"]
    assert list_ids(values, site="-89.9,0") == []  # The midnight sun.
    assert Site.parse("19.8, 204.5") == Site(19.8, -155.5)


def test_a_window_keeps_only_what_is_up_then():
    values = [encode_record("evening", ra=330.0), encode_record("morning", ra=130.0)]
    assert list_ids(values, site="paranal") == ["evening", "morning"]
    assert list_ids(values, site="paranal", window=TimeWindow.parse("5:00-12:00")) == ["morning"]


def test_the_moon_cut_removes_what_is_near_it():
    # On this night the full Moon was at about 4h 45m, +27 degrees.
    seen = {"last_mjd": MIDNIGHT_MJD + 14}
    values = [encode_record("near", ra=72.0, dec=15.0, **seen), encode_record("far", **seen)]
    assert list_ids(values, "2025-12-04", "paranal") == ["far", "near"]
    assert list_ids(values, "2025-12-04", "paranal", min_moon_distance=30) == ["far"]


def test_a_finer_class_is_read_from_the_probabilities_map():
    other = {"p_ia": 0.0, "p_ibc": 0.0, "p_ii": 0.0, "p_other": 1.0}
    values = [encode_record(n, **other, probabilities={n: 0.9}) for n in ("slsn", "agn")]
    values.append(encode_record("ia"))
    assert [list_ids(values, class_name=n) for n in ("slsn", "agn", "sn")] == [
        ["slsn"],
        ["agn"],
        ["ia"],
    ]


@pytest.mark.parametrize(("ra", "dec"), [(53.0, -28.0), (360 - 0.1 * ARCSEC, 0.0), (10.0, 89.0)])
def test_the_ids_of_one_source_share_a_row(ra, dec):
    step = ARCSEC / np.cos(np.radians(dec))
    values = [
        encode_record("sparse", ra=ra, dec=dec, p_ia=0.99),
        encode_record("dense", ra=(ra + 0.35 * step) % 360, dec=dec, n_detections=9),
        encode_record("ZTF25a", "ztf", ra=ra, dec=dec + ARCSEC, last_mjd=MIDNIGHT_MJD - 12),
        encode_record("neighbour", ra=(ra + 10 * step) % 360, dec=dec, p_ia=0.8),
    ]
    expected = [["dense", ["ZTF25a", "sparse"]], ["neighbour", []]]
    assert list_rows(values, "object_id", "other_ids") == expected
    assert list_rows(values[::-1], "object_id", "other_ids") == expected
    assert "1 under a second id" in rank_values(values).format_cut_counts()


def test_objects_with_their_fields_position_or_none_are_not_merged():
    values = [encode_record(name, ra=34.5, dec=-5.5) for name in "abc"]
    values += [encode_record(name, ra=None, dec=None) for name in "de"]
    assert list_ids(values) == list("abcde")


def test_a_tns_type_or_an_exclusion_removes_every_id_of_the_source():
    values = [
        encode_record("typed", ra=1.0, context={"tns_name": "SN 2025a", "tns_type": "SN Ia"}),
        encode_record("typed-twin", ra=1.0001),
        encode_record("reported", ra=2.0, context={"tns_name": "AT 2025b"}),
        encode_record("Observed", ra=3.0),
        encode_record("observed-twin", ra=3.0001, n_detections=9),
    ]
    assert list_ids(values) == ["observed-twin", "reported"]
    assert len(list_ids(values, include_typed=True)) == 3
    assert list_ids(values, excluded_names=frozenset({"observed", "2025b"})) == []


@pytest.mark.parametrize(
    ("days", "expected"),
    [([0, 1, 1000], 1), ([0, 1, 20], 20), ([0, 1000, 1001], 1001), ([0] * 60 + [500, 1000], 0)],
)
def test_a_few_objects_with_a_date_far_ahead_do_not_set_the_latest_night(days, expected):
    assert find_latest_mjd(pd.Series(days) + 50_000.0) == 50_000 + expected


def test_a_lone_object_from_this_week_sets_the_latest_night():
    now_mjd = 40587 + time.time() / 86400
    assert find_latest_mjd(pd.Series([50_000.0, 50_001.0, now_mjd - 2])) == now_mjd - 2


def test_the_field_sample_of_two_ids_and_a_neighbour_gives_two_rows(data_dir):
    samples = read_inputs(data_dir / "field-inputs/two-ids-one-source/alerts.avro", truth=False)
    curves = [sample.curve for sample in samples]
    predictions = ModelRouter().predict_many(curves)
    values = [
        classification.encode(curve.object_id, "1", curve.survey, prediction)
        for curve, prediction in zip(curves, predictions, strict=True)
    ]
    night = str(Night.from_mjd(max(prediction.last_mjd for prediction in predictions)).evening)
    rows = list_rows(values, "other_ids", night=night)
    assert sorted(len(other_ids) for [other_ids] in rows) == [0, 1]
