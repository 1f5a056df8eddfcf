"""`firstlight dashboard`."""

import threading
from contextlib import suppress
from typing import Annotated

import typer

from firstlight_broker.cli.observing_options import (
    Model,
    OutputTopic,
    SiteText,
    build_record_source,
    load_models,
)
from firstlight_broker.cli.options import (
    Brokers,
    Config,
    KafkaOption,
    PasswordFile,
    RedisUrl,
)
from firstlight_broker.process_tuning import use_single_heap

app = typer.Typer()


@app.command("dashboard")
def run_dashboard(
    brokers: Brokers,
    topic: OutputTopic,
    redis: RedisUrl = None,
    site: SiteText = None,
    model: Model = None,
    host: Annotated[
        str, typer.Option(help="The page has no login: anyone who can reach it can read it.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 8765,
    option: KafkaOption = None,
    password_file: PasswordFile = None,
    config: Config = None,
) -> None:
    """Serve a page with the live target list; with --redis, each object's light curve too."""
    use_single_heap()
    from firstlight_broker.dashboard.server import serve_dashboard
    from firstlight_broker.observing.nights import Site

    with (
        serve_dashboard(
            build_record_source(brokers, topic, redis, option, password_file, config),
            load_models(model, config),
            site=None if site is None else Site.parse(site),
            host=host,
            port=port,
        ) as url,
        suppress(KeyboardInterrupt),
    ):
        typer.echo(f"The dashboard is at {url} until Ctrl-C.", err=True)
        threading.Event().wait()
