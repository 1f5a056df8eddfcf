import csv
import io
import json
import re
import subprocess
import sys
import time
from contextlib import closing
from itertools import pairwise

import pytest
from typer.testing import CliRunner

from firstlight.errors import FirstlightError, InputError
from firstlight_broker.cli import app
from firstlight_broker.demo.synthetic import synthetic_samples
from firstlight_broker.observing import record_spool, records
from firstlight_broker.storage.redis_client import RedisClient
from firstlight_schemas import classification
from tests.support.records import (
    DECLINED,
    MIDNIGHT_MJD,
    NEIGHBOURS,
    NIGHT,
    encode_record,
    publish_values,
)
from tests.support.stream import encode_alerts


def run_command(command, brokers, topic, *flags):
    arguments = [command, "--brokers", brokers, "--topic", topic, *map(str, flags)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture
def targets(kafka, new_topic):
    """`targets(values)` is the command, on a topic that holds those values."""

    def bind_topic(values):
        topic = publish_values(kafka, new_topic(partitions=1), values)
        return lambda *flags, command="targets": run_command(command, kafka, topic, *flags)

    return bind_topic


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--site", "atlantis"], "paranal"),
        (["--site", "-120,30"], "latitude in"),
        (["--site", "nan,0"], "latitude in"),
        (["--night", "20/11/2025"], "YYYY-MM-DD"),
        (["--min-probability", "50"], "min_probability must be in [0, 1], got 50"),
        (["--mag-limit", "nan"], "mag_limit"),
        (["--max-airmass", "1.5"], "needs --site"),
        (["--window", "1-2"], "--window needs --site"),
        (["--site", "rubin", "--window", "dusk"], "HH:MM-HH:MM"),
        (["--site", "rubin", "--min-moon-distance", "-1"], "min_moon_distance"),
        (["--slot-minutes", "20"], "needs --site, --slots"),
        (["--class", "comet"], "slsn"),
        (["--exclude", "missing.txt"], "cannot read missing.txt"),
    ],
)
def test_a_bad_flag_is_named_before_kafka_is_read(kafka, flags, cause):
    result = CliRunner().invoke(app, ["targets", "--brokers", kafka, "--topic", "none", *flags])
    assert isinstance(result.exception, InputError)
    assert cause in str(result.exception)


def test_every_format_keeps_ids_exact_and_text_as_text(targets):
    formula, escape = '=HYPERLINK("x")', "\x1b[2Jtwo\nlines"
    ids = [*NEIGHBOURS, formula, escape]
    values = [encode_record(name, p_ia=0.99 - n / 10) for n, name in enumerate(ids)]
    run = targets([*values, b"not a record", None, encode_record("faint", latest_mag=23.0)])
    flags = "--night", NIGHT, "--mag-limit", "22"

    as_json = run(*flags, "--format", "json")
    rows = json.loads(as_json.stdout)
    assert [row["object_id"] for row in rows] == ids
    assert (next(iter(rows[0])), rows[0]["redshift"], rows[0]["p_ia"]) == ("object_id", None, 0.99)
    assert "Skipped 2 messages" in as_json.stderr

    header, *lines = csv.reader(io.StringIO(run(*flags, "--format", "csv").stdout))
    assert header == list(rows[0])
    assert [line[0] for line in lines] == [*NEIGHBOURS, f"'{formula}", escape]

    table = run(*flags).stdout
    assert [line.split()[0] for line in table.splitlines()[:3]] == ["object_id", *NEIGHBOURS]
    assert len(table.splitlines()) == 5
    assert "\x1b" not in table
    assert len(run(*flags, "--slots", "2").stdout.splitlines()) == 3


@pytest.mark.parametrize("output_format", ["table", "csv", "json", "starlist", "tom"])
def test_output_does_not_depend_on_batching_or_spooling(targets, monkeypatch, output_format):
    last = {"p_ia": 0.6, "ra": 1.0, "context": {"tns_name": "AT 2025b"}}
    values = [*map(encode_record, "abc"), *(encode_record(name, **last) for name in NEIGHBOURS)]
    run, flags = targets(values), ("--night", NIGHT, "--format", output_format)
    expected = run(*flags).stdout
    assert NEIGHBOURS[0] in expected
    monkeypatch.setattr(records, "_ROW_BATCH_SIZE", 3)
    monkeypatch.setattr(record_spool, "_MAX_MEMORY_BYTES", 1)
    assert run(*flags).stdout == expected


