"""Chooses the visits of a view, and divides them into pages."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Literal, NamedTuple

import msgspec

from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.lookalikes import LARGEST_GROUP
from pstn.runtime.store.review_store import ReviewStore, VisitTile

PAGE = LARGEST_GROUP


class View(msgspec.Struct, frozen=True):
    """Which visits a page shows. These are the keys of its URL."""

    name: str = ""
    """A heading. Empty for all."""
    show: Literal["todo", "done", "all", "audit", "disputed", "species", "out-of-season", "decision"] = "todo"
    decision: str = ""
    """The uid of the one whose visits `show=decision` has."""
    order: Literal["alike", "doubtful", "time"] = "alike"
    trap: str = ""
    night: str = ""
    page: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 0


class Page(NamedTuple):
    groups: list[list[VisitTile]]
    total: int
    """Of the view's visits, on all pages."""
    has_next: bool


def visits_in_place(catalogue: Catalogue, view: View) -> set[int] | None:
    """Return those of the view's trap and night, or None if it has neither filter."""
    if not (view.trap or view.night):
        return None
    found: set[int] = set()
    for (trap, night), visits in catalogue.places.items():
        if view.trap in ("", trap) and view.night in ("", night):
            found |= visits
    return found


def visits_by_heading(store: ReviewStore, catalogue: Catalogue, view: View) -> dict[str, set[int]]:
    """Apply every filter but the name. The grid and the sidebar both come from this, so they cannot disagree."""
    shelves = {
        "done": [catalogue.done],
        "disputed": [catalogue.done],
        "all": [catalogue.todo, catalogue.done],
        "decision": [catalogue.todo, catalogue.done],
    }.get(view.show, [catalogue.todo])
    filters = [
        one for one in (_shown_only(store, catalogue, view), visits_in_place(catalogue, view)) if one is not None
    ]
    return {
        heading: set[int]().union(*(shelf[heading] for shelf in shelves)).intersection(*filters)
        for heading in catalogue.headings()
    }


def page_of(store: ReviewStore, catalogue: Catalogue, view: View) -> Page:
    by_heading = visits_by_heading(store, catalogue, view)
    if view.name:
        by_heading = {view.name: by_heading[view.name]} if view.name in by_heading else {}
    total = sum(map(len, by_heading.values()))
    if view.order == "alike" and view.show != "species":
        return _page_of_groups(catalogue, _alike(catalogue, by_heading), view.page, total)
    tiles = list(map(catalogue.tiles.__getitem__, set[int]().union(*by_heading.values())))
    start, end = view.page * PAGE, (view.page + 1) * PAGE
    if view.show == "species":
        # In this order, a renamed visit's place is taken by the next best.
        shown = sorted(tiles, key=lambda tile: (tile.trap, tile.name.heading))[start:end]
        return Page([list(own) for _, own in groupby(shown, lambda tile: tile.trap)], total, has_next=total > end)
    if view.order == "doubtful":
        shown = heapq.nsmallest(end, tiles, lambda tile: (tile.name.taxon is None, tile.confidence, tile.id))[start:]
    else:
        shown = _by_arrival(catalogue, tiles, start, end)
    return Page([shown] if shown else [], total, has_next=total > end)


def _shown_only(store: ReviewStore, catalogue: Catalogue, view: View) -> set[int] | None:
    """Return the visits to which `show` narrows a view, if it does."""
    if view.show == "out-of-season":
        return catalogue.out_of_season
    if view.show == "audit":
        return {audited.visit for audited in store.audited_visits()}
    if view.show == "decision":
        return set(store.decided_visits(view.decision))
    if view.show == "disputed":
        return {tile.id for tile in catalogue.tiles.values() if tile.is_disputed}
    if view.show == "species":
        queue = catalogue.species_queue
        best = (queue.best_visit(trap, heading, view.night) for trap, heading in queue.unverified())
        return {tile.id for tile in best if tile}
    return None


def _by_arrival(catalogue: Catalogue, tiles: list[VisitTile], start: int, end: int) -> list[VisitTile]:
    """Sort only the nights that the page touches, since each arrival has to be read."""
    nights = sorted(tile.night or "" for tile in tiles)
    if not (on_page := nights[start:end]):
        return []
    near = [tile for tile in tiles if on_page[0] <= (tile.night or "") <= on_page[-1]]
    near.sort(key=lambda tile: (tile.night or "", catalogue.arrival(tile.id).turn, tile.id))
    earlier = nights.index(on_page[0])
    return near[start - earlier : end - earlier]


def _alike(catalogue: Catalogue, by_heading: dict[str, set[int]]) -> Iterator[list[int]]:
    for heading, visits in by_heading.items():
        todo = visits & catalogue.todo[heading]
        done = sorted(visits - todo)
        for group in catalogue.lookalikes(heading):
            if left := [visit for visit in group if visit in todo]:
                yield left
        yield from (done[start : start + PAGE] for start in range(0, len(done), PAGE))


def _page_of_groups(catalogue: Catalogue, every: Iterator[list[int]], wanted: int, total: int) -> Page:
    """Fill pages with whole groups."""
    page = filled = 0
    groups: list[list[VisitTile]] = []
    for group in every:
        if filled + len(group) > PAGE:
            page += 1
            filled = 0
        if page > wanted:
            return Page(groups, total, has_next=True)
        filled += len(group)
        if page == wanted:
            groups.append([catalogue.tiles[visit] for visit in group])
    return Page(groups, total, has_next=False)
