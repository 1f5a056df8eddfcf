"""`firstlight notify`."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from firstlight.errors import InputError
from firstlight_broker.cli.observing_options import MagLimit, MaxAirmass, SiteText
from firstlight_broker.cli.options import (
    Brokers,
    Config,
    IdleExit,
    KafkaOption,
    PasswordFile,
    StartTime,
    build_kafka_options,
)

app = typer.Typer()


@app.command("notify")
def send_notifications(
    brokers: Brokers,
    topic: Annotated[str, typer.Option(help="The candidates topic.")],
    url: Annotated[
        list[str] | None,
        typer.Option(
            "--url",
            metavar="URL",
            envvar="FIRSTLIGHT_NOTIFY_URL",
            help="An Apprise URL. Repeatable. Other users can see a flag: prefer --url-file.",
        ),
    ] = None,
    url_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Apprise URLs, one on each line.")
    ] = None,
    max_age: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Since the first detection.")
    ] = None,
    mag_limit: MagLimit = None,
    site: SiteText = None,
    max_airmass: MaxAirmass = None,
    max_per_minute: Annotated[
        int, typer.Option(min=1, metavar="N", help="For each URL. The rest wait.")
    ] = 60,
    start_time: StartTime = None,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Records what was sent. Default: in the user's state directory."
        ),
    ] = None,
    idle_exit: IdleExit = None,
    option: KafkaOption = None,
    password_file: PasswordFile = None,
    config: Config = None,
) -> None:
    """Send each new candidate once to Slack, email or a webhook."""
    from firstlight_broker.kafka.start_time import parse_start_time
    from firstlight_broker.observing.nights import Site
    from firstlight_broker.observing.notifications.destination import Destination, list_urls
    from firstlight_broker.observing.notifications.dispatcher import NotificationDispatcher
    from firstlight_broker.observing.notifications.message import NotificationCuts
    from firstlight_broker.observing.notifications.state import NotificationState
    from firstlight_broker.observing.sky import DEFAULT_MAX_AIRMASS

    if max_airmass is not None and site is None:
        raise InputError("--max-airmass needs --site")
    observatory = None if site is None else Site.parse(site)
    airmass = DEFAULT_MAX_AIRMASS if max_airmass is None else max_airmass
    cuts = NotificationCuts(max_age, mag_limit, observatory, airmass)
    destinations = [
        Destination(address, number, topic, max_per_minute)
        for number, address in enumerate(list_urls(url or [], url_file), 1)
    ]
    options = build_kafka_options("output", option, password_file, config)
    start_time_ms = None if start_time is None else parse_start_time(start_time)
    with closing(NotificationState(state)) as sent:
        dispatcher = NotificationDispatcher(destinations, cuts, sent, start_time_ms)
        with suppress(KeyboardInterrupt):
            dispatcher.follow_topic(brokers, topic, options, idle_exit)
    typer.echo(f"Sent {dispatcher.sent_count:,} notifications.", err=True)