def test_the_table_omits_improbable_finer_classes(targets):
    run = targets([encode_record("a", probabilities={"tde": 0.05, "slsn": 0.04})])
    headings = run("--night", NIGHT).stdout.splitlines()[0].split()
    assert headings[-3:] == ["p_other", "p_tde", "priority"]


def test_an_unwritable_temporary_directory_is_reported(targets, monkeypatch, tmp_path):
    run = targets([encode_record("a")])
    monkeypatch.setattr(record_spool, "_MAX_MEMORY_BYTES", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(FirstlightError, match="set TMPDIR"):
        run("--night", NIGHT)


def test_the_default_is_tonight_and_an_empty_list_names_the_streams_latest_night(targets):
    archive = targets([encode_record("old")])
    empty = archive("--format", "json")
    assert json.loads(empty.stdout) == []
    assert f"latest night is {NIGHT}" in empty.stderr
    assert "old" in archive("--night", "latest").stdout
    assert (
        "live"
        in targets([encode_record("live", last_mjd=40587 + time.time() / 86400 - 1)])().stdout
    )


def test_an_empty_topic_and_a_wrong_one_say_so(targets):
    empty = targets([])("--format", "csv", "--site", "rubin")
    assert empty.stdout.startswith("object_id,")
    assert "no records yet" in empty.stderr
    with pytest.raises(InputError, match="no firstlight classifications"):
        targets([b"an alert"])()


def test_a_site_needs_no_network_and_prints_no_warning_years_ahead(kafka, new_topic):
    topic = publish_values(kafka, new_topic(), [encode_record("a", last_mjd=MIDNIGHT_MJD + 3652)])
    script = """
import os, sys
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(3)
sys.addaudithook(refuse)
from firstlight_broker.cli import main
main()
"""
    flags = ["--brokers", kafka, "--topic", topic, "--night", "2035-11-20", "--site", "-30.2,-70.7"]
    command = [sys.executable, "-c", script, "targets", *flags, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)[0]["airmass"] == pytest.approx(1.0, abs=0.01)
    assert done.stderr == "1 target for the night of 2035-11-20.\n"


def test_json_and_registry_framed_records_give_the_same_list_with_its_context(targets):
    context = {"simbad_type": "Galaxy", "ps1_star_score": 0.25}
    value = encode_record("a", context=context, source_age_days=700.0, probabilities={"tde": 0.04})
    star = encode_record("b", **DECLINED | {"reason": "star"})
    as_json = classification.RECORD.encode_json(classification.decode(value))
    results = [
        targets([form, star])("--night", NIGHT, "--format", "json")
        for form in (value, as_json, b"\0\0\0\0\7" + value[5:])
    ]
    assert len({result.stdout for result in results}) == 1
    [row] = json.loads(results[0].stdout)
    assert row.items() >= (context | {"source_age_days": 700.0, "p_tde": 0.04}).items()
    assert "1 declined (1 star)" in results[0].stderr


def test_a_starlist_and_a_tom_file_have_what_telescopes_load(targets):
    run = targets(
        [
            encode_record(NEIGHBOURS[0], ra=359.9999999, dec=-0.5, p_ia=0.99, n_detections=9),
            encode_record("twin", ra=0.0001, dec=-0.5),
            encode_record("#two words\n", ra=-170.123456, dec=29.9999999),
            encode_record("nowhere", ra=None, dec=None),
        ]
    )
    starlist = run("--night", NIGHT, "--format", "starlist")
    assert starlist.stdout.splitlines() == [
        f"{NEIGHBOURS[0]} 00 00 00.00 -00 30 00.0 2000.0",
        "%23two%20words%0A 12 39 30.37 +30 00 00.0 2000.0",
    ]
    assert "1 without a position" in starlist.stderr
    first, second = csv.DictReader(io.StringIO(run("--night", NIGHT, "--format", "tom").stdout))
    assert (first["name"], first["name2"], first["type"]) == (NEIGHBOURS[0], "twin", "SIDEREAL")
    assert (second["name2"], float(second["ra"])) == ("", pytest.approx(189.876544))


@pytest.mark.parametrize("output_format", ["table", "csv", "json", "starlist", "tom"])
def test_an_earlier_list_excludes_its_targets(targets, tmp_path, output_format):
    names = [NEIGHBOURS[0], "ZTF25a", NEIGHBOURS[1], "ZTF25b"]
    run = targets([encode_record(name, p_ia=0.99 - n / 10) for n, name in enumerate(names)])
    observed = tmp_path / "observed"
    observed.write_text(run("--night", NIGHT, "--slots", 2, "--format", output_format).stdout)
    result = run("--night", NIGHT, "--exclude", observed, "--format", "json")
    assert [row["object_id"] for row in json.loads(result.stdout)] == names[2:]
    assert "2 in the exclusion file" in result.stderr


def test_slots_at_a_site_do_not_overlap_and_lie_in_each_targets_window(targets):
    run = targets([encode_record(f"sn{n}", p_ia=0.99 - n / 100) for n in range(12)])
    flags = "--night", NIGHT, "--site", "paranal", "--slots", 8, "--slot-minutes", 45
    rows = json.loads(run(*flags, "--format", "json").stdout)
    assert [row["object_id"] for row in rows] == [f"sn{n}" for n in range(8)]
    for earlier, later in pairwise(sorted(rows, key=lambda row: row["slot_start_mjd"])):
        assert later["slot_start_mjd"] - earlier["slot_start_mjd"] > 45 / 1440 - 1e-8
    for row in rows:
        assert row["window_start_mjd"] - 1 / 144 < row["slot_start_mjd"]
        assert row["slot_end_mjd"] < row["window_end_mjd"] + 1 / 144
    half_night = run(*flags, "--window", "02:00-03:30")
    assert re.findall(r"(\S+)$", half_night.stdout, re.M) == [
        "slot_utc",
        "02:00-02:45",
        "02:45-03:30",
    ]
    assert "No other target fits" in half_night.stderr


def test_one_record_dated_far_ahead_does_not_move_the_latest_night(targets):
    values = [*map(encode_record, "ab"), encode_record("ruined", last_mjd=MIDNIGHT_MJD + 1000)]
    result = targets(values)("--night", "latest")
    assert f"2 targets for the night of {NIGHT}. Left out: 1 dated after" in result.stderr


def test_the_workers_index_gives_the_same_list_as_its_topic(stream, redis_url):
    stream.send(encode_alerts([sample.curve for sample in synthetic_samples(6)]))
    stream.run_worker()
    address = stream.brokers, stream.values["output_topic"]
    flags = "--night", "latest", "--format", "csv", "--days", 13
    expected = run_command("targets", *address, *flags).stdout
    assert expected.count("synthetic") > 0
    result = run_command("targets", *address, *flags, "--redis", redis_url)
    assert (result.stdout, "Read the target index" in result.stderr) == (expected, True)


def test_an_index_that_cannot_answer_is_bypassed_and_a_lost_one_is_rebuilt(targets, redis_url):
    values = [encode_record(name, last_mjd=MIDNIGHT_MJD - 2) for name in ("kept", "declined")]
    run = targets([encode_record("declined", **DECLINED), *values])

    def list_ids(night, *flags):
        result = run("--night", night, "--redis", redis_url, "--format", "json", *flags)
        return [row["object_id"] for row in json.loads(result.stdout)], result.stderr

    ids, summary = list_ids(NIGHT)
    assert (ids, "run `firstlight reindex`" in summary) == (["kept"], True)
    assert "has 1 objects" in run("--redis", redis_url, command="reindex").stderr
    ids, summary = list_ids(NIGHT)
    assert (ids, "Read the target index" in summary) == (["kept"], True)
    ids, summary = list_ids("2025-11-19")
    assert (ids, "that night is past" in summary) == (["declined", "kept"], True)
    assert "covers only probabilities" in list_ids(NIGHT, "--min-probability", 0)[1]

    with closing(RedisClient(redis_url)) as client:  # As a worker recreates it after a wipe.
        [key] = client.redis.keys()
        client.redis.flushall()
        client.redis.hset(key, "start_time", int(time.time() * 1000))
    ids, summary = list_ids(NIGHT)
    assert (ids, "incomplete" in summary) == (["kept"], True)
