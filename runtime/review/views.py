"""Chooses the visits of a view, and divides them into pages."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Literal, NamedTuple

import msgspec

from pstn.runtime.io.batching import batched
from pstn.runtime.review.catalogue import Catalogue
from pstn.runtime.review.lookalikes import LARGEST_GROUP
from pstn.runtime.store.review_store import ReviewStore, VisitTile

_TILES_PER_PAGE = LARGEST_GROUP


class View(msgspec.Struct, frozen=True):
    """Which visits a page shows. These are the keys of its URL."""

    name: str = ""
    """A heading. Empty for all."""
    show: Literal["todo", "done", "all", "audit", "disputed", "species", "out-of-season", "decision"] = "todo"
    decision: str = ""
    """For `show=decision`: the uid of the decision whose visits are shown."""
    order: Literal["alike", "doubtful", "time"] = "alike"
    trap: str = ""
    night: str = ""
    page: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 0


class Page(NamedTuple):
    """One page of a view."""

    groups: list[list[VisitTile]]
    total: int
    """The number of the view's visits, on all pages."""
    has_next: bool


def visits_of_trap_and_night(catalogue: Catalogue, view: View) -> set[int] | None:
    """Return the visits of the view's trap and night, or None if it has neither filter."""
    if not (view.trap or view.night):
        return None
    matching: set[int] = set()
    for (trap, night), visits in catalogue.by_trap_and_night.items():
        if view.trap in ("", trap) and view.night in ("", night):
            matching |= visits
    return matching


def visits_by_heading(store: ReviewStore, catalogue: Catalogue, view: View) -> dict[str, set[int]]:
    """Apply every filter but the name. The grid and the sidebar both come from this, so they cannot disagree."""
    filters = [_visits_of_show(store, catalogue, view), visits_of_trap_and_night(catalogue, view)]
    by_heading = {}
    for heading in catalogue.headings():
        if view.show in ("all", "decision"):
            visits = catalogue.todo[heading] | catalogue.done[heading]
        elif view.show in ("done", "disputed"):
            visits = set(catalogue.done[heading])
        else:
            visits = set(catalogue.todo[heading])
        for allowed in filters:
            if allowed is not None:
                visits &= allowed
        by_heading[heading] = visits
    return by_heading


def page_of(store: ReviewStore, catalogue: Catalogue, view: View) -> Page:
    """Return the view's page of tiles, in its order."""
    by_heading = visits_by_heading(store, catalogue, view)
    if view.name:
        by_heading = {heading: visits for heading, visits in by_heading.items() if heading == view.name}
    total = sum(len(visits) for visits in by_heading.values())
    if view.order == "alike" and view.show != "species":
        return _page_of_groups(catalogue, _lookalike_groups(catalogue, by_heading), view.page, total)

    tiles = []
    for visits in by_heading.values():
        tiles += [catalogue.tiles[visit] for visit in visits]
    start = view.page * _TILES_PER_PAGE
    end = start + _TILES_PER_PAGE
    if view.show == "species":
        # In this order, a renamed visit's place is taken by the next best.
        shown = sorted(tiles, key=lambda tile: (tile.trap, tile.name.heading))[start:end]
        groups = [list(of_trap) for _, of_trap in groupby(shown, lambda tile: tile.trap)]
        return Page(groups, total=total, has_next=total > end)
    if view.order == "doubtful":
        shown = heapq.nsmallest(end, tiles, lambda tile: (tile.name.taxon is None, tile.confidence, tile.id))[start:]
    else:
        shown = _slice_by_arrival(catalogue, tiles, start, end)
    return Page([shown] if shown else [], total=total, has_next=total > end)


def _visits_of_show(store: ReviewStore, catalogue: Catalogue, view: View) -> set[int] | None:
    """Return the visits to which `show` narrows a view, or None if it only chooses between reviewed and not."""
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


def _slice_by_arrival(catalogue: Catalogue, tiles: list[VisitTile], start: int, end: int) -> list[VisitTile]:
    """Return the tiles from `start` to `end` in the order of arrival.

    Only the nights that this slice touches are sorted, since each arrival has to be read.
    """
    nights = sorted(tile.night or "" for tile in tiles)
    nights_in_slice = nights[start:end]
    if not nights_in_slice:
        return []
    first_night = nights_in_slice[0]
    last_night = nights_in_slice[-1]
    touched = [tile for tile in tiles if first_night <= (tile.night or "") <= last_night]
    touched.sort(key=lambda tile: (tile.night or "", catalogue.arrival(tile.id).turn, tile.id))
    earlier_tiles = nights.index(first_night)
    return touched[start - earlier_tiles : end - earlier_tiles]


def _lookalike_groups(catalogue: Catalogue, by_heading: dict[str, set[int]]) -> Iterator[list[int]]:
    """Yield each name's groups of visits to review, and then its reviewed visits."""
    for heading, visits in by_heading.items():
        todo = visits & catalogue.todo[heading]
        for group in catalogue.lookalikes(heading):
            if remaining := [visit for visit in group if visit in todo]:
                yield remaining
        yield from batched(sorted(visits - todo), _TILES_PER_PAGE)


def _page_of_groups(catalogue: Catalogue, all_groups: Iterator[list[int]], wanted_page: int, total: int) -> Page:
    """Fill pages with whole groups, and return the wanted one."""
    page = 0
    tiles_on_page = 0
    groups: list[list[VisitTile]] = []
    for group in all_groups:
        if tiles_on_page + len(group) > _TILES_PER_PAGE:
            page += 1
            tiles_on_page = 0
        if page > wanted_page:
            return Page(groups, total=total, has_next=True)
        tiles_on_page += len(group)
        if page == wanted_page:
            groups.append([catalogue.tiles[visit] for visit in group])
    return Page(groups, total=total, has_next=False)
