"""Real Kafka and Redis servers on loopback, for tests and benchmarks."""

import base64
import hashlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import platformdirs
import redis
from confluent_kafka.admin import AdminClient, NewTopic

from firstlight.errors import FirstlightError
from firstlight_broker.kafka.clients import Publisher

KAFKA_VARIABLE = "FIRSTLIGHT_TEST_KAFKA"
POM = Path(__file__).with_name("kafka-pom.xml")
COMPOSE_FILE = Path(__file__).parents[1] / "deploy" / "compose.yaml"


class ServerNotInstalledError(Exception):
    """A server program is not installed. The message says what to install."""


def find_free_port() -> int:
    """Return a loopback port that is unused at the time of the call."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until[T](condition: Callable[[], T], description: str, timeout_s: float = 240) -> T:
    """Poll `condition` and return its first true result, or raise `TimeoutError`."""
    started = time.monotonic()
    while not (result := condition()):
        if (waited_s := time.monotonic() - started) > timeout_s:
            raise TimeoutError(f"timed out after {timeout_s:g} s waiting for {description}")
        time.sleep(min(0.01 + waited_s / 10, 0.5))
    return result


class Server:
    """A server process, whose directory and port persist across restarts."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="firstlight-test-"))
        self.port = find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.command: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with (self.directory / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(self._is_ready, f"{self.command[0]} on {self.address}")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError((self.directory / "server.log").read_text()[-3000:])
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.directory)


class RedisServer(Server):
    """`options` are redis-server's own, such as `"--maxmemory", "16mb"`."""

    def __init__(self, *options: str) -> None:
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if not program:
            raise ServerNotInstalledError(
                "no Redis: install redis-server (apt, brew or conda-forge)"
            )
        super().__init__()
        self.url = f"redis://{self.address}"
        self.command = [program, "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.command += options


class KafkaServer(Server):
    """One Apache Kafka node from the jars on Maven Central.

    `listeners` adds listeners by protocol, such as `"SASL_SSL"`; `addresses` has their addresses.
    `quick` trades peak speed for a cheaper start: benchmarks turn it off.
    """

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        listeners: tuple[str, ...] = (),
        format_options: tuple[str, ...] = (),
        quick: bool = True,
    ) -> None:
        java = ["java", "-Xmx512m" if quick else "-Xmx1g", "-cp", f"{fetch_kafka_jars()}/*"]
        java += ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"] if quick else []
        java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        super().__init__()
        self.addresses = {
            name: f"127.0.0.1:{find_free_port()}" for name in ("CONTROLLER", *listeners)
        }
        self.addresses["PLAINTEXT"] = self.address
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{url}" for name, url in self.addresses.items()),
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in self.addresses
            ),
            "log.dirs": self.directory / "data",
            "num.partitions": 4,
            "message.max.bytes": 11 * 2**20,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # A killed node may not register again until its old session has expired.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 2**22,
            **(properties or {}),
        }
        config = self.directory / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        _run_command(*java, *storage, "--config", str(config), *format_options)
        self.command = [*java, "kafka.Kafka", str(config)]

    def _is_ready(self) -> bool:
        return super()._is_ready() and _is_kafka_ready(self.address)


def fetch_kafka_jars() -> Path:
    """Return the directory of Kafka's jars, downloading them once into the user's cache."""
    version = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
    jars = platformdirs.user_cache_path("firstlight", ensure_exists=True) / f"kafka-{version}"
    if not shutil.which("java") or not (jars.exists() or shutil.which("mvn")):
        raise ServerNotInstalledError(
            f"no Kafka: install Java 25 and Maven, or Docker, or set {KAFKA_VARIABLE} to an address"
        )
    if not jars.exists():
        with tempfile.TemporaryDirectory(dir=jars.parent) as work_directory:
            pom = shutil.copy(POM, work_directory)
            try:
                _run_command("mvn", "-q", "-B", "-f", pom, "dependency:copy-dependencies")
            except RuntimeError as error:
                raise ServerNotInstalledError(
                    f"no Kafka: Maven could not fetch its jars: {error}"
                ) from error
            if not jars.exists():  # Another test process may have fetched them meanwhile.
                Path(work_directory, "target", "dependency").rename(jars)
    return jars


