"""Alerts that arrive late: each is answered as of its own time."""

import pytest

from firstlight import Classifier
from firstlight_broker.kafka.replay import read_alerts
from firstlight_broker.kafka.result_producer import ResultProducer
from firstlight_broker.observing.ranking import TargetCriteria
from firstlight_broker.observing.record_source import RecordSource
from firstlight_broker.observing.target_list import build_target_list
from firstlight_broker.retry import ServiceUnavailableError
from firstlight_schemas import classification
from firstlight_schemas.alerts.compact_writer import CompactWriter
from firstlight_schemas.alerts.decoder import AlertDecoder
from firstlight_schemas.output import decode_record
from tests.support.stream import assert_record_matches, create_supernova, encode_alerts

CURVE = create_supernova("1", 1)
ALERTS = encode_alerts([CURVE])
_DECODED = AlertDecoder().decode(ALERTS).alerts
TRIGGER_MJD = dict(zip(_DECODED.alert_ids, _DECODED.trigger_mjd.tolist(), strict=True))


def predict_as_of(alert_id):
    return Classifier.load("des").predict(CURVE.until(TRIGGER_MJD[alert_id]))


def test_late_alerts_get_their_own_records_and_one_current_record(stream):
    stream.send(ALERTS[-1:])
    stream.run_worker()
    stream.send(ALERTS[:-1])
    counts = stream.run_worker()
    *own_records, current_record = stream.read_records()
    assert sorted(record["alert_id"] for record in own_records) == sorted(TRIGGER_MJD)
    for record in own_records:
        assert record["as_of_alert"]
        assert_record_matches(record, predict_as_of(record["alert_id"]))
    assert not current_record["as_of_alert"]
    assert_record_matches(current_record, Classifier.load("des").predict(CURVE))
    assert (counts.alerts, counts.records, counts.current_records) == (len(ALERTS) - 1,) * 2 + (1,)
    assert str(counts).endswith("; 1 current records for late alerts")


def test_a_real_season_over_four_partitions_keeps_every_early_epoch(stream, new_topic, data_dir):
    season = data_dir / "field-inputs" / "backlog" / "season.csv"
    alerts = [alert.encode() for alert in read_alerts([season], CompactWriter())]
    stream.topic = stream.values["input_topic"] = new_topic(partitions=4)
    stream.send(alerts)
    assert stream.run_worker(model={}).current_records > 0
    states = {(r["object_id"], r["last_mjd"], r["n_observations"]) for r in stream.read_records()}
    assert len(states) == 1589
    source = RecordSource(stream.brokers, stream.values["output_topic"])
    [targets] = build_target_list(source, TargetCriteria(), "2021-08-10").batches
    assert len(targets) == 24


def test_elasticc_records_never_use_later_points(stream):
    stream.send(ALERTS[::-1])
    assert stream.run_worker(output_format="elasticc", batch_size=3).current_records == 0
    records = [decode_record(m.value()) for m in stream.read_topic(stream.values["output_topic"])]
    assert sorted(record["alertId"] for record in records) == sorted(TRIGGER_MJD)
    for record in records:
        probabilities = {row["classId"]: row["probability"] for row in record["classifications"]}
        assert probabilities.get(2222) == pytest.approx(
            predict_as_of(record["alertId"]).p_ia, abs=1e-4
        )


def test_a_late_alert_does_not_announce_an_outdated_candidate(stream, new_topic):
    history = [predict_as_of(alert_id).to_dict() for alert_id in TRIGGER_MJD]
    series = {name: [row[f"p_{name}"] or 0.0 for row in history] for name in ("ia", "ibc", "ii")}
    name, values = max(series.items(), key=lambda item: max(item[1]) - item[1][-1])
    threshold = (max(values) + values[-1]) / 2
    assert values[-1] < threshold < max(values)
    stream.values |= {"candidates_class": name, "candidates_threshold": threshold}
    stream.values["candidates_topic"] = new_topic()
    for alerts in (ALERTS[-1:], ALERTS[:-1]):
        stream.send(alerts)
        stream.run_worker()
    assert not stream.read_topic(stream.values["candidates_topic"])


def test_a_batch_retried_after_an_output_outage_has_the_same_records(stream, monkeypatch):
    attempts, publish = [], ResultProducer.publish

    def fail_once(producer, topic, keys, values):
        attempts.append(list(values))
        if len(attempts) == 1:
            raise ServiceUnavailableError("output", "the cluster is down")
        publish(producer, topic, keys, values)

    monkeypatch.setattr(ResultProducer, "publish", fail_once)
    stream.send(encode_alerts([CURVE], new_points_only=True))
    assert stream.run_worker().alerts == len(ALERTS)
    assert attempts[0] == attempts[1]
    for record in map(classification.decode, attempts[1]):
        assert_record_matches(record, predict_as_of(record["alert_id"]))
