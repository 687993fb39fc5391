"""The routes of the review app."""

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
from pstn.runtime.review import answers, close_look, deciding
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.confirmations import UnconfirmedError
from pstn.runtime.review.guard import Guard
from pstn.runtime.review.pictures import NoPictureError, Pictures
from pstn.runtime.review.views import View
from pstn.runtime.review.vocabulary import LONGEST_TEXT, UnknownNameError
from pstn.runtime.store.connection import explained
from pstn.runtime.store.decisions import RefusedError
from pstn.runtime.store.deriving.facts import Place
from pstn.runtime.store.review_store import ReviewStore, VisitTile

_STATIC = Path(__file__).with_name("static")
_LOOK = Path(report_page.__file__).with_name("look.css")
_KEPT, _FRESH = {"Cache-Control": "private, max-age=600"}, {"Cache-Control": "no-store"}


class _Review:
    """The handlers run on several threads, and take turns at the one database connection."""

    def __init__(self, store: ReviewStore, person: str) -> None:
        self._store, self._person, self._lock = store, person, threading.Lock()
        with explained(store.path):
            self._catalogue = Catalogue(store)
        self._catalogue.vocabulary.complete("a")  # This indexes the checklists, so that the first key need not wait.
        self._pictures = Pictures(store, self._turn)

    def routes(self) -> list[Route | Mount]:
        store, catalogue, pictures = self._store, self._catalogue, self._pictures
        as_json: dict[str, Callable[[Request], object]] = {
            "start": lambda _: {"person": self._person, "database": _identity(store)},
            "visits/{visit:int}": lambda request: close_look.close_look(store, catalogue, self._visit(request)),
            "visits/{visit:int}/frames": lambda request: close_look.frames(store, self._visit(request)),
            "names": self._completions,
            "history": lambda _: answers.history(store, catalogue),
            "audit": lambda _: answers.audit(store, catalogue.vocabulary),
            "live": lambda _: answers.live(store, catalogue),
        }
        as_jpeg: dict[str, Callable[[Request], bytes]] = {
            "/crops/{frame:int}/{number:int}": lambda request: pictures.kept_jpeg(_place(request)),
            "/frames/{frame:int}/{number:int}": lambda request: pictures.original_jpeg(_place(request)),
            "/frames/{frame:int}": lambda request: pictures.sheet_jpeg(request.path_params["frame"]),
        }
        files = {"/": _STATIC / "review.html", "/live": _STATIC / "live.html", "/look.css": _LOOK}
        return [
            *(Route(url, _serving(path)) for url, path in files.items()),
            *(Route(f"/api/{url}", self._answering(answer)) for url, answer in as_json.items()),
            *(Route(url, _showing(make)) for url, make in as_jpeg.items()),
            Route("/api/overview", self._answering_view(answers.overview)),
            Route("/api/visits", self._answering_view(answers.page)),
            Route("/api/decide", self._decide, methods=["POST"]),
            Route("/tiles/{frame:int}/{number:int}", self._tile),
            Route("/live/{part}.jpg", self._live_picture),
            Mount("/static", StaticFiles(directory=_STATIC)),
        ]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, explained(self._store.path):
            yield

    def _answering(self, answer: Callable[[Request], object]) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            with self._turn():
                self._catalogue.refresh()
                return _json(answer(request))

        return endpoint

    def _answering_view(
        self, answer: Callable[[ReviewStore, Catalogue, View], object]
    ) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            # Outside the turn, where a wrong address would be taken for damage to the database.
            view = msgspec.convert(dict(request.query_params), View, strict=False)
            return self._answering(lambda _: answer(self._store, self._catalogue, view))(request)

        return endpoint

    async def _decide(self, request: Request) -> Response:
        asked = msgspec.json.decode(await request.body(), type=deciding.Request)
        return await run_in_threadpool(
            self._answering(lambda _: deciding.decide(asked, self._store, self._catalogue)), request
        )

    def _completions(self, request: Request) -> list[answers.Json]:
        return answers.completions(self._catalogue, request.query_params.get("typed", "")[:LONGEST_TEXT])

    def _visit(self, request: Request) -> VisitTile:
        if (tile := self._catalogue.tiles.get(request.path_params["visit"])) is None:
            raise RefusedError("There is no such visit. It may have become a part of another.")
        return tile

    def _tile(self, request: Request) -> Response:
        angle = msgspec.convert(request.query_params.get("angle", 0), int, strict=False)
        try:
            return _picture(self._pictures.tile_webp(_place(request), angle), "webp", _KEPT)
        except NoPictureError:
            return _picture(self._pictures.grey_jpeg(), "jpeg", _FRESH)

    def _live_picture(self, request: Request) -> Response:
        with self._turn():
            return _picture(self._store.preview_jpeg(detail=request.path_params["part"] == "detail"), "jpeg", _FRESH)


def create_app(store: ReviewStore, token: str, person: str = "") -> ASGIApp:
    """Make the app, which answers under `/token/`. `person` is the reviewer's name that a browser starts with."""
    handlers = dict.fromkeys((PstnError, msgspec.DecodeError, OverflowError, RecursionError), _refusal)
    routes = [Mount(f"/{token}", routes=_Review(store, person).routes())]
    return Guard(Starlette(routes=routes, exception_handlers=handlers), token)


def _identity(store: ReviewStore) -> str:
    """Tell this database from any other and from its copies, so that a page sends no unsaved decision elsewhere."""
    first = store.frame(1)
    return hashlib.sha256(bytes(real_path(store.path)) + (first["key"] if first else b"")).hexdigest()


def _place(request: Request) -> Place:
    return request.path_params["frame"], request.path_params["number"]


def _refusal(_: Request, error: Exception) -> Response:
    said: answers.Json = {"error": str(error)}
    if isinstance(error, UnknownNameError):
        said["question"] = answers.question(error)
    if isinstance(error, UnconfirmedError):
        said["confirmation"] = error.confirmation
    statuses = {NoPictureError: 404, RefusedError: 409, PstnError: 503}
    return _json(said, next((status for kind, status in statuses.items() if isinstance(error, kind)), 400))


def _showing(make: Callable[[Request], bytes]) -> Callable[[Request], Response]:
    return lambda request: _picture(make(request), "jpeg", _KEPT)


def _serving(path: Path) -> Callable[[Request], Response]:
    return lambda _: FileResponse(path, headers={"Cache-Control": "no-cache"})


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, _FRESH, "application/json")


def _picture(content: bytes, kind: str, headers: dict[str, str]) -> Response:
    return Response(content, 200, headers, f"image/{kind}") if content else Response(status_code=204)
