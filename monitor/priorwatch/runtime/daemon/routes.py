"""What the daemon's HTTP server answers. To add a page, add a line to ``routes``."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import structlog

from priorwatch.engine.records import Policy
from priorwatch.runtime.daemon.exporter import CONTENT_TYPE, Exposition
from priorwatch.runtime.daemon.http import Response, Routes, Server
from priorwatch.runtime.daemon.live import LivePage
from priorwatch.runtime.daemon.services import Services


@contextmanager
def serving(services: Services) -> Iterator[None]:
    """Answer at ``http.listen`` for as long as the block runs."""
    if services.config.http.listen is None:
        yield
        return
    with closing(Server(services.config.http.listen, routes(services))) as server:
        services.url = server.url
        structlog.get_logger().info("serving", url=server.url)
        yield


def routes(services: Services) -> Routes:
    """Every path, with the function that answers it."""
    history = services.history
    return {
        "/": LivePage(services),
        "/metrics": lambda _: _metrics(services),
        "/healthz": lambda _: _probe(services.why_unhealthy()),
        "/readyz": lambda _: _probe(services.why_unready()),
        "/policy": partial(_policy, services),
        "/policies": partial(_policies, services),
        "/status": lambda _: Response.json(history.view().statuses),
    }


def _probe(trouble: str | None) -> Response:
    return Response.text(trouble, 503) if trouble else Response.text("ok")


def _metrics(services: Services) -> Response:
    ready = services.why_unready() is None
    view, hooks = services.history.view(), services.outbox.tallies()
    # Only one worker exports the estimates, or a sum over the fleet would repeat them.
    view = view if services.learning else replace(view, statuses=())
    scrape = Exposition(view, services.strays(view.statuses), hooks, ready, services.reload_ok)
    return Response(scrape.text(), CONTENT_TYPE)


def _policy(services: Services, query: Mapping[str, str]) -> Response:
    current = services.history.view().current
    models = sorted({model for model, _ in current})
    if not models:
        return Response.json({"error": "no policy has been read yet"}, 503)
    model = query.get("model", models[0] if len(models) == 1 else None)
    if model not in models:
        problem = {"error": "name one of these models with ?model=", "models": models}
        return Response.json(problem, 400 if model is None else 404)
    # A segment without a policy of its own is scored with its model's.
    policy = current.get((model, query.get("segment"))) or current.get((model, None))
    return Response.json(policy and _record(services, query, policy))


def _policies(services: Services, query: Mapping[str, str]) -> Response:
    current = services.history.view().current.values()
    return Response.json([_record(services, query, policy) for policy in current])


def _record(services: Services, query: Mapping[str, str], policy: Policy) -> object:
    # The server starts before the engine is imported, so that probes are answered meanwhile.
    from priorwatch.engine.policy.portable import portable

    return policy if query.get("rule") == "no" else portable(policy, services.catalog)
