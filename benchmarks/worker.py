"""Benchmarks of the worker. Each function yields the rows of one table."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from statistics import median

import numpy as np
import psutil

from benchmarks import real_streams
from benchmarks.harness import CONSUMER_OPTIONS, ConsumerGroup, Cost, Harness, InputTopic, Table
from benchmarks.peer_setup import build_peer_command
from benchmarks.streams import Alert, ObjectTemplate, build_supernova_templates, generate_stream
from devtools.public_data import DATA
from firstlight._utils.progress import console
from firstlight_schemas import classification

VISIT_ALERT_COUNT = 10_000
PEAK_ALERTS_PER_S = 1100

# The templates of each stream; its objects; the alerts in the worker's backlog, and in the peer's.
STREAMS = {
    "Rubin mix": (real_streams.build_rubin_mix, 2000, 6000, 1000),
    "ZTF mix": (real_streams.build_ztf_mix, 2300, 6000, 800),
    "Supernovae, 10 + 20": (partial(build_supernova_templates, 10, 20), 2000, 6000, 2000),
    "Supernovae, 30 + 60": (partial(build_supernova_templates, 30, 60), 2000, 6000, 2000),
    "Deep field, 500 + 600": (partial(build_supernova_templates, 500, 600), 600, 1800, 250),
}


def measure_throughput(harness: Harness, names: Iterable[str] = STREAMS) -> Table:
    """CPU microseconds per alert, against the peer and against a consumer that does nothing."""
    worker = ConsumerGroup(harness, InputTopic(harness))  # `do_nothing` needs an unused topic.
    worker.start_worker()
    do_nothing = ConsumerGroup(harness, worker.topic)
    do_nothing.start_process(
        *(sys.executable, "-m", "benchmarks.do_nothing", harness.brokers, worker.topic.name),
        *(do_nothing.name, *CONSUMER_OPTIONS),
    )
    peer = ConsumerGroup(harness, InputTopic(harness))
    peer_command = build_peer_command(harness.directory, "consume")
    peer.start_process(*peer_command, harness.brokers, peer.topic.name, peer.name)
    for name in names:
        build_templates, *counts = STREAMS[name]
        if "mix" in name and not DATA.is_dir():
            console.print(f"Skipping the {name}: FIRSTLIGHT_TEST_DATA does not name the data.")
            continue
        templates = build_templates()
        # Whole cycles of a mix, since a few long histories are much of its cost.
        multiple = len(templates) if "mix" in name else 10
        object_count, alert_count, peer_count = (harness.scale_count(n, multiple) for n in counts)
        costs, minimum_costs = _measure_backlogs(
            templates, object_count, alert_count, worker, do_nothing
        )
        outcomes = worker.verify_supernovae()
        [peer_costs] = _measure_backlogs(templates, multiple, peer_count, peer)
        if "mix" in name:
            sent_count = object_count + harness.repeat_count * alert_count
            outcomes["skipped"] = sent_count - outcomes.total()
            fractions = (f"{key} {count / sent_count:.1%}" for key, count in outcomes.most_common())
            console.print(f"{name}: {', '.join(fractions)}")
        yield {
            "Stream": name,
            "Worker + Redis": _format_range(costs),
            "of which Redis": median(1e6 * cost.redis_cpu_s / cost.alert_count for cost in costs),
            "Alerts per CPU-second": 1e6 / _get_median_us(costs),
            "Peer": _format_range(peer_costs),
            "Times the peer's rate": _get_median_us(peer_costs) / _get_median_us(costs),
            "Doing nothing": _format_range(minimum_costs),
            "Times that cost": _get_median_us(costs) / _get_median_us(minimum_costs),
            "Worker's MB": worker.get_memory_mb(),
        }
    for group in (worker, do_nothing, peer):
        group.stop()


def measure_latency(harness: Harness) -> Table:
    """Seconds from sending an alert to the output topic's having its record, at 10 + 20."""
    # With small segments all partitions roll together, and the flush stalls every server's disk.
    worker = ConsumerGroup(harness, InputTopic(harness, segment_bytes=1 << 30))
    worker.start_worker()
    stream = generate_stream(build_supernova_templates(10, 20), harness.scale_count(2000))
    alert_count, steady = harness.scale_count(VISIT_ALERT_COUNT), f"{PEAK_ALERTS_PER_S:,}/s"
    for load, visit_count, alerts_per_s in (
        (f"{steady}, the first after start-up", 1, PEAK_ALERTS_PER_S),
        (steady, harness.repeat_count, PEAK_ALERTS_PER_S),
        ("Unthrottled", 1, np.inf),
    ):
        visits = [
            _measure_visit(worker, islice(stream, alert_count), alerts_per_s)
            for _ in range(visit_count)
        ]
        delays, rates, cpu_percents = zip(*visits, strict=True)
        yield {
            "Load": load,
            "Visits": visit_count,
            "Sent per second": min(rates),
            "Median": np.median(delays),
            "99%": np.percentile(delays, 99),
            "Worst": np.max(delays),
            "Machine's CPU %": max(cpu_percents),
        }
    worker.stop()


