"""The dashboard's routes."""

import io
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles

from firstlight.data.taxonomy import OTHER, TAXONOMY, TOP_LEVEL_CLASSES
from firstlight.errors import FirstlightError, InputError
from firstlight_broker.candidates.policy import ANY_SUPERNOVA, resolve_class_name
from firstlight_broker.dashboard.feed import RecordFeed
from firstlight_broker.dashboard.views import MAX_PAGE_ROWS, ROW_FIELDS, ViewBuilder
from firstlight_broker.observing import formats
from firstlight_broker.observing.nights import Site
from firstlight_broker.observing.ranking import TargetCriteria
from firstlight_broker.observing.renderer import LightCurveRenderer

_FIGURE_SIZE_INCHES = (5.2, 4.4)  # Its text stays legible at the width of the panel.
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def _parse_criteria(
    class_name: Annotated[str, Query(alias="class")] = ANY_SUPERNOVA,
    min_probability: float = 0.5,
    mag_limit: float | None = None,
    rank: Literal["follow-up", "uncertain"] = "follow-up",
    include_typed: bool = False,
) -> TargetCriteria:
    return TargetCriteria(
        resolve_class_name(class_name),
        min_probability,
        mag_limit=mag_limit,
        rank=rank,
        include_typed=include_typed,
    )


Criteria = Annotated[TargetCriteria, Depends(_parse_criteria)]


def _format_csv_chunks(batches: formats.TargetBatches, fields: Sequence[str]) -> Iterator[str]:
    """Yield the CSV of each batch, with a header only in the first."""
    for index, batch in enumerate(batches):
        formats.write_targets_csv(text := io.StringIO(), [batch], fields)
        yield text.getvalue().partition("\n")[2] if index else text.getvalue()


def create_app(
    feed: RecordFeed, renderer: LightCurveRenderer, site: Site | None, notice: str | None = None
) -> FastAPI:
    """Return the application. `notice` marks a simulated stream; see `ViewBuilder`."""
    # FastAPI's own documentation pages would load scripts from outside.
    app = FastAPI(openapi_url=None)
    views = ViewBuilder(site, notice)

    @app.get("/classes.json")
    def get_classes() -> Response:
        return JSONResponse(
            {
                "choices": {ANY_SUPERNOVA: "any supernova"}
                | {name: row.label for name, row in TAXONOMY.items() if name != OTHER},
                "columns": {name: TAXONOMY[name].label for name in TOP_LEVEL_CLASSES},
            }
        )

    @app.get("/targets.json")
    def get_targets_json(criteria: Criteria, search: str = "") -> Response:
        view = views.build_list(feed.snapshot, criteria, search.strip(), MAX_PAGE_ROWS)
        content = view._asdict()
        [rows] = content.pop("batches")
        return JSONResponse(
            content
            | {
                "rows": formats.convert_to_dicts(rows, ROW_FIELDS),
                "has_site": site is not None,
                "site": site and site.format_name(),
                "health": feed.get_health(),
            }
        )

    @app.get("/targets.csv")
    def get_targets_csv(criteria: Criteria, search: str = "") -> Response:
        view = views.build_list(feed.snapshot, criteria, search.strip(), None)
        chunks = _format_csv_chunks(view.batches, ROW_FIELDS if search.strip() else formats.FIELDS)
        attachment = {"Content-Disposition": 'attachment; filename="targets.csv"'}
        return StreamingResponse(chunks, headers=attachment, media_type="text/csv")

    @app.get("/object.json")
    def get_object(criteria: Criteria, survey: str, object_id: str) -> Response:
        return JSONResponse(views.build_object(feed.snapshot, criteria, survey, object_id))

    @app.get("/figure.png")
    def get_figure(
        survey: str, object_id: str, scale: Literal["flux", "magnitude"] = "flux"
    ) -> Response:
        if not (curves := renderer.read_stored_curves(object_id, survey)):
            return JSONResponse({"error": "Redis has no light curve for this object."}, 404)
        image = renderer.render_figure(curves[0], "png", scale == "magnitude", _FIGURE_SIZE_INCHES)
        return Response(image, media_type="image/png")

    @app.exception_handler(FirstlightError)
    def report_error(_: Request, error: FirstlightError) -> Response:
        return JSONResponse({"error": str(error)}, 400 if isinstance(error, InputError) else 503)

    @app.exception_handler(RequestValidationError)
    def report_invalid_query(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return JSONResponse({"error": f"{first['loc'][-1]}: {first['msg']}"}, 400)

    @app.middleware("http")
    async def add_security_headers(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await call_next(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    app.mount("/", StaticFiles(packages=[(__package__, "static")], html=True))
    return app
