"""Simulated curves as a plain table, written and read in chunks."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from firstlight._utils.progress import track_progress
from firstlight.data.bands import BANDS
from firstlight.data.context import build_context
from firstlight.data.curve_batch import LIMIT, POINT, CurveBatch
from firstlight.errors import InputError
from firstlight.simulation.photometry import get_curve_indices
from firstlight.simulation.simulator import LabelledBatch, Simulator
from firstlight.simulation.source_sampler import TRUTH

CHUNK_CURVE_COUNT = 10_000
_METADATA_KEY = "firstlight.simulation"
_CONTEXT_COLUMNS = ("ra", "dec", "redshift", "redshift_err", "mwebv")
_TRUTH_COLUMNS = {name: name if name == "label" else f"true_{name}" for name in TRUTH.names or ()}


def validate_output_path(path: Path) -> None:
    """Raise `InputError` unless `write_simulation_table` can write `path`."""
    if path.suffix.lower() not in (".parquet", ".csv") or path.is_dir():
        raise InputError(f"out must be a file name that ends in .parquet or .csv, got {path}")


def write_simulation_table(path: Path, simulator: Simulator, count: int, seed: int) -> Counter[str]:
    """Draw curves and write a row per observation. `path` is replaced only on success.

    Args:
        path: A `.parquet` or `.csv` file. A Parquet row group holds `CHUNK_CURVE_COUNT` curves.
        simulator: Draws the curves.
        count: The number of curves.
        seed: Seeds the draws, and is part of the object ids, so that two seeds share no id.

    Returns:
        The number of curves by class.
    """
    validate_output_path(path)
    if count < 1:
        raise InputError(f"count must be at least 1, got {count}")
    class_counts: Counter[str] = Counter()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".") as directory:
            partial_path, writer = Path(directory) / path.name, None
            with ExitStack() as stack:
                for start in track_progress(range(0, count, CHUNK_CURVE_COUNT), "Simulating"):
                    chunk_size = min(CHUNK_CURVE_COUNT, count - start)
                    batch, truth = simulator.draw_curves(chunk_size, (seed, start))
                    table = _build_table(batch, truth, simulator.survey, seed, start)
                    writer = writer or stack.enter_context(
                        _open_writer(partial_path, table.schema, simulator.survey)
                    )
                    writer.write_table(table, len(table))
                    class_counts.update(truth["label"].tolist())
            partial_path.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    return class_counts


def _open_writer(path: Path, schema: pa.Schema, survey: str) -> Any:
    if path.suffix.lower() == ".csv":
        return pyarrow.csv.CSVWriter(path, schema)
    repeated = [name for name in schema.names if name not in ("flux_njy", "flux_err_njy")]
    writer = pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=repeated)
    # Not in the schema's metadata, which a program that sorts or filters the rows would copy.
    writer.add_key_value_metadata({_METADATA_KEY: json.dumps({"survey": survey})})
    return writer


def _build_table(
    batch: CurveBatch, truth: NDArray[np.void], survey: str, seed: int, first_index: int
) -> pa.Table:
    curve = get_curve_indices(batch).astype(np.int32)
    ids = [f"sim-{survey}-{seed}-{first_index + index:07}" for index in range(len(batch))]
    columns = {
        "object_id": _repeat_values(np.array(ids), curve),
        "survey": _repeat_values(np.full(len(batch), survey), curve),
        "mjd": batch.points["mjd"],
        "band": _repeat_values(np.array(list(BANDS)), batch.points["band"]),
        "flux_njy": batch.points["flux_njy"],
        "flux_err_njy": batch.points["flux_err_njy"],
        **{name: _repeat_values(batch.context[name], curve) for name in _CONTEXT_COLUMNS},
        **{column: _repeat_values(truth[name], curve) for name, column in _TRUTH_COLUMNS.items()},
    }
    return pa.table(columns)


def _repeat_values(values: np.ndarray, indices: np.ndarray) -> pa.Array:
    """Return `values[indices]`, with NaN as null and text dictionary-encoded."""
    array = pa.array(np.ascontiguousarray(values), from_pandas=True)
    return (array.dictionary_encode() if values.dtype.kind == "U" else array).take(indices)


def read_simulated_survey(path: Path) -> str | None:
    """Return the survey of a Parquet file that `firstlight simulate` wrote, else None."""
    try:
        metadata = pq.read_metadata(path).metadata or {}
    except OSError, pa.ArrowInvalid:
        return None
    entry = metadata.get(_METADATA_KEY.encode())
    return str(json.loads(entry)["survey"]) if entry else None


def read_simulation_table(path: Path) -> Iterator[LabelledBatch]:
    """Yield the curves and truth rows of a simulated Parquet file, one row group at a time."""
    with pq.ParquetFile(path) as file:
        for chunk_index in range(file.num_row_groups):
            yield read_simulation_chunk(file, chunk_index)


def read_simulation_chunk(file: pq.ParquetFile, chunk_index: int) -> LabelledBatch:
    """Return the curves and truth rows of one row group."""
    table = file.read_row_group(chunk_index).combine_chunks()
    ids, bands = table["object_id"].chunk(0), table["band"].chunk(0)
    starts = np.flatnonzero(np.diff(ids.indices.to_numpy(), prepend=-1))
    points = np.zeros(len(table), POINT)
    for name in ("mjd", "flux_njy", "flux_err_njy"):
        points[name] = table[name].to_numpy()
    codes = np.array([BANDS.index(band) for band in bands.dictionary.to_pylist()])
    points["band"] = codes[bands.indices.to_numpy()]
    points["kind"][points["flux_njy"] == 0] = LIMIT
    objects, truth = table.take(starts), np.zeros(len(starts), TRUTH)
    for name, column in _TRUTH_COLUMNS.items():
        truth[name] = objects[column].to_numpy()
    columns = {name: objects[name].to_numpy() for name in _CONTEXT_COLUMNS}
    context = build_context(columns, len(starts))
    return CurveBatch(points, np.append(starts, len(table)), context), truth
