from types import SimpleNamespace

import numpy as np
import pytest

from firstlight.data.prediction import CLASS_NAMES
from firstlight_broker.storage.expiry import SHORT_TTL_S
from tests.support.alert_batches import MJD, add_alerts, build_alerts, make_alert


def make_rubin_alert(object_id, days, **options):
    return make_alert(object_id, days, history_days=365.0, **options)


def expires_early(store, object_id):
    ttl_s = store.client.redis.ttl(store.build_key("lsst", object_id))
    assert 0 < ttl_s <= SHORT_TTL_S or ttl_s > 399 * 86400
    return ttl_s <= SHORT_TTL_S


@pytest.fixture
def complete_store(store):
    """A store that has seen 50 packets repeat their history."""
    for days in ([0], [0, 3]):
        add_alerts(store, *[make_rubin_alert(str(index), days) for index in range(50)])
    return store


def test_objects_expire_early_once_the_stream_has_repeated_a_detection(store):
    add_alerts(store, make_rubin_alert("first", [0]))
    add_alerts(store, make_rubin_alert("star", [0, 3]), make_rubin_alert("single", [3]))
    assert [expires_early(store, name) for name in ("first", "star", "single")] == [
        False,
        True,
        True,
    ]


def test_stream_of_new_points_never_expires_early(store):
    for day in range(5):
        add_alerts(store, make_rubin_alert("a", [day]), make_rubin_alert(f"single{day}", [day]))
        assert not expires_early(store, "a")
        assert not expires_early(store, f"single{day}")


def test_stream_with_truncated_histories_never_expires_early(store):
    truncated = make_rubin_alert("a", [80, 100], history_start_mjd=MJD)
    add_alerts(store, truncated, make_rubin_alert("single", [100]))
    assert not expires_early(store, "a")
    assert not expires_early(store, "single")


def test_early_expiry_ends_when_packets_begin_to_omit_points(complete_store):
    add_alerts(complete_store, *[make_rubin_alert(str(index), [6]) for index in range(50)])
    add_alerts(complete_store, make_rubin_alert("single", [6]))
    assert not expires_early(complete_store, "single")


@pytest.mark.parametrize(
    ("alert", "expected"),
    [
        (make_rubin_alert("0", [0, 3, 6]), True),
        (make_rubin_alert("0", [300, 366]), True),
        (make_rubin_alert("0", [0, 6]), False),
        (make_rubin_alert("0", [400, 500]), False),
        (make_rubin_alert("0", [0, 3, 6], simbad_type="RRLyrae"), False),
        (make_alert("0", [0, 3, 6]), False),
    ],
    ids=[
        "complete packet",
        "points at the edge of the packet's history",
        "omitted point",
        "points older than the packet's history",
        "cross-match",
        "schema without full history",
    ],
)
def test_object_expires_early_only_if_its_packet_repeats_its_state(complete_store, alert, expected):
    add_alerts(complete_store, alert)
    assert expires_early(complete_store, "0") == expected


def test_only_probable_transients_are_retained(complete_store):
    classes = ["ia", "tde", "agn", "other", None]
    probabilities = np.array([[float(name == c) for name in CLASS_NAMES] for c in classes])
    probabilities[-1] = np.nan
    alerts = build_alerts(*[make_rubin_alert(str(index), [0, 3]) for index in range(5)])
    list(complete_store.add_alerts(alerts))
    complete_store.retain_objects(
        alerts, np.arange(5), SimpleNamespace(probabilities=probabilities)
    )
    expiries = [expires_early(complete_store, str(index)) for index in range(5)]
    assert expiries == [False, False, True, True, True]
