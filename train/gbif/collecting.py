"""Fills each species' folder from its candidates, several species at a time."""

from __future__ import annotations

import asyncio
import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import NoReturn

from tqdm import tqdm

from pstn.runtime.errors import UnreadableInputError
from pstn.train.gbif.addresses import AllowedAddress
from pstn.train.gbif.candidates import Candidate
from pstn.train.gbif.fetching import DeadLinkError, Fetcher, UnavailableError, open_fetcher
from pstn.train.gbif.folder import PhotoFolder
from pstn.train.gbif.pacing import RateLimiter
from pstn.train.gbif.reducing import reduce_photo

logger = logging.getLogger(__name__)

_SPECIES_AT_ONCE = 16
_DECODING_THREADS = 2
_PHOTOS_PER_LOG_LINE = 500


@dataclass(frozen=True)
class FetchSettings:
    """The flags of pstn-photos that say how much to fetch, and from where."""

    per_species: int
    longest_side: int
    pause: float
    """Seconds from one request to a server to the next."""
    allowed: tuple[AllowedAddress, ...]


class Collector:
    """Tries each species' candidates in order, until it has enough photos."""

    def __init__(self, folder: PhotoFolder, settings: FetchSettings) -> None:
        self._folder = folder
        self._settings = settings
        self._limiters: dict[str, RateLimiter] = defaultdict(lambda: RateLimiter(settings.pause))
        self.fetched = 0
        """How many photos this run has added."""
        self.passed_over: Counter[str] = Counter()
        """How many links gave no photo, by cause."""
        self.unavailable: dict[str, set[str]] = defaultdict(set)
        """Each species' links that a later run may try again."""

    def lacking(self, species: str) -> int:
        """Return how many more photos a species should have."""
        return max(0, self._settings.per_species - self._folder.counts[species])

    def given_up(self) -> dict[str, str]:
        """Return the servers that are asked no more, with the cause."""
        return {host: pace.given_up for host, pace in self._limiters.items() if pace.given_up}

    def collect(self, candidates: Mapping[str, list[Candidate]]) -> None:
        """Fetch the photos that each species lacks, from its candidates."""
        # The event loop has a thread of its own, since it would swallow the exception that Ctrl-C raises.
        with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
            task = loop.create_task(self._collect(candidates))
            try:
                thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)

    async def _collect(self, candidates: Mapping[str, list[Candidate]]) -> None:
        expected = sum(min(self.lacking(name), len(self._untried(own))) for name, own in candidates.items())
        if not expected:
            return
        logger.info("Fetching up to %d photos. If this is stopped, the same command goes on from there.", expected)
        waiting = iter(candidates.values())
        progress = tqdm(desc="Fetching", total=expected, unit="photo", leave=False, disable=None)
        with ThreadPoolExecutor(_DECODING_THREADS) as decoder, progress:
            async with open_fetcher(self._settings.allowed, self._limiters) as fetcher:
                workers = [
                    asyncio.create_task(self._work(waiting, fetcher, decoder, progress))
                    for _ in range(_SPECIES_AT_ONCE)
                ]
                try:
                    await asyncio.gather(*workers)
                finally:
                    for worker in workers:
                        worker.cancel()
                    await asyncio.gather(*workers, return_exceptions=True)

    async def _work(
        self, waiting: Iterator[list[Candidate]], fetcher: Fetcher, decoder: Executor, progress: tqdm[NoReturn]
    ) -> None:
        """Take one species after another from an iterator that all workers share."""
        for candidates in waiting:
            for candidate in self._untried(candidates):
                if not self.lacking(candidate.occurrence.species):
                    break
                if self._folder.is_settled(candidate):  # Two occurrences may share a link.
                    continue
                if self._folder.recover(candidate) or await self._fetch(candidate, fetcher, decoder):
                    progress.update()

    def _untried(self, candidates: list[Candidate]) -> list[Candidate]:
        unsettled = [candidate for candidate in candidates if not self._folder.is_settled(candidate)]
        return [one for one in unsettled if one.url not in self.unavailable[one.occurrence.species]]

    async def _fetch(self, candidate: Candidate, fetcher: Fetcher, decoder: Executor) -> bool:
        """Add a candidate's photo to the folder, or note why there is none. Return whether it was added."""
        try:
            content = await fetcher.fetch(candidate.url)
            reducing = decoder.submit(reduce_photo, content, self._settings.longest_side)
            jpeg = await asyncio.wrap_future(reducing)
            if self._folder.has_copy(jpeg):
                raise DeadLinkError("a copy of another photo")
        except UnavailableError as error:
            self.passed_over[str(error)] += 1
            self.unavailable[candidate.occurrence.species].add(candidate.url)
            return False
        except (DeadLinkError, UnreadableInputError) as error:
            cause = str(error) if isinstance(error, DeadLinkError) else "not a usable image"
            self.passed_over[cause] += 1
            self._folder.skip(candidate, cause)
            return False
        self._folder.add(candidate, jpeg)
        self.fetched += 1
        if self.fetched % _PHOTOS_PER_LOG_LINE == 0 and not sys.stderr.isatty():
            logger.info("%d photos fetched, and %d links passed over.", self.fetched, self.passed_over.total())
        return True
