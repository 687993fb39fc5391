"""The routes of the review app, and its endpoints."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from pstn.runtime.errors import PstnError
from pstn.runtime.io.files import real_path
from pstn.runtime.reports import page as report_page
from pstn.runtime.review import close_look, deciding, responses
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.confirmations import UnconfirmedError
from pstn.runtime.review.guard import GuardMiddleware
from pstn.runtime.review.pictures import NoPictureError, Pictures
from pstn.runtime.review.views import View
from pstn.runtime.review.vocabulary import LONGEST_TEXT, UnknownNameError
from pstn.runtime.store.connection import explained
from pstn.runtime.store.decisions import RefusedError
from pstn.runtime.store.deriving.facts import DetectionId
from pstn.runtime.store.review_store import ReviewStore, VisitTile

_STATIC = Path(__file__).with_name("static")
_SHARED_STYLE = Path(report_page.__file__).with_name("look.css")
_CACHED = {"Cache-Control": "private, max-age=600"}
_NOT_CACHED = {"Cache-Control": "no-store"}
_EXPECTED_ERRORS = (PstnError, msgspec.DecodeError, OverflowError, RecursionError)
"""The last two come from a number that SQLite cannot hold, and from JSON that is nested too deeply."""


def create_app(store: ReviewStore, token: str, person: str = "") -> ASGIApp:
    """Make the app, which answers under `/token/`. `person` is the reviewer's name that a browser starts with."""
    endpoints = _Endpoints(store, person)
    routes = [
        Route("/", _file_endpoint(_STATIC / "review.html")),
        Route("/live", _file_endpoint(_STATIC / "live.html")),
        Route("/look.css", _file_endpoint(_SHARED_STYLE)),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Route("/api/start", endpoints.start),
        Route("/api/overview", endpoints.overview),
        Route("/api/visits", endpoints.visits),
        Route("/api/visits/{visit:int}", endpoints.visit),
        Route("/api/visits/{visit:int}/frames", endpoints.frames),
        Route("/api/names", endpoints.names),
        Route("/api/history", endpoints.history),
        Route("/api/audit", endpoints.audit),
        Route("/api/live", endpoints.live),
        Route("/api/decide", endpoints.decide, methods=["POST"]),
        Route("/tiles/{frame:int}/{number:int}", endpoints.tile_picture),
        Route("/crops/{frame:int}/{number:int}", endpoints.kept_crop),
        Route("/frames/{frame:int}/{number:int}", endpoints.original_crop),
        Route("/frames/{frame:int}", endpoints.sheet_picture),
        Route("/live/{part}.jpg", endpoints.live_picture),
    ]
    handlers = dict.fromkeys(_EXPECTED_ERRORS, _error_response)
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers)
    return GuardMiddleware(app, token)


