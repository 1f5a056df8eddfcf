import json
import math

import numpy as np
import pytest

from firstlight.data.bands import BANDS, UNKNOWN_BAND
from firstlight.data.curve_batch import FORCED, LIMIT, MEASURED, WITHDRAWN
from firstlight_schemas.alerts import formats
from firstlight_schemas.alerts.batch import SkippedAlert
from firstlight_schemas.alerts.decoder import AlertDecoder
from firstlight_schemas.avro import container, primitives
from firstlight_schemas.avro.compiler import WriterSchema
from firstlight_schemas.avro.extractor import MAX_ROWS
from firstlight_schemas.registry.resolver import SchemaResolver
from tests.schemas import packets
from tests.schemas.packets import encode_rubin_alert, make_point


def decode(*values, keys=None):
    return AlertDecoder().decode(values, keys)


def decode_points(**contents):
    alerts, skips, rejects = decode(encode_rubin_alert(**contents))
    assert (len(alerts), skips, rejects) == (1, [], [])
    return alerts.curves.points


def encode_compact_alert(survey="des", object_id="SN1", rows=()):
    record = {
        "diaSourceId": 5,
        "survey": survey,
        "diaSource": make_point(),
        "prvDiaSources": list(rows),
        "diaObject": {"diaObjectId": object_id},
    }
    return primitives.encode_header(1_000_001) + packets.encode_bare(
        json.loads(primitives.load_own_schema("alert.v1")), record
    )


def test_each_schema_in_a_batch_is_decoded_by_its_own_id():
    values = [
        encode_rubin_alert(i, object_id=i, trigger=make_point(flux=i)) for i in packets.RUBIN_IDS
    ]
    values.insert(3, encode_compact_alert())
    alerts, _, rejects = decode(*values, primitives.encode_header(4242) + b"anything")
    assert alerts.message_index.tolist() == list(range(11))
    assert alerts.object_ids[2:5] == ["702", "SN1", "703"]
    assert np.delete(alerts.curves.points["flux_njy"], 3).tolist() == list(packets.RUBIN_IDS)
    assert set(alerts.alert_ids) == set(alerts.source_ids) == {"11", "5"}
    [(index, reason, detail)] = rejects
    assert (index, reason) == (11, "unknown_schema")
    assert all(word in detail for word in ("4242", "--registry", "--schema-dir"))


def test_a_record_under_another_minor_versions_id_is_rejected():
    body = encode_rubin_alert(1101, history=[make_point()] * 3)[5:]
    assert len(decode(primitives.encode_header(1100) + body).rejects) == 1


def test_alerts_without_object_are_skipped_despite_invalid_points():
    asteroid = make_point(mjd=1480360995.0, flux=None, ssObjectId=21163641473676121)
    values = [
        encode_rubin_alert(object_id=i, trigger=t)
        for t in (asteroid, make_point())
        for i in (0, None)
    ]
    alerts, skips, rejects = decode(*values)
    assert (len(alerts), len(alerts.curves.points), rejects) == (0, 0, [])
    assert [skip.reason for skip in skips] == ["asteroid", "asteroid", "no_object", "no_object"]


def test_compact_alert_keeps_the_object_id_zero():
    alerts, skips, _ = decode(*(encode_compact_alert(object_id=name) for name in ("0", "")))
    assert (alerts.object_ids, skips) == (["0"], [SkippedAlert(1, "no_object")])


def test_ids_above_2_to_the_53_stay_distinct():
    ids = [170587115523932323, 170587115523932320, -5]
    alerts = decode(*(encode_rubin_alert(object_id=i, alert_id=i + 1) for i in ids)).alerts
    assert alerts.object_ids == [str(i) for i in ids]
    assert alerts.alert_ids == [str(i + 1) for i in ids]


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda value: None, "empty"),
        (lambda value: b"", "empty"),
        (lambda value: value[:-1], "truncated"),
        (lambda value: value[:5], "truncated"),
        (lambda value: value + b"\0", "corrupt"),
        (lambda value: value[:5] + b"\xff" * 300, "corrupt"),
        (lambda value: b'{"json": true}', "unknown_framing"),
        (lambda value: primitives.encode_header(2_000_001), "unsupported_schema"),
    ],
)
def test_invalid_message_does_not_affect_its_batch(corrupt, reason):
    good = encode_rubin_alert(history=[make_point(59990.0)])
    alerts, _, rejects = decode(*[good] * 49, corrupt(good), *[good] * 50)
    assert [reject[:2] for reject in rejects] == [(49, reason)]
    assert alerts.message_index.tolist() == [*range(49), *range(50, 100)]
    assert alerts.curves.points["mjd"].tolist() == [60000.0, 59990.0] * 99


