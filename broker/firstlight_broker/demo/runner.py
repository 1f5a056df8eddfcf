"""The demo's two runs, with their servers and their terminal output."""

import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pydantic import SecretStr
from rich.console import Console, Group
from rich.live import Live

from firstlight.inference.model_router import ModelRouter
from firstlight_broker.demo.display import ProgressDisplay
from firstlight_broker.demo.pipeline import Pipeline, start_pipeline
from firstlight_broker.demo.rubin_nights import SITE, simulate_nights
from firstlight_broker.demo.servers import OUTPUT_TOPIC, run_embedded_kafka, run_local_redis
from firstlight_broker.observing.nights import Night
from firstlight_broker.settings import RedisSettings
from firstlight_schemas.alerts.compact_writer import PendingAlert

_NIGHT_SPEED = 3000.0  # About ten seconds for each night; the days are skipped.
_SIMULATION_NOTICE = "A simulated stream, night after night. The objects are not real."

console = Console(markup=False, highlight=False)


def replay_archive(
    alerts: Sequence[PendingAlert], labels: Mapping[str, str], speed: float | None, dashboard: bool
) -> None:
    """Replay `alerts` through a worker on temporary servers, and print the results.

    Args:
        alerts: In time order.
        labels: The true class by object id, for display only.
        speed: Simulated seconds per second; None or 0 for no limit.
        dashboard: Whether to serve the dashboard as well, until Ctrl-C.
    """
    display = ProgressDisplay(labels)
    with _start_services({} if dashboard else None) as (pipeline, url):
        with Live(console=console, auto_refresh=False, transient=True) as live:

            def show_records(records: list[dict[str, Any]]) -> None:
                lines = list(filter(None, map(display.add_record, records)))
                if console.is_terminal:
                    status = f"{pipeline.sent_count} of {len(alerts)} alerts sent"
                    live.update(Group(display.build_table(), "", status), refresh=True)
                elif lines:
                    console.print("\n".join(lines), soft_wrap=True)

            pipeline.replay_alerts(alerts, speed, show_records)
        console.print(display.build_table(), "", display.format_summary(), sep="\n")
        _finish_run(pipeline, url)


def stream_nights(speed: float | None, limit: int | None) -> None:
    """Serve the dashboard on simulated Rubin nights, until Ctrl-C.

    Args:
        speed: Simulated seconds per second during a night; 0 for no limit.
        limit: The number of alerts after which the stream stops, if any.
    """
    options = {"site": SITE, "simulation_notice": _SIMULATION_NOTICE}
    with suppress(KeyboardInterrupt), _start_services(options) as (pipeline, url):
        for alerts in simulate_nights():
            if not (alerts := alerts[: limit and limit - pipeline.sent_count]):
                break
            pipeline.replay_alerts(alerts, _NIGHT_SPEED if speed is None else speed, lambda _: None)
            counts = pipeline.worker.counts
            console.print(
                f"Night of {Night.from_mjd(alerts[0].mjd, SITE).evening}: {counts.alerts} alerts "
                f"so far, {counts.skipped} asteroids skipped, {counts.declined} declined, "
                f"{counts.classified} classified.",
                soft_wrap=True,
            )
        _finish_run(pipeline, url)


@contextmanager
def _start_services(
    dashboard_options: Mapping[str, Any] | None,
) -> Iterator[tuple[Pipeline, str | None]]:
    """Yield the pipeline, and the dashboard's URL unless `dashboard_options` is None."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):  # Unwinding is what stops the servers.
            previous = signal.signal(number, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, number, previous)
        brokers = stack.enter_context(run_embedded_kafka())
        redis_url, redis_name = stack.enter_context(run_local_redis())
        url = None
        if dashboard_options is not None:
            from firstlight_broker.dashboard.server import serve_dashboard
            from firstlight_broker.observing.record_source import RecordSource

            redis = RedisSettings.model_construct(redis=SecretStr(redis_url))
            # The embedded broker cannot look up offsets by time, which checking the index needs.
            source = RecordSource(brokers, OUTPUT_TOPIC, redis=redis, use_index=False)
            url = stack.enter_context(serve_dashboard(source, ModelRouter(), **dashboard_options))
            console.print(f"The dashboard is at {url} until Ctrl-C.")
        console.print(f"Starting the worker on an embedded Kafka broker and {redis_name}.\n")
        yield stack.enter_context(start_pipeline(brokers, redis_url)), url


def _finish_run(pipeline: Pipeline, url: str | None) -> None:
    console.print(f"The counts balance: {pipeline.worker.counts}.", soft_wrap=True)
    if url:
        console.print(f"The dashboard stays at {url} until Ctrl-C.")
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