class _Endpoints:
    """Answers the app's requests. They come on several threads, which share one database connection under a lock."""

    def __init__(self, store: ReviewStore, person: str) -> None:
        self._store = store
        self._person = person
        self._lock = threading.Lock()
        with explained(store.path):
            self._catalogue = Catalogue(store)
        self._catalogue.vocabulary.complete("a")  # This indexes the checklists, so that the first key need not wait.
        self._pictures = Pictures(store, self._locked)

    def start(self, _: Request) -> Response:
        with self._up_to_date():
            return _json({"person": self._person, "database": _database_id(self._store)})

    def overview(self, request: Request) -> Response:
        view = _parse_view(request)
        with self._up_to_date():
            return _json(responses.overview(self._store, self._catalogue, view))

    def visits(self, request: Request) -> Response:
        view = _parse_view(request)
        with self._up_to_date():
            return _json(responses.page(self._store, self._catalogue, view))

    def visit(self, request: Request) -> Response:
        with self._up_to_date():
            return _json(close_look.describe_visit(self._store, self._catalogue, self._requested_tile(request)))

    def frames(self, request: Request) -> Response:
        with self._up_to_date():
            return _json(close_look.describe_frames(self._store, self._requested_tile(request)))

    def names(self, request: Request) -> Response:
        typed = request.query_params.get("typed", "")[:LONGEST_TEXT]
        with self._up_to_date():
            return _json(responses.completions(self._catalogue, typed))

    def history(self, _: Request) -> Response:
        with self._up_to_date():
            return _json(responses.history(self._store, self._catalogue))

    def audit(self, _: Request) -> Response:
        with self._up_to_date():
            return _json(responses.audit(self._store, self._catalogue.vocabulary))

    def live(self, _: Request) -> Response:
        with self._up_to_date():
            return _json(responses.live(self._store, self._catalogue))

    async def decide(self, request: Request) -> Response:
        decision = msgspec.json.decode(await request.body(), type=deciding.DecisionRequest)

        def store_decision() -> Response:
            with self._up_to_date():
                return _json(deciding.decide(decision, self._store, self._catalogue))

        return await run_in_threadpool(store_decision)

    def tile_picture(self, request: Request) -> Response:
        angle = msgspec.convert(request.query_params.get("angle", 0), int, strict=False)
        try:
            return _image(self._pictures.tile_webp(_requested_detection(request), angle), "webp", _CACHED)
        except NoPictureError:
            return _image(self._pictures.grey_jpeg(), "jpeg", _NOT_CACHED)

    def kept_crop(self, request: Request) -> Response:
        return _image(self._pictures.kept_jpeg(_requested_detection(request)), "jpeg", _CACHED)

    def original_crop(self, request: Request) -> Response:
        return _image(self._pictures.original_jpeg(_requested_detection(request)), "jpeg", _CACHED)

    def sheet_picture(self, request: Request) -> Response:
        return _image(self._pictures.sheet_jpeg(request.path_params["frame"]), "jpeg", _CACHED)

    def live_picture(self, request: Request) -> Response:
        with self._locked():
            jpeg = self._store.preview_jpeg(detail=request.path_params["part"] == "detail")
        return _image(jpeg, "jpeg", _NOT_CACHED)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the database. An error in decoding within this block is taken for damage to the database."""
        with self._lock, explained(self._store.path):
            yield

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        """Hold the database, with the catalogue brought up to date."""
        with self._locked():
            self._catalogue.refresh()
            yield

    def _requested_tile(self, request: Request) -> VisitTile:
        tile = self._catalogue.tiles.get(request.path_params["visit"])
        if tile is None:
            raise RefusedError("There is no such visit. It may have become a part of another.")
        return tile


def _database_id(store: ReviewStore) -> str:
    """Tell this database from any other and from its copies, so that a page sends no unsaved decision elsewhere."""
    first_frame = store.frame(1)
    first_key = first_frame["key"] if first_frame else b""
    return hashlib.sha256(bytes(real_path(store.path)) + first_key).hexdigest()


def _parse_view(request: Request) -> View:
    return msgspec.convert(dict(request.query_params), View, strict=False)


def _requested_detection(request: Request) -> DetectionId:
    return request.path_params["frame"], request.path_params["number"]


def _error_response(_: Request, error: Exception) -> Response:
    body: responses.Json = {"error": str(error)}
    if isinstance(error, UnknownNameError):
        body["question"] = responses.unknown_name_question(error)
    if isinstance(error, UnconfirmedError):
        body["confirmation"] = error.confirmation
    return _json(body, _status_of(error))


def _status_of(error: Exception) -> int:
    if isinstance(error, NoPictureError):
        return 404
    if isinstance(error, RefusedError):
        return 409
    if isinstance(error, PstnError):
        return 503
    return 400


def _file_endpoint(path: Path) -> Callable[[Request], Response]:
    return lambda _: FileResponse(path, headers={"Cache-Control": "no-cache"})


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, headers=_NOT_CACHED, media_type="application/json")


def _image(content: bytes, image_type: str, headers: dict[str, str]) -> Response:
    if not content:
        return Response(status_code=204)
    return Response(content, headers=headers, media_type=f"image/{image_type}")
