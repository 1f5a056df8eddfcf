"""Options that the observers' commands share."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstlight_broker.cli.options import build_kafka_options
from firstlight_broker.process_tuning import retain_freed_memory, use_single_heap

if TYPE_CHECKING:
    from firstlight.inference.model_router import ModelRouter
    from firstlight_broker.observing.record_source import RecordSource

OutputTopic = Annotated[str, typer.Option(help="The topic of classifications.")]
SiteText = Annotated[
    str | None,
    typer.Option(
        "--site",
        metavar="NAME|LAT,LON[,HEIGHT]",
        help="Only what is observable from here: degrees (east positive) and metres, or a name "
        "such as paranal.",
    ),
]
MagLimit = Annotated[
    float | None, typer.Option(metavar="MAG", help="The faintest latest magnitude.")
]
MaxAirmass = Annotated[float | None, typer.Option(metavar="X", help="With --site. Default: 2.")]
Model = Annotated[
    str | None, typer.Option(metavar="NAME|DIR", help="Default: the survey's own model.")
]


def tune_for_bulk_read(context: typer.Context) -> None:
    """Prepare a command that reads many records and exits. Call it before pandas is imported."""
    gc.disable()  # Messages form no reference cycles, and collecting takes a second per million.
    context.call_on_close(gc.enable)
    context.call_on_close(gc.freeze)
    use_single_heap()
    retain_freed_memory()


def build_record_source(
    brokers: str,
    topic: str,
    redis_url: str | None,
    option: list[str] | None,
    password_file: Path | None,
    config: Path | None,
) -> RecordSource:
    """Return the worker's output topic and Redis, with the worker's settings under the flags."""
    from firstlight_broker.observing.record_source import RecordSource
    from firstlight_broker.settings import RedisSettings

    options = build_kafka_options("output", option, password_file, config)
    return RecordSource(brokers, topic, options, RedisSettings.load({"redis": redis_url}, config))


def load_models(model: str | None, config: Path | None) -> ModelRouter:
    """Return `model` for every survey, or else the worker's models."""
    from firstlight.inference.model_router import ModelRouter
    from firstlight_broker.settings import ModelSettings

    return ModelRouter(default=model) if model else ModelSettings.load({}, config).build_router()
