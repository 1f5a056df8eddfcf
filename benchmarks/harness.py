"""The servers and processes under test, and how they are fed and measured."""

import gc
import os
import sys
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from typing import NamedTuple

import numpy as np
import psutil
from confluent_kafka import OFFSET_END, Consumer, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from benchmarks.streams import Alert
from devtools import servers
from firstlight_broker.kafka.clients import Publisher
from firstlight_schemas import classification

ROOT = Path(__file__).parents[1]
FIRSTLIGHT = (sys.executable, "-m", "firstlight_broker")
INPUT_PARTITION_COUNT = 45  # As in Rubin's topic.
OUTPUT_PARTITION_COUNT = 4
# A consumer is suspended while its backlog is written, and its commits show when it has finished.
CONSUMER_OPTIONS = ("session.timeout.ms=240000", "auto.commit.interval.ms=50")

type Table = Iterator[dict[str, object]]
type Section = Callable[[Harness], Table]


class Cost(NamedTuple):
    alert_count: int
    cpu_s: float  # Redis's included.
    redis_cpu_s: float
    wall_s: float

    @property
    def cpu_us(self) -> float:
        """Return the CPU microseconds per alert."""
        return 1e6 * self.cpu_s / self.alert_count


class Harness:
    """Owns the servers, topics and files of one run, which all end with `stack`."""

    def __init__(self, stack: ExitStack, scale: float, repeat_count: int) -> None:
        self.stack, self.scale, self.repeat_count = stack, scale, repeat_count
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def scale_count(self, count: int, multiple: int = 10) -> int:
        """Return `count` times `--scale`, rounded to a positive multiple of `multiple`."""
        return max(1, round(count * self.scale / multiple)) * multiple

    def create_topic(self, partitions: int, **config: object) -> str:
        name = servers.create_topic(
            self.brokers, servers.make_topic_name("bench"), partitions, **config
        )
        self.stack.callback(servers.delete_topics, self.brokers, [name])
        return name

    def measure_cpu_seconds(self, function: Callable[[], object]) -> float:
        """Return the median CPU time of `repeat_count` calls in this process."""
        return median(timeit.repeat(function, gc.enable, time.process_time, self.repeat_count, 1))

    def measure_command(self, *command: object) -> dict[str, object]:
        """Run `command` once in `directory`, and return its time and peak resident memory."""
        log_path, peak_bytes = self.directory / "command.log", 0
        start_s, initial_cpu_s = time.monotonic(), sum(os.times()[2:4])
        with log_path.open("wb") as log:
            arguments = list(map(str, command))
            process = psutil.Popen(arguments, cwd=self.directory, stdout=DEVNULL, stderr=log)
        # Sampled, because on Linux a child's `ru_maxrss` includes the memory of its parent.
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.02)
        if process.poll():
            raise RuntimeError(f"{arguments} failed:\n{log_path.read_text()[-3000:]}")
        return {
            "Seconds": time.monotonic() - start_s,
            "CPU seconds": sum(os.times()[2:4]) - initial_cpu_s,
            "Peak MB": peak_bytes / 1e6,
        }

    @cached_property
    def brokers(self) -> str:
        return self.stack.enter_context(servers.start_kafka(quick=False))

    @cached_property
    def worker(self) -> ConsumerGroup:
        """Return a running worker that sections share, since it is slow to start."""
        group = ConsumerGroup(self, InputTopic(self))
        group.start_worker()
        return group


class InputTopic:
    """A topic of alerts, written with snappy and without keys, as Rubin's is."""

    def __init__(self, harness: Harness, segment_bytes: int = 1 << 25) -> None:
        config = {"segment_bytes": segment_bytes, "file_delete_delay_ms": 0}
        self.name = harness.create_topic(INPUT_PARTITION_COUNT, **config)
        self.sent_count = 0
        self.supernova_alerts: Counter[str] = Counter()  # Unverified, by object id.
        options = {"compression.type": "snappy", "sticky.partitioning.linger.ms": 0}
        self._publisher = Publisher(harness.brokers, options)
        self._admin = AdminClient({"bootstrap.servers": harness.brokers})

    def list_partitions(self, *offset: int) -> list[TopicPartition]:
        return [TopicPartition(self.name, index, *offset) for index in range(INPUT_PARTITION_COUNT)]

    def send(self, alerts: Iterable[Alert]) -> int:
        """Deliver `alerts`, and return their number."""
        initial_count = self.sent_count
        for alert in alerts:
            self._publisher.producer.poll(0)
            self._publisher.send(self.name, alert.value)
            self.sent_count += 1
            if alert.is_supernova:
                self.supernova_alerts[alert.object_id] += 1
        self._publisher.flush()
        return self.sent_count - initial_count

    def measure_backlog(self, alerts: Iterable[Alert], *groups: ConsumerGroup) -> list[Cost]:
        """Write `alerts` while the groups are suspended, then let each in turn consume them."""
        for group in groups:
            group.suspend()
        alert_count = self.send(alerts)
        costs = [group.consume_backlog(alert_count) for group in groups]
        for deletion in self._admin.delete_records(self.list_partitions(OFFSET_END)).values():
            deletion.result(60)
        return costs


