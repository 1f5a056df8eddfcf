"""Objects that are one source under several ids."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstlight_broker.observing.sky import compute_unit_vectors

MATCH_RADIUS_ARCSEC = 1.5  # That of Rubin's own deduplication.
# Simulations give all objects of a field one position, which measurements never do.
_MAX_IDENTICAL_POSITIONS = 2


def group_by_source(records: pd.DataFrame) -> NDArray[np.int32]:
    """Return a number for each record, shared by those within `MATCH_RADIUS_ARCSEC`."""
    # Imported after a topic has been read, when the memory that reading took is free again.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    positions = records[["ra", "dec"]].reset_index(drop=True)
    positions = positions[np.isfinite(positions["ra"] + positions["dec"])]
    repeated = positions[positions["ra"].duplicated(keep=False)]
    counts = repeated.groupby(["ra", "dec"]).transform("size")
    positions = positions.drop(repeated.index[counts > _MAX_IDENTICAL_POSITIONS])
    tree = KDTree(compute_unit_vectors(*positions.to_numpy().T), balanced_tree=False)
    pairs = tree.query_pairs(np.radians(MATCH_RADIUS_ARCSEC / 3600), output_type="ndarray")
    first, second = positions.index.to_numpy()[pairs.T]
    graph = coo_array((np.ones(len(pairs), np.bool_), (first, second)), (len(records),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def list_other_ids(targets: pd.DataFrame, records: pd.DataFrame) -> list[list[str]]:
    """Return, for each of `targets`, the ids of the other `records` with the same `source`."""
    is_shared = np.bincount(records["source"])[records["source"]] > 1
    shared = records[["source", "object_id"]][is_shared]
    shared = shared[shared["source"].isin(targets["source"])]
    ids_by_source: dict[int, set[str]] = {}
    for source, object_id in shared.to_numpy().tolist():
        ids_by_source.setdefault(source, set()).add(object_id)
    return [
        sorted(ids_by_source[source] - {object_id}) if source in ids_by_source else []
        for source, object_id in targets[["source", "object_id"]].to_numpy().tolist()
    ]