@pytest.mark.parametrize("codec", [None, "null", "deflate", "snappy", "zstandard"])
def test_every_truncation_is_rejected(codec):
    schema = json.loads(primitives.load_own_schema("alert.v1"))
    value = encode_rubin_alert(history=[make_point()], forced=[make_point()])
    if codec:
        record = {"diaSourceId": 1, "survey": "x", "diaSource": make_point(), "prvDiaSources": []}
        value = packets.encode_container(
            schema, [record | {"diaObject": {"diaObjectId": "a"}}], codec=codec
        )
    alerts, _, rejects = decode(*(value[:end] for end in range(len(value) + 1)))
    assert (alerts.message_index.tolist(), len(rejects)) == ([len(value)], len(value))


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"])
def test_a_container_gives_each_of_its_alerts(codec):
    schema = packets.load_rubin_layout()
    records = [packets.make_rubin_record(schema, object_id=i) for i in (1, 0, 3)]
    in_blocks = packets.encode_container(schema, records, codec=codec, sync_interval=1)
    alerts, skips, rejects = decode(encode_rubin_alert(), in_blocks, in_blocks[:-1] + b"?")
    assert (alerts.object_ids, alerts.message_index.tolist()) == (["7", "1", "3"], [0, 1, 1])
    assert skips == [SkippedAlert(1, "no_object")]
    assert [reject[:2] for reject in rejects] == [(2, "corrupt")]


def test_bare_avro_needs_its_schema_in_a_setting_or_in_the_key(tmp_path):
    value, schema = encode_rubin_alert()[5:], json.dumps(packets.load_rubin_layout()).encode()
    assert "bare Avro" in decode(value).rejects[0].detail
    assert decode(value, keys=[schema]).alerts.object_ids == ["7"]
    (tmp_path / "alert.avsc").write_bytes(schema)
    decoder = AlertDecoder(SchemaResolver(bare_schema=tmp_path / "alert.avsc"))
    starts_with_zero = encode_rubin_alert(alert_id=0)[5:]
    alerts, _, rejects = decoder.decode(
        [value, starts_with_zero, encode_rubin_alert(704), value[:-1]]
    )
    assert alerts.alert_ids == ["11", "0", "11"]
    assert "as bare Avro" in rejects[0].detail


@pytest.mark.parametrize("key", [b"", b"170587115523932323", b'{"id": 5}', b"\0\1"])
def test_non_schema_key_is_ignored(key):
    assert len(decode(encode_rubin_alert(), keys=[key]).alerts) == 1


def test_non_alert_schema_is_rejected():
    schema = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "int"}]}
    many = {"type": "array", "items": packets.load_rubin_layout()}
    values = packets.encode_container(schema, [{"a": 1}]), packets.encode_container(many, [[]])
    assert [reject.reason for reject in decode(*values).rejects] == ["unsupported_schema"] * 2


@pytest.mark.parametrize(
    "bad",
    [
        *(make_point(flux=flux) for flux in (None, math.nan, math.inf)),
        *(make_point(flux_err=error) for error in (None, 0.0, -1.0)),
        *(make_point(mjd=mjd) for mjd in (0.0, math.nan, 2460000.5, 1480360995.0, 120000.0)),
    ],
)
def test_an_invalid_point_is_dropped_and_counted(bad):
    alerts = decode(
        encode_rubin_alert(history=[bad, make_point(59999.0)]), encode_rubin_alert(trigger=bad)
    ).alerts
    assert alerts.curves.points["mjd"].tolist() == [60000.0, 59999.0]
    assert alerts.curves.offsets.tolist() == [0, 2, 2]
    assert alerts.dropped_counts.tolist() == [1, 1]
    assert math.isnan(alerts.trigger_mjd[1]) == (bad["midpointMjdTai"] != 60000.0)


def test_band_spellings_map_and_others_are_kept_and_named():
    names = ["DES-g", "lsstg", "ztfg", "Y", "y", None, "V", "V", "F160W"]
    alerts = decode(
        encode_rubin_alert(), encode_rubin_alert(history=[make_point(band=n) for n in names])
    ).alerts
    known = [BANDS.index(name) for name in "rgggyy"]
    assert alerts.curves.get_points(1)["band"].tolist() == known + [UNKNOWN_BAND] * 4
    assert alerts.unknown_bands == [{}, {"null": 1, "V": 2, "F160W": 1}]


