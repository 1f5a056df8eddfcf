"""`firstlight train`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from firstlight.errors import InputError
from firstlight_broker.process_tuning import retain_large_buffers

app = typer.Typer()


def _create_paper_option(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="With --method paper")


@app.command()
def train(
    data: Annotated[list[Path], typer.Argument(help="Labelled files, directories or archives.")],
    out: Annotated[Path, typer.Option(help="The model directory to write.")],
    ids: Annotated[Path | None, typer.Option(help="Use only the objects listed here.")] = None,
    spectroscopic: Annotated[
        bool, typer.Option("--spectroscopic", help="Use only SPCC's spectroscopic sample.")
    ] = False,
    size: Annotated[int | None, typer.Option(min=1, help="Use only this many objects.")] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.9, help="Keep this share aside for `evaluate`.")
    ] = 0.0,
    validation: Annotated[
        list[Path] | None, typer.Option(help="Validation data. Default: a tenth of DATA.")
    ] = None,
    borrow: Annotated[
        list[Path] | None,
        typer.Option(help="Another survey's labelled supernovae, to observe on DATA's nights."),
    ] = None,
    borrow_ids: Annotated[
        Path | None, typer.Option(help="Borrow only the objects listed here.")
    ] = None,
    survey: Annotated[str | None, typer.Option(help="Default: the one that DATA names.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: the directory's name.")] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", help="Fine-tune this shipped model or directory.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
    seed: int = 0,
    passes: Annotated[int | None, typer.Option(help="Passes over the data. Default: 60.")] = None,
    units: Annotated[int | None, typer.Option(help="Units in each layer. Default: 64.")] = None,
    layers: Annotated[int | None, typer.Option(help="Recurrent layers. Default: 2.")] = None,
    class_weights: Annotated[
        str | None, typer.Option(help="`balanced`, or such as `ia=1,ibc=3`. Moves the class prior.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Any other recipe setting, as NAME=VALUE.")
    ] = None,
    method: Annotated[
        Literal["causal-lstm", "paper"],
        typer.Option(help="`paper` is Charnock & Moss (2017): by default 2 x 16 units, 12 passes."),
    ] = "causal-lstm",
    cell: Annotated[
        Literal["rnn", "lstm", "gru"] | None, _create_paper_option(help="Default: lstm.")
    ] = None,
    dropout: Annotated[
        float | None, _create_paper_option(help="After each layer. Default: 0.5.")
    ] = None,
    augmentations: Annotated[
        int | None, _create_paper_option(help="Random gap fillings of each curve. Default: 5.")
    ] = None,
    bidirectional: Annotated[
        bool | None, _create_paper_option("--bidirectional", help="Read backwards too.")
    ] = None,
    three_classes: Annotated[
        bool | None,
        _create_paper_option("--three-classes", help="Ia, Ib/c and II, not Ia and the rest."),
    ] = None,
    early: Annotated[
        bool | None, _create_paper_option("--early", help="Cut each curve at the early epoch.")
    ] = None,
    host_z: Annotated[
        bool | None, _create_paper_option("--host-z", help="Take the host's redshift as an input.")
    ] = None,
) -> None:
    """Train a model on labelled light curves, and write its directory."""
    retain_large_buffers()

    from firstlight import Classifier
    from firstlight.data.surveys import resolve_survey_name
    from firstlight.inference.model_card import find_model_directory
    from firstlight.simulation.table_io import read_simulated_survey
    from firstlight.training.checks import infer_survey
    from firstlight.training.pipeline import train_model
    from firstlight.training.recipe import build_recipe, parse_class_weights, parse_settings
    from firstlight.training.simulated_source import SimulatedTable
    from firstlight.training.splits import select_samples
    from firstlight_broker.files.inputs import read_inputs

    paper = {
        "cell": cell,
        "dropout": dropout,
        "augmentations": augmentations,
        "bidirectional": bidirectional,
        "three_classes": three_classes,
        "early": early,
        "host_z": host_z,
    }
    paper = {key: value for key, value in paper.items() if value is not None}
    if method == "paper" and (validation or borrow or start_from or resume or class_weights):
        raise InputError(
            "--method paper takes no --validation, --borrow, --from, --resume or --class-weights"
        )
    if borrow_ids and not borrow:
        raise InputError("--borrow-ids needs --borrow")
    if method != "paper" and paper:
        raise InputError(f"--{next(iter(paper)).replace('_', '-')} needs --method paper")
    parent = Classifier.load(start_from) if start_from else None
    changes: dict[str, Any] = parse_settings(settings or [])
    given = {"seed": seed, "passes": passes, "units": units, "layers": layers}
    changes |= {key: value for key, value in given.items() if value is not None}
    simulated_paths = list(filter(read_simulated_survey, data))
    is_selecting = ids or spectroscopic or size or holdout
    if method == "paper" or (is_selecting and simulated_paths == data):
        simulated_paths = []  # These need every object as a sample.
    paths = [path for path in data if path not in simulated_paths]
    samples = select_samples(
        read_inputs(paths) if paths else [], ids, spectroscopic, size, holdout, seed
    )
    simulated = list(map(SimulatedTable, simulated_paths))
    survey = (
        resolve_survey_name(survey)
        or infer_survey([*(s.curve.survey for s in samples), *(t.survey for t in simulated)])
        or (parent.survey if parent else "custom")
    )
    name = name or out.resolve().name
    if method == "paper":
        from firstlight.baselines.charnock_moss.model_directory import (
            parse_options,
            train_model_directory,
        )

        card = train_model_directory(
            samples, out, parse_options(changes | paper), name=name, survey=survey
        )
        typer.echo(f"{card.model_id} is in {out}")
        return
    if class_weights:
        changes["class_weights"] = parse_class_weights(class_weights, samples)
    card = train_model(
        samples,
        out,
        build_recipe(survey, parent, **changes),
        survey=survey,
        name=name,
        validation=read_inputs(validation) if validation else None,
        borrowed=select_samples(read_inputs(borrow), borrow_ids) if borrow else (),
        simulated=simulated,
        parent_directory=find_model_directory(start_from) if start_from else None,
        resume=resume,
        data_name=", ".join(
            path.name for path in [*data, ids, *(borrow or []), borrow_ids] if path
        ),
    )
    typer.echo(f"{card.model_id} is in {out}")
