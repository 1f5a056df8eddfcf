"""`firstlight reindex`."""

import typer

from firstlight_broker.cli.observing_options import (
    OutputTopic,
    build_record_source,
    tune_for_bulk_read,
)
from firstlight_broker.cli.options import Brokers, Config, KafkaOption, PasswordFile, RedisUrl

app = typer.Typer()


@app.command("reindex")
def rebuild_index(
    context: typer.Context,
    brokers: Brokers,
    topic: OutputTopic,
    redis: RedisUrl = None,
    option: KafkaOption = None,
    password_file: PasswordFile = None,
    config: Config = None,
) -> None:
    """Rebuild the target index in Redis from the topic of classifications."""
    tune_for_bulk_read(context)
    source = build_record_source(brokers, topic, redis, option, password_file, config)
    typer.echo(f"The target index of {topic} has {source.rebuild_index():,} objects.", err=True)