class ConsumerGroup:
    """The processes of one consumer group, which has the name of its output topic."""

    def __init__(self, harness: Harness, topic: InputTopic) -> None:
        self.harness, self.topic = harness, topic
        self.name = harness.create_topic(
            OUTPUT_PARTITION_COUNT, message_timestamp_type="LogAppendTime"
        )
        self.redis_url = ""
        self._processes: list[psutil.Popen] = []
        self._redis_processes: list[psutil.Process] = []
        self._log_path = harness.directory / f"{self.name}.log"
        reader = Consumer({"bootstrap.servers": harness.brokers, "group.id": self.name})
        self._reader = harness.stack.enter_context(closing(reader))
        self._reader.assign(
            [TopicPartition(self.name, i, 0) for i in range(OUTPUT_PARTITION_COUNT)]
        )
        self._read_count = 0
        harness.stack.callback(self.stop)

    def start_process(self, *command: object) -> None:
        with self._log_path.open("ab") as log:
            process = psutil.Popen(list(map(str, command)), cwd=ROOT, stdout=log, stderr=log)
        self._processes.append(process)

    def start_worker(self) -> float:
        """Add a `firstlight run`, and return the seconds until it logged that it was ready."""
        if not self.redis_url:
            server = self.harness.stack.enter_context(servers.RedisServer("--appendonly", "yes"))
            self._redis_processes, self.redis_url = [psutil.Process(server.process.pid)], server.url
        start_s, brokers = time.monotonic(), self.harness.brokers
        self.start_process(
            *(*FIRSTLIGHT, "run", "--redis", self.redis_url),
            *("--input-brokers", brokers, "--input-topic", self.topic.name, "--group", self.name),
            *("--output-brokers", brokers, "--output-topic", self.name),
            *(f"--input-option={option}" for option in CONSUMER_OPTIONS),
        )
        self._wait_for_log("ready:")
        ready_s = time.monotonic() - start_s
        self._wait_for_log("assigned ")
        return ready_s

    def stop(self) -> None:
        while self._processes:
            process = self._processes.pop()
            if process.poll() is None:
                process.kill()
            process.wait()

    def suspend(self) -> None:
        for process in self._processes:
            process.suspend()

    def consume_backlog(self, alert_count: int) -> Cost:
        """Resume the processes, and measure them until they have committed the last offset."""
        initial_cpu_s, start_s = self._get_cpu_seconds(), time.monotonic()
        for process in self._processes:
            process.resume()
        self._wait_until(lambda: self._count_committed() == self.topic.sent_count, "the backlog")
        wall_s = time.monotonic() - start_s
        return Cost(alert_count, *(self._get_cpu_seconds() - initial_cpu_s), wall_s)

    def read_new_records(self) -> list[Message]:
        partitions, messages = self._reader.assignment(), []
        total_count = sum(self._reader.get_watermark_offsets(p, 10)[1] for p in partitions)
        while (remaining_count := total_count - self._read_count - len(messages)) > 0:
            messages += self._reader.consume(min(10_000, remaining_count), 1)
        self._read_count = total_count
        return messages

    def verify_supernovae(self, messages: list[Message] | None = None) -> Counter[str]:
        """Count the new records by outcome, and raise unless each supernova alert was classified.

        Declining is cheap, so a worker that declined supernovae would get too good a result.
        """
        values = [message.value() for message in messages or self.read_new_records()]
        columns = classification.decode_columns(values, fields=["object_id", "reason"])
        is_classified = ~columns["reason"].astype(bool)
        outcomes = Counter(np.where(is_classified, "classified", columns["reason"]).tolist())
        if missing := self.topic.supernova_alerts - Counter(columns["object_id"][is_classified]):
            raise RuntimeError(f"{missing.total()} supernova alerts are unclassified: {outcomes}")
        self.topic.supernova_alerts.clear()
        return outcomes

    def get_memory_mb(self, private: bool = False) -> float:
        """Return the newest process's resident memory; if `private`, without its mapped files."""
        memory = self._processes[-1].memory_info()
        return (memory.rss - (getattr(memory, "shared", 0) if private else 0)) / 1e6

    def _get_cpu_seconds(self) -> np.ndarray:
        consumer_s, redis_s = (
            sum(sum(process.cpu_times()[:4]) for process in processes)
            for processes in (self._processes, self._redis_processes)
        )
        return np.array([consumer_s + redis_s, redis_s])

    def _count_committed(self) -> int:
        partitions = self._reader.committed(self.topic.list_partitions(), 30)
        return sum(max(partition.offset, 0) for partition in partitions)

    def _wait_for_log(self, text: str) -> None:
        self._wait_until(
            lambda: self._log_path.read_text().count(text) >= len(self._processes), repr(text)
        )

    def _wait_until(self, condition: Callable[[], bool], description: str) -> None:
        def check_condition() -> bool:
            if any(process.poll() is not None for process in self._processes):
                raise RuntimeError(f"a process exited:\n{self._log_path.read_text()[-3000:]}")
            return condition()

        servers.wait_until(check_condition, description, timeout_s=600)


def print_sections(
    sections: Mapping[str, Section], scale: float = 1, repeat_count: int = 3
) -> None:
    """Run each section, and print its docstring and its rows as a Markdown table."""
    with ExitStack() as stack:
        harness = Harness(stack, scale, repeat_count)
        for name, section in sections.items():
            print(f"\n## {name}\n\n{section.__doc__}\n", flush=True)
            for index, row in enumerate(section(harness)):
                if index == 0:
                    print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
                print(f"| {' | '.join(map(_format_cell, row.values()))} |", flush=True)


def _format_cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"
    return str(value)
