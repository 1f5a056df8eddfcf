"""`firstlight targets`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from firstlight.errors import InputError
from firstlight_broker.cli.observing_options import (
    MagLimit,
    MaxAirmass,
    OutputTopic,
    SiteText,
    build_record_source,
    tune_for_bulk_read,
)
from firstlight_broker.cli.options import (
    Brokers,
    Config,
    KafkaOption,
    PasswordFile,
    RedisUrl,
)

app = typer.Typer()


@app.command("targets")
def list_targets(
    context: typer.Context,
    brokers: Brokers,
    topic: OutputTopic,
    night: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM-DD|latest", help="The evening's date. Default: tonight."),
    ] = None,
    output_format: Annotated[
        Literal["table", "csv", "json", "starlist", "tom"],
        typer.Option("--format", case_sensitive=False),
    ] = "table",
    class_name: Annotated[
        str,
        typer.Option(
            "--class",
            metavar="NAME",
            help="ia, ibc, ii, sn for those three, or another class of the models, such as slsn.",
        ),
    ] = "sn",
    min_probability: Annotated[float, typer.Option(metavar="P", help="Of that class.")] = 0.5,
    mag_limit: MagLimit = None,
    slots: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Only the best N. With --site, each gets a time slot."
        ),
    ] = None,
    slot_minutes: Annotated[
        float | None,
        typer.Option(metavar="M", help="The length of a slot. Default: 30, or less to fit."),
    ] = None,
    days: Annotated[float, typer.Option(metavar="N", help="Detected in the last N days.")] = 10,
    rank: Annotated[
        Literal["follow-up", "uncertain"],
        typer.Option(help="Young and probable first, or least certain first, for a training set."),
    ] = "follow-up",
    site: SiteText = None,
    max_airmass: MaxAirmass = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="HH:MM-HH:MM", help="With --site: your part of the night, in UTC."),
    ] = None,
    min_moon_distance: Annotated[
        float | None, typer.Option(metavar="DEG", help="With --site. Default: no cut.")
    ] = None,
    exclude: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Ids already observed, or an earlier list. Repeatable."),
    ] = None,
    include_typed: Annotated[
        bool, typer.Option("--include-typed", help="Keep objects that already have a type in TNS.")
    ] = False,
    redis: RedisUrl = None,
    option: KafkaOption = None,
    password_file: PasswordFile = None,
    config: Config = None,
) -> None:
    """List the objects that deserve a spectrum on one night, the best first."""
    tune_for_bulk_read(context)

    from firstlight_broker.candidates.policy import resolve_class_name
    from firstlight_broker.observing.exclusions import read_excluded_names
    from firstlight_broker.observing.formats import POSITION_FORMATS, WRITERS
    from firstlight_broker.observing.nights import Site, TimeWindow
    from firstlight_broker.observing.ranking import TargetCriteria
    from firstlight_broker.observing.sky import DEFAULT_MAX_AIRMASS
    from firstlight_broker.observing.target_list import build_target_list

    for flag, value in (
        ("--max-airmass", max_airmass),
        ("--min-moon-distance", min_moon_distance),
        ("--window", window),
    ):
        if value is not None and site is None:
            raise InputError(f"{flag} needs --site")
    if slot_minutes is not None and not (site and slots and 1 <= slot_minutes <= 1440):
        raise InputError(
            f"--slot-minutes needs --site, --slots and a value in [1, 1440], got {slot_minutes:g}"
        )
    criteria = TargetCriteria(
        resolve_class_name(class_name),
        min_probability,
        days,
        mag_limit,
        rank,
        include_typed,
        frozenset[str]().union(*map(read_excluded_names, exclude or ())),
        needs_position=output_format in POSITION_FORMATS,
        max_airmass=DEFAULT_MAX_AIRMASS if max_airmass is None else max_airmass,
        min_moon_distance=min_moon_distance or 0.0,
        window=None if window is None else TimeWindow.parse(window),
    )
    source = build_record_source(brokers, topic, redis, option, password_file, config)
    observatory = None if site is None else Site.parse(site)
    result = build_target_list(source, criteria, night, observatory, slots, slot_minutes)
    WRITERS[output_format](sys.stdout, result.batches)
    typer.echo(result.summary, err=True)