def test_every_variant_of_a_visit_is_kept_with_its_kind():
    withdrawn = make_point(timeWithdrawnMjdTai=60001.0)
    points = decode_points(
        history=[make_point(flux=1000.4), withdrawn],
        forced=[make_point(), withdrawn, make_point(flux=0.0)],
    )
    kinds = [MEASURED, MEASURED, MEASURED + WITHDRAWN, FORCED, FORCED + WITHDRAWN, LIMIT]
    assert points["kind"].tolist() == kinds


def test_forced_rows_need_no_ids():
    assert len(decode_points(forced=[make_point(59990.0 + day) for day in range(10)])) == 11


def test_a_future_survey_passes_through_as_text():
    alerts = decode(encode_compact_alert("roman", "SN 2031é")).alerts
    assert (alerts.surveys, alerts.object_ids) == (["roman"], ["SN 2031é"])


def test_ids_that_are_not_text_or_are_very_long_are_rejected():
    values = (
        encode_compact_alert().replace(b"SN1", b"S\xff1"),
        encode_compact_alert(object_id="x" * 257),
    )
    alerts, _, rejects = decode(*values, encode_compact_alert(object_id="x" * 256))
    assert ([r.reason for r in rejects], len(alerts)) == (["corrupt", "too_large"], 1)


def test_batch_larger_than_buffers_keeps_all_rows():
    row_count = MAX_ROWS // 3
    value = encode_compact_alert(rows=[make_point(50000.0 + i / 2) for i in range(row_count)])
    alerts = decode(*[value, encode_rubin_alert()] * 5).alerts
    assert np.diff(alerts.curves.offsets).tolist() == [row_count + 1, 1] * 5
    assert alerts.curves.get_points(8).tobytes() == alerts.curves.get_points(0).tobytes()


def test_an_empty_batch_is_empty():
    alerts, skips, rejects = decode()
    assert (len(alerts), len(alerts.curves), skips, rejects) == (0, 0, [], [])


@pytest.mark.parametrize(
    ("limits", "expected_count"),
    [({}, 6), ({"max_points": 1}, 1), ({"max_points": 7}, 5), ({"max_alerts": 2}, 3)],
)
def test_decoding_stops_after_the_message_that_reaches_a_limit(limits, expected_count):
    alert, skipped = encode_rubin_alert(history=[make_point()] * 2), encode_rubin_alert(object_id=0)
    values = [alert, b"junk", skipped, b"junk", alert, b"junk"]
    assert AlertDecoder().decode(values, **limits).message_count == expected_count


def test_many_schemas_in_rotation_are_each_compiled_once(monkeypatch):
    compiled_texts = []

    def record_schema(text):
        compiled_texts.append(text)
        return WriterSchema(text)

    monkeypatch.setattr(formats, "WriterSchema", record_schema)
    schema, body = json.loads(primitives.load_own_schema("alert.v1")), encode_compact_alert()[5:]
    texts = [json.dumps(schema | {"doc": f"rotation {i}"}).encode() for i in range(100)]
    values = [container.wrap_record(text, body) for text in texts] + [body] * len(texts)
    alerts = decode(*values * 2, keys=([None] * len(texts) + texts) * 2).alerts
    assert (len(alerts), compiled_texts) == (400, texts)


@pytest.mark.parametrize("text", ["x\nERROR forged", "x\r\x1b[2K", "x\u2028y", "x\ud800"])
def test_schema_text_cannot_put_control_characters_in_a_rejection(text):
    fields = [{"name": text, "type": {"type": "fixed", "name": "f", "size": -1}}]
    schemas = text, {"type": "record", "name": "r", "fields": fields}
    rejects = decode(*(container.wrap_record(json.dumps(s).encode(), b"") for s in schemas)).rejects
    assert [reject.detail.isprintable() for reject in rejects] == [True, True]


def test_unknown_compact_kind_is_dropped_and_counted():
    alerts = decode(encode_compact_alert(rows=[make_point(kind=k) for k in (-1, 8, 257)])).alerts
    assert (len(alerts.curves.points), alerts.dropped_counts.tolist()) == (1, [3])
