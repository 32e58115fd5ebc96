"""A job's page and its requests, for whoever has the link and nobody else."""

import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import TypeAdapter, validate_call
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from edm_theory.site.job import Job
from edm_train.base.errors import InputError
from edm_train.base.files import to_json

LOOPBACK = "127.0.0.1"
JSON_OBJECT = TypeAdapter(dict[str, Any])
SIDES = {"image": 2048, "thumbnail": 384}
"""The largest side of each kind of picture, in pixels. Set by hand."""
PAGE = Path(__file__).with_name("page")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def application(job: Job, token: str) -> Starlette:
    async def guard(request: Request, proceed: RequestResponseEndpoint) -> Response:
        # No cookie, since a browser would send it to every other port of this machine too.
        # The page's scripts import one another, which keeps their folder but not a query.
        in_path = request.url.path.removeprefix("/page/").partition("/")[0]
        given = request.query_params.get("token", in_path)
        own = f"http://{request.headers['host']}"
        is_ours = request.headers.get("origin", own) == own
        if not (is_ours and secrets.compare_digest(given.encode(), token.encode())):
            return PlainTextResponse("Open the link that `edm-theory adapt` printed last.", 403)
        response = await proceed(request)
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def index(request: Request) -> Response:
        return HTMLResponse((PAGE / "index.html").read_text("utf-8").replace("TOKEN", token))

    def image(side: int, request: Request) -> Response:
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(job.image(request.path_params["id"], side), 200, headers, "image/jpeg")

    def download(request: Request) -> Response:
        name = request.path_params["name"]
        return FileResponse(job.download(name), filename=name)

    def refuse(request: Request, error: Exception) -> Response:
        return _json({"error": str(error)}, 409 if isinstance(error, InputError) else 400)

    queries = job.state, job.classes, job.grid, job.review
    actions = (
        *(job.answer, job.correct, job.undo, job.add_class, job.remove_class),
        *(job.fix, job.plan, job.begin, job.finish, job.issue),
        *(job.check_again, job.teach_more, job.try_again),
    )
    return Starlette(
        routes=[
            Route("/", index),
            *(Route(f"/{kind}/{{id}}", partial(image, side)) for kind, side in SIDES.items()),
            Route("/download/{name}", download),
            *(Route(f"/{query.__name__}", _endpoint(query)) for query in queries),
            *(
                Route(f"/{action.__name__}", _endpoint(action), methods=["POST"])
                for action in actions
            ),
            Mount(f"/page/{token}", StaticFiles(directory=PAGE)),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=guard),
        ],
        exception_handlers=dict.fromkeys([ValueError, OSError], refuse),
    )


def _endpoint(method: Callable[..., Any]) -> Callable[[Request], Awaitable[Response]]:
    """Calls the method with the request's JSON as its arguments."""
    validated = validate_call(method)

    async def endpoint(request: Request) -> Response:
        arguments = (
            JSON_OBJECT.validate_json(await request.body()) if request.method == "POST" else {}
        )
        return _json(await run_in_threadpool(lambda: validated(**arguments)))

    return endpoint


def _json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


@contextmanager
def serving(job: Job, port: int = 0) -> Iterator[str]:
    """Serve from another thread, and yield the link. Port 0 is any that is free."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Change `port`.") from error
    # Otherwise each small answer waits 40 ms for the last to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    token = secrets.token_urlsafe(24)
    server = uvicorn.Server(uvicorn.Config(application(job, token), log_config=None))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
    finally:
        server.should_exit = True
        thread.join(5)
