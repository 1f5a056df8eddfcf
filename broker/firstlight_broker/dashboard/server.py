"""Serving the dashboard from background threads."""

import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from firstlight._utils.optional_dependencies import import_optional
from firstlight.errors import InputError
from firstlight.inference.model_router import ModelRouter
from firstlight_broker.dashboard.feed import RecordFeed
from firstlight_broker.observing.nights import Site
from firstlight_broker.observing.record_source import RecordSource
from firstlight_broker.observing.renderer import LightCurveRenderer


@contextmanager
def serve_dashboard(
    source: RecordSource,
    models: ModelRouter,
    *,
    site: Site | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    simulation_notice: str | None = None,
) -> Iterator[str]:
    """Serve the page, and yield its URL.

    Args:
        source: The worker's topic, and its Redis for the figures and the target index.
        models: Give the probabilities in the figures.
        site: The observatory, if only observable objects are to be listed.
        host: The address to listen on.
        port: The port; 0 picks a free one.
        simulation_notice: If set, the list follows the stream's latest night, under this text.
    """
    import_optional("fastapi", "dashboard")
    uvicorn = import_optional("uvicorn", "dashboard")
    from fastapi.middleware.trustedhost import TrustedHostMiddleware

    from firstlight_broker.dashboard.api import create_app

    renderer = LightCurveRenderer(models, source.connect_store)
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {name}:{port}: {error.strerror}") from None
    with listener, RecordFeed(source) as feed:
        address, port = listener.getsockname()[:2]
        app = create_app(feed, renderer, site, simulation_notice)
        if ipaddress.ip_address(address).is_loopback:
            # Otherwise any web page could read it, through a name that resolves to loopback.
            app.add_middleware(
                TrustedHostMiddleware, allowed_hosts=[name, "127.0.0.1", "localhost"]
            )
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://{name}:{port}/"
        finally:
            server.should_exit = True
            thread.join()
