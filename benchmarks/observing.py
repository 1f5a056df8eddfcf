"""Sections for `targets`, the dashboard and `notify`."""

import itertools
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from statistics import median
from subprocess import DEVNULL

import httpx
import numpy as np
import psutil

from benchmarks.harness import FIRSTLIGHT, OUTPUT_PARTITION_COUNT, Harness, Table
from devtools import servers
from firstlight.data.context import build_context
from firstlight.data.prediction import CLASS_NAMES, Prediction, PredictionBatch
from firstlight_broker.kafka.clients import Publisher
from firstlight_broker.observing.nights import convert_unix_time_to_mjd
from firstlight_schemas import candidate
from firstlight_schemas.output import encode_avro_records

SUPERNOVA_FRACTION = 0.02
PLAN_FLAGS = ("--site", "paranal", "--mag-limit", "22.5", "--slots", "8")
_BATCH_SIZE = 50_000
_FIRST_OBJECT_ID = 170_587_115_500_000_000
_DASHBOARD_REQUESTS = {
    "List": "targets.json?",
    "Search": "targets.json?search=99&",
    "Object": f"object.json?survey=lsst&object_id={_FIRST_OBJECT_ID}&",
    "CSV": "targets.csv?",
}


def draw_predictions(count: int, fraction: float, random: np.random.Generator) -> PredictionBatch:
    """Return Rubin-like results of the last ten nights: `fraction` supernovae, the rest stars."""
    is_supernova = random.random(count) < fraction
    last_mjd = convert_unix_time_to_mjd(time.time()) - random.uniform(0.5, 9, count)
    probabilities = np.full((count, len(CLASS_NAMES)), np.nan)
    probabilities[is_supernova, :4] = random.dirichlet([3, 1, 2, 0.5], is_supernova.sum())
    probabilities[:, 4:] = probabilities[:, 3:4] * random.dirichlet(
        [1] * len(CLASS_NAMES[4:]), count
    )
    estimate = np.where(is_supernova, random.uniform(0.01, 0.2, count), np.nan)
    columns = dict.fromkeys(Prediction._fields[:-2], estimate)
    columns |= {f"p_{name}": probabilities[:, n] for n, name in enumerate(CLASS_NAMES[:4])}
    columns |= {
        "status": np.where(is_supernova, "classified", "declined").astype(object),
        "reason": np.where(is_supernova, np.array(None), "star"),
        "model_id": np.full(count, "lsst-0123abcd", object),
        "latest_band": np.full(count, "r", object),
        "early_epoch_reached": is_supernova,
        "days_to_peak": 300 * estimate - 40,
        "latest_mag": random.uniform(19, 24.5, count),
        "ra": random.uniform(0, 360, count),
        "dec": random.uniform(-70, 10, count),
        **dict.fromkeys(("last_mjd", "last_detection_mjd"), last_mjd),
        **dict.fromkeys(("n_observations", "n_detections"), random.integers(2, 60, count)),
    }
    context = {f"template_flux_{band}_njy": random.uniform(1e2, 1e5, count) for band in "gri"}
    context |= {"history_start_mjd": last_mjd - 30, "ra": columns["ra"], "dec": columns["dec"]}
    return PredictionBatch(columns, probabilities, build_context(context, count, last_mjd))


def generate_records(object_count: int, fraction: float) -> Iterator[bytes]:
    """Yield one encoded record for each object."""
    random = np.random.default_rng(0)
    for start in range(0, object_count, _BATCH_SIZE):
        numbers = range(start, min(start + _BATCH_SIZE, object_count))
        ids = [str(_FIRST_OBJECT_ID + number) for number in numbers]
        predictions = draw_predictions(len(ids), fraction, random)
        yield from encode_avro_records(ids, ids, ["lsst"] * len(ids), predictions)


def fill_topic(harness: Harness, values: Iterable[bytes]) -> str:
    topic, publisher = harness.create_topic(OUTPUT_PARTITION_COUNT), Publisher(harness.brokers)
    for value in values:
        publisher.send(topic, value)
    publisher.flush()
    return topic


def measure_command(
    harness: Harness, name: str, topic: str, *flags: object, repeat_count: int | None = None
) -> dict[str, object]:
    """Return the median wall time, CPU time and peak memory of a `firstlight` command."""
    command = *FIRSTLIGHT, name, "--topic", topic, "--brokers", harness.brokers, *flags
    runs = [harness.measure_command(*command) for _ in range(repeat_count or harness.repeat_count)]
    if "could not be used" in (summary := _read_command_log(harness)):
        raise RuntimeError(summary)
    return {column: np.median([run[column] for run in runs]) for column in runs[0]}


