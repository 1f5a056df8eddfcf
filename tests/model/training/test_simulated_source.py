import numpy as np
import pytest

from firstlight.simulation import table_io
from firstlight.simulation.bundle import SimulationBundle
from firstlight.simulation.simulator import Simulator
from firstlight.training.dataset import LabelEncoder
from firstlight.training.recipe import Recipe
from firstlight.training.simulated_source import SimulatedSource, SimulatedTable

ENCODER = LabelEncoder(["agn", "star"], [], {})


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Chunks of 40, 40 and 20 curves."""
    monkeypatch.setattr(table_io, "CHUNK_CURVE_COUNT", 40)
    simulator = Simulator(SimulationBundle(), "ztf", class_mix={"agn": 1, "star": 1})
    table_io.write_simulation_table(tmp_path / "curves.parquet", simulator, 100, seed=0)
    return SimulatedTable(tmp_path / "curves.parquet")


def test_passes_draw_every_curve_except_the_validation_curves(table):
    source, rng = SimulatedSource(table, 20, ENCODER, Recipe()), np.random.default_rng(0)
    (validation,) = source.draw_validation(with_variables=True)
    drawn = np.array([source.draw_training(rng).targets["index"] for _ in range(60)])
    assert drawn.shape == (60, 20)
    assert validation.targets["index"].tolist() == list(range(10))
    assert np.unique(drawn).tolist() == list(range(10, 100))


@pytest.mark.parametrize(("draw_count", "chunk_count"), [(20, 1), (500, 3)])
def test_a_pass_reads_only_the_chunks_that_it_needs(table, draw_count, chunk_count):
    read_chunk, chunk_indices = table.read_chunk, []
    table.read_chunk = lambda index: chunk_indices.append(index) or read_chunk(index)
    source = SimulatedSource(table, draw_count, ENCODER, Recipe())
    assert len(source.draw_training(np.random.default_rng(0)).targets) == draw_count
    assert len(chunk_indices) == chunk_count
