"""Training and validation curves from a table of `firstlight simulate`.

Each pass reads only the chunks that it draws from, so memory does not grow with the table.
"""

import math
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from firstlight.data.bands import BANDS
from firstlight.simulation.simulator import LabelledBatch
from firstlight.simulation.table_io import read_simulated_survey, read_simulation_chunk
from firstlight.training.dataset import OWN, SIMULATED, TARGETS, LabelEncoder, LabelledCurves
from firstlight.training.recipe import Recipe

_MAX_VALIDATION_CURVES = 5000


class SimulatedTable:
    """An open Parquet file from `firstlight simulate`, and what occurs in it."""

    def __init__(self, path: Path) -> None:
        self.path, self.survey = path, read_simulated_survey(path)
        self._file = pq.ParquetFile(path)
        self.labels: set[str] = set()
        self.subtypes: set[str] = set()
        self.bands: set[str] = set()
        self.chunk_sizes: list[int] = []
        for curves, truth in map(self.read_chunk, range(self._file.num_row_groups)):
            self.labels.update(truth["label"].tolist())
            self.subtypes.update(truth["subtype"].tolist())
            self.bands.update(BANDS[code] for code in np.unique_values(curves.points["band"]))
            self.chunk_sizes.append(len(truth))
        self.curve_count = sum(self.chunk_sizes)

    def read_chunk(self, chunk_index: int) -> LabelledBatch:
        """Return the curves and truth rows of one chunk."""
        return read_simulation_chunk(self._file, chunk_index)


class SimulatedSource:
    """A simulated table, whose first curves validate and whose others train."""

    def __init__(
        self, table: SimulatedTable, draw_count: int, encoder: LabelEncoder, recipe: Recipe
    ) -> None:
        self.name, self.recipe = f"simulated_{table.survey}", recipe
        self._table, self._draw_count, self._encoder = table, draw_count, encoder
        size = min(table.curve_count * recipe.validation_share, table.chunk_sizes[0] / 2)
        self._validation_count = math.ceil(min(size, _MAX_VALIDATION_CURVES))

    def draw_training(self, rng: np.random.Generator) -> LabelledCurves:
        """Return random curves of random chunks, each without up to three in ten of its points."""
        parts, curve_count = [], 0
        for chunk_index in rng.permutation(len(self._table.chunk_sizes)).tolist():
            chunk = self._read_labelled_chunk(chunk_index)
            first = self._validation_count if chunk_index == 0 else 0
            parts.append(chunk.take(np.arange(first, len(chunk.targets))))
            if (curve_count := curve_count + len(parts[-1].targets)) >= max(self._draw_count, 1):
                break
        indices = np.resize(rng.permutation(curve_count), self._draw_count)
        curves, targets = LabelledCurves.concatenate(parts).take(indices)
        loss = np.repeat(rng.uniform(-0.3, 0.3, len(curves)), np.diff(curves.offsets))
        return LabelledCurves(curves.where(rng.random(len(loss)) > loss), targets)

    def draw_validation(self, with_variables: bool) -> list[LabelledCurves]:
        """Return the validation curves, which hold variables in any case."""
        return [self._read_labelled_chunk(0).take(np.arange(self._validation_count))]

    def _read_labelled_chunk(self, chunk_index: int) -> LabelledCurves:
        curves, truth = self._table.read_chunk(chunk_index)
        targets = np.zeros(len(truth), TARGETS)
        targets["index"] = sum(self._table.chunk_sizes[:chunk_index]) + np.arange(len(truth))
        targets["origin"] = SIMULATED if self.recipe.mark_simulated else OWN
        targets["is_transient"] = np.isfinite(truth["peak_mjd"])
        targets["peak_mjd"] = truth["peak_mjd"]
        targets["redshift"] = np.where(truth["redshift"] > 0, truth["redshift"], np.nan)
        kinds, inverse = np.unique(truth[["label", "subtype"]], return_inverse=True)
        encoded = np.array([self._encoder.encode(*kind) for kind in kinds.tolist()])[inverse]
        targets["label"], targets["subtype"], targets["weight"] = encoded.T
        return LabelledCurves(curves, targets)