def measure_workers(harness: Harness) -> Table:
    """Start-up, and a backlog of one visit at 10 + 20 consumed by one worker and by two."""
    group = ConsumerGroup(harness, InputTopic(harness))
    alert_count = harness.scale_count(VISIT_ALERT_COUNT)
    for worker_count in (1, 2):
        ready_s = group.start_worker()
        ready_mb, private_mb = group.get_memory_mb(), group.get_memory_mb(private=True)
        costs = _measure_supernovae(group, (10, 20), harness.scale_count(3000), alert_count)
        wall_s = median(cost.wall_s for cost in costs)
        yield {
            "Workers": worker_count,
            "Seconds to be ready": ready_s,
            "MB when ready": ready_mb,
            "of which private": private_mb,
            "Alerts": alert_count,
            "Seconds to consume": wall_s,
            "Alerts per second": alert_count / wall_s,
            "CPU microseconds per alert": _format_range(costs),
        }
    group.stop()


def measure_history(harness: Harness) -> Table:
    """CPU per alert and per row, up to ten times a deep field's history."""
    for factor, *counts in ((1, 300, 1000), (3, 100, 350), (10, 50, 150)):
        row_counts = 500 * factor, 600 * factor
        costs = _measure_supernovae(harness.worker, row_counts, *map(harness.scale_count, counts))
        yield {
            "History": "{:,} + {:,}".format(*row_counts),
            "CPU microseconds per alert": _format_range(costs),
            "per row": _get_median_us(costs) / sum(row_counts),
            "Worker's MB": harness.worker.get_memory_mb(),
        }


def measure_memory(harness: Harness) -> Table:
    """The worker's resident memory over a million 10 + 20 alerts, of ever new objects."""
    worker, alert_count = harness.worker, harness.scale_count(VISIT_ALERT_COUNT)
    stream = generate_stream(build_supernova_templates(10, 20), 2000)
    for visit in range(1, 101):
        worker.topic.measure_backlog(islice(stream, alert_count), worker)
        worker.verify_supernovae()
        if visit in (1, 10, 50, 100):
            yield {"Alerts": visit * alert_count, "Worker's MB": worker.get_memory_mb()}


def _measure_backlogs(
    templates: Sequence[ObjectTemplate], object_count: int, alert_count: int, *groups: ConsumerGroup
) -> list[Sequence[Cost]]:
    """Return each group's cost of each repeat, after an untimed alert of every object."""
    stream, topic = generate_stream(templates, object_count), groups[0].topic
    topic.measure_backlog(islice(stream, object_count), *groups)
    repeats = range(groups[0].harness.repeat_count)
    costs = [topic.measure_backlog(islice(stream, alert_count), *groups) for _ in repeats]
    return list(zip(*costs, strict=True))


def _measure_supernovae(
    worker: ConsumerGroup, row_counts: tuple[int, int], object_count: int, alert_count: int
) -> Sequence[Cost]:
    templates = build_supernova_templates(*row_counts)
    [costs] = _measure_backlogs(templates, object_count, alert_count, worker)
    worker.verify_supernovae()
    return costs


def _measure_visit(
    worker: ConsumerGroup, alerts: Iterable[Alert], alerts_per_s: float
) -> tuple[list[float], float, float]:
    """Return each alert's latency, the rate of sending, and the machine's CPU use in percent."""
    os.sync()  # Visits are 37 s apart, in which the previous one reaches the disk.
    psutil.cpu_percent()
    alert_count = worker.topic.send(_throttle(alerts, alerts_per_s, send_times := {}))
    cpu_percent = psutil.cpu_percent()
    worker.consume_backlog(alert_count)
    worker.verify_supernovae(messages := worker.read_new_records())
    record_times = {
        classification.decode(message.value())["alert_id"]: message.timestamp()[1] / 1000
        for message in messages
    }
    delays = [record_times[alert_id] - send_time for alert_id, send_time in send_times.items()]
    return delays, alert_count / np.ptp(list(send_times.values())), cpu_percent


def _throttle(
    alerts: Iterable[Alert], alerts_per_s: float, send_times: dict[str, float]
) -> Iterator[Alert]:
    """Yield `alerts` at a constant rate, and record each one's Unix time in `send_times`."""
    start_time = time.time()
    for index, alert in enumerate(alerts):
        if (delay_s := start_time + index / alerts_per_s - time.time()) > 0:
            time.sleep(delay_s)
        send_times[str(alert.alert_id)] = time.time()
        yield alert


def _get_median_us(costs: Sequence[Cost]) -> float:
    return median(cost.cpu_us for cost in costs)


def _format_range(costs: Sequence[Cost]) -> str:
    values = [cost.cpu_us for cost in costs]
    return f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"