@contextmanager
def start_kafka(quick: bool = True) -> Iterator[str]:
    """Yield a bootstrap address: from `KAFKA_VARIABLE`, else Docker, else Apache's jars."""
    if address := os.environ.get(KAFKA_VARIABLE):
        yield address
    elif _is_docker_available():
        port = find_free_port()
        compose = ["docker", "compose", "-f", str(COMPOSE_FILE), "-p", f"firstlight-test-{port}"]
        try:
            _run_command(
                *compose, "up", "--wait", "kafka", env={**os.environ, "KAFKA_PORT": str(port)}
            )
            yield f"127.0.0.1:{port}"
        finally:
            _run_command(*compose, "down", "--volumes")
    else:
        # Deleted records stay on disk until this check, and a benchmark writes 10 GB a minute.
        properties = {} if quick else {"log.retention.check.interval.ms": 10_000}
        with KafkaServer(properties, quick=quick) as server:
            yield server.address


@contextmanager
def start_redis_cluster(size: int = 3) -> Iterator[list[RedisServer]]:
    """Yield the `size` primaries of a Redis Cluster, each with an equal share of the slots."""
    with ExitStack() as stack:
        bus_ports = [str(find_free_port()) for _ in range(size)]
        nodes = [
            stack.enter_context(RedisServer("--cluster-enabled", "yes", "--cluster-port", port))
            for port in bus_ports
        ]
        clients = [stack.enter_context(redis.Redis.from_url(node.url)) for node in nodes]
        for index, client in enumerate(clients):
            client.cluster("ADDSLOTS", *range(16384 * index // size, 16384 * (index + 1) // size))
            client.cluster("SET-CONFIG-EPOCH", index + 1)
        for client in clients[1:]:
            client.cluster("MEET", "127.0.0.1", nodes[0].port, bus_ports[0])
        wait_until(
            lambda: all(c.cluster("INFO")["cluster_state"] == "ok" for c in clients), "the cluster"
        )
        yield nodes


@contextmanager
def start_redis_sentinel(*options: str) -> Iterator[tuple[RedisServer, RedisServer, RedisServer]]:
    """Yield a sentinel, and the primary and replica that it monitors under the name `main`.

    `options` go to the primary and the replica. The sentinel knows the value of `--requirepass`.
    """
    options += ("--repl-diskless-sync-delay", "0")
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(*options))
        replica = RedisServer(*options, "--replicaof", "127.0.0.1", str(primary.port))
        stack.enter_context(replica)
        lines = [f"monitor main 127.0.0.1 {primary.port} 1", "down-after-milliseconds main 2000"]
        lines += ["failover-timeout main 5000"]
        password = dict(itertools.pairwise(options)).get("--requirepass")
        lines += [f"auth-pass main {password}"] if password else []
        with redis.Redis.from_url(primary.url, password=password) as client:
            wait_until(lambda: "online" in str(client.info("replication")), "the replica")
        sentinel = RedisServer()
        config = sentinel.directory / "sentinel.conf"
        config.write_text("".join(f"sentinel {line}\n" for line in lines))
        sentinel.command[1:] = [str(config), "--sentinel", *sentinel.command[1:5]]
        stack.enter_context(sentinel)
        with redis.Redis.from_url(sentinel.url) as client:
            wait_until(lambda: "'ok'" in str(client.sentinel_slaves("main")), "the sentinel")
        yield sentinel, primary, replica


def make_topic_name(prefix: str = "test") -> str:
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def create_topic(
    brokers: str, name: str | None = None, partitions: int = 4, **config: object
) -> str:
    """Create a topic, by default with a new name. Write `max.message.bytes` with underscores."""
    name = name or make_topic_name()
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})
    settings = {key.replace("_", "."): str(value) for key, value in config.items()}
    admin.create_topics([NewTopic(name, partitions, config=settings)])[name].result(60)
    wait_until(lambda: admin.list_topics(name, 10).topics[name].partitions, f"topic {name}")
    return name


def delete_topics(brokers: str, names: list[str]) -> None:
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})
    for deletion in admin.delete_topics(names).values() if names else ():
        deletion.exception(60)


def _is_kafka_ready(address: str) -> bool:
    try:
        Publisher(address)
    except FirstlightError:
        return False
    return True


def _is_docker_available() -> bool:
    return bool(shutil.which("docker")) and not any(
        subprocess.run(["docker", *check], capture_output=True).returncode
        for check in (["compose", "version"], ["info"])
    )


def _run_command(*command: str, env: Mapping[str, str] | None = None) -> None:
    result = subprocess.run(command, capture_output=True, text=True, env=env)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed: {(result.stdout + result.stderr)[-2000:]}")