def _read_command_log(harness: Harness) -> str:
    return (harness.directory / "command.log").read_text()


def measure_targets(harness: Harness) -> Table:
    """`targets` on a topic with 2% supernovae, and on the index. Rubin needs --scale 10."""
    for count in (harness.scale_count(50_000), harness.scale_count(500_000)):
        topic = fill_topic(harness, generate_records(count, SUPERNOVA_FRACTION))
        row = {"Source": "topic", "Objects": count, "Task": "plan of 8 slots"}
        yield row | measure_command(harness, "targets", topic, *PLAN_FLAGS)
    redis = "--redis", harness.stack.enter_context(servers.RedisServer()).url
    for count in (harness.scale_count(3_000), harness.scale_count(30_000)):
        topic = fill_topic(harness, generate_records(count, 1.0))
        row = {"Source": "index", "Objects": count}
        cost = measure_command(harness, "reindex", topic, *redis, repeat_count=1)
        yield row | {"Task": "reindex"} | cost
        tasks = {"best 8": ("--slots", 8), "plan of 8 slots": PLAN_FLAGS, "all, as a table": ()}
        for task, flags in tasks.items():
            yield row | {"Task": task} | measure_command(harness, "targets", topic, *redis, *flags)


def measure_dashboard(harness: Harness) -> Table:
    """`dashboard --site` on the index: seconds to start, and for requests with new filters."""
    redis = "--redis", harness.stack.enter_context(servers.RedisServer()).url
    for count in (harness.scale_count(3_000), harness.scale_count(30_000)):
        topic, port = fill_topic(harness, generate_records(count, 1.0)), servers.find_free_port()
        measure_command(harness, "reindex", topic, *redis, repeat_count=1)
        flags = "--brokers", harness.brokers, "--topic", topic, *redis, "--site", "paranal"
        command, start_s = [*FIRSTLIGHT, "dashboard", *flags, f"--port={port}"], time.monotonic()
        with ExitStack() as stack:
            process = stack.enter_context(psutil.Popen(command, stderr=DEVNULL))
            stack.callback(process.kill)
            url = f"http://127.0.0.1:{port}"
            client = stack.enter_context(httpx.Client(base_url=url, timeout=300))
            servers.wait_until(partial(_has_caught_up, client), "the dashboard")
            row = {"Supernovae": count, "Start": time.monotonic() - start_s}
            # Each request has another limit, so that no ranking comes from the cache.
            mag_limits = itertools.count(22.5, 1e-6)
            for name, path in _DASHBOARD_REQUESTS.items():
                paths = [f"{path}mag_limit={next(mag_limits)}" for _ in range(harness.repeat_count)]
                durations = [client.get(path).raise_for_status().elapsed for path in paths]
                row[name] = median(durations).total_seconds()
            yield row | {"MB afterwards": process.memory_info().rss / 1e6}


def _has_caught_up(client: httpx.Client) -> bool:
    try:
        return client.get("targets.json").json()["health"]["state"] == "Quiet"
    except httpx.ConnectError:
        return False


class _AcceptingHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def measure_notify(harness: Harness) -> Table:
    """`notify` sending every candidate of a topic to a local webhook, without a rate limit."""
    server = harness.stack.enter_context(HTTPServer(("127.0.0.1", 0), _AcceptingHandler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    harness.stack.callback(server.shutdown)
    fields = {"alert_id": "1", "survey": "lsst", "event": "candidate", "class_name": "ia"}
    for count in (harness.scale_count(100), harness.scale_count(1000)):
        predictions = enumerate(draw_predictions(count, 1.0, np.random.default_rng(0)))
        messages = [
            p.to_dict() | fields | {"object_id": str(n), "threshold": 0.8} for n, p in predictions
        ]
        topic = fill_topic(harness, map(candidate.encode, messages))
        flags = "--url", f"json://127.0.0.1:{server.server_port}", "--idle-exit", 0
        flags += "--max-per-minute", count, "--state", harness.directory / "notify.sqlite"
        for task, sent_count in (("send all", count), ("restart", 0)):
            cost = measure_command(harness, "notify", topic, *flags, repeat_count=1)
            if f"Sent {sent_count:,} " not in (summary := _read_command_log(harness)):
                raise RuntimeError(f"expected {sent_count} notifications, got: {summary}")
            yield {"Candidates": count, "Task": task} | cost
