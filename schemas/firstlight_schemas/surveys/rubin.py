"""Rubin (LSST) alerts, schemas 7.0 and later, and Fink's copies of them."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from firstlight._utils.jit import jit
from firstlight.data.bands import BANDS
from firstlight.data.context_fields import CONTEXT_FIELDS
from firstlight.data.curve_batch import FLAGGED, FORCED, MEASURED, WITHDRAWN, Indices
from firstlight.data.quality import RUBIN_BAD_FLAGS, mark_flagged_rubin_rows
from firstlight.data.units import Floats
from firstlight_schemas.avro.extractor import ExtractedColumns
from firstlight_schemas.surveys.adapter import (
    NormalizedAlertColumns,
    SurveyAdapter,
    build_projection,
    read_named_bands,
    repeat_text,
)

HISTORY_DAYS = 365.0
# The schema has no field for a survey or for a non-numeric id, so `replay` puts them in
# `observation_reason`, after this prefix, and in `target_name`.
REPLAY_PREFIX = "firstlight-replay:"
TEMPLATE_FLUX_FIELDS = {
    field.band: name for name, field in CONTEXT_FIELDS.items() if "templateFlux" in field.aliases
}

PROJECTION = build_projection(
    head_fields={
        "alertId": "alert_id",  # Before 8.0.
        "diaSourceId": "alert_id",
        "observation_reason": "observation_reason",
        "target_name": "target_name",
        "diaSource.diaSourceId": "source_id",
        "diaSource.diaObjectId": "object_id",
        "diaSource.ssObjectId": "asteroid_id",
        "diaSource.ra": "ra",
        "diaSource.dec": "dec",
    },
    row_paths=("diaSource", "prvDiaSources", "prvDiaForcedSources"),
    row_fields={
        "midpointMjdTai": "mjd",
        "band": "band",
        "psfFlux": "flux",
        "psfFluxErr": "flux_err",
        "templateFlux": "template_flux",
        "reliability": "reliability",
        "timeWithdrawnMjdTai": "withdrawn_mjd",
        **dict.fromkeys(RUBIN_BAD_FLAGS, RUBIN_BAD_FLAGS[0]),  # One column, true if any flag is.
    },
    text_columns=(
        "alert_id",
        "source_id",
        "object_id",
        "observation_reason",
        "target_name",
        "band",
    ),
    context_record="diaObject",
)


def normalize_columns(columns: ExtractedColumns, history_days: float) -> NormalizedAlertColumns:
    head, row = columns.head, columns.row
    surveys, object_ids = repeat_text(columns, "lsst"), columns.get_texts(head["object_id"])
    object_ids[object_ids == "0"] = None
    has_no_object = ~object_ids.astype(bool)
    replayed_surveys = columns.map_texts(head["observation_reason"], _parse_replayed_survey, object)
    replayed = replayed_surveys.astype(bool) & ~has_no_object
    surveys[replayed] = replayed_surveys[replayed]
    object_ids[replayed] = columns.get_texts(head["target_name"][replayed])

    withdrawn = ~np.isnan(row["withdrawn_mjd"])
    kind = np.full(len(withdrawn), MEASURED, np.uint8)
    kind[mark_flagged_rubin_rows(row) & ~withdrawn] = FLAGGED
    kind[row["origin"] == PROJECTION.row_paths.index("prvDiaForcedSources")] = FORCED
    band, band_names = read_named_bands(columns)
    kind[withdrawn] += WITHDRAWN
    maxima = _find_band_maxima(row["template_flux"], columns.offsets, band, kind == MEASURED)
    return NormalizedAlertColumns(
        surveys=surveys,
        object_ids=object_ids,
        alert_ids=columns.get_texts(head["alert_id"]),
        source_ids=columns.get_texts(head["source_id"]),
        mjd=row["mjd"],
        flux_njy=row["flux"],
        flux_err_njy=row["flux_err"],
        band=band,
        kind=kind,
        band_names=band_names,
        asteroid=has_no_object & (np.abs(head["asteroid_id"]) > 0),
        history_days=history_days,
        context=dict(zip(map(TEMPLATE_FLUX_FIELDS.__getitem__, BANDS), maxima, strict=True)),
    )


@jit
def _find_band_maxima(
    flux: Floats, offsets: Indices, band: NDArray[np.uint8], usable: NDArray[np.bool_]
) -> Floats:
    """Return the maximum `flux` of the `usable` rows, with shape (bands, alerts); NaN for none."""
    maxima = np.full((len(BANDS), len(offsets) - 1), np.nan)
    for alert in range(len(offsets) - 1):
        for row in range(offsets[alert], offsets[alert + 1]):
            if usable[row] and band[row] < len(BANDS):
                maxima[band[row], alert] = np.fmax(maxima[band[row], alert], flux[row])
    return maxima


def _parse_replayed_survey(reason: str | None) -> str | None:
    if reason and reason.startswith(REPLAY_PREFIX):
        return reason.removeprefix(REPLAY_PREFIX)
    return None


_REQUIRED_PATHS = frozenset(
    f"diaSource.{name}"
    for name in ("diaObjectId", "midpointMjdTai", "band", "psfFlux", "psfFluxErr")
)
# The second is for copies of the stream from which a broker has removed the history.
ADAPTERS = (
    SurveyAdapter(
        _REQUIRED_PATHS | set(PROJECTION.row_paths),
        PROJECTION,
        partial(normalize_columns, history_days=HISTORY_DAYS),
    ),
    SurveyAdapter(_REQUIRED_PATHS, PROJECTION, partial(normalize_columns, history_days=0.0)),
)
