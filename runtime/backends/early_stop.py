"""A backend that runs a model's first sample, and all S samples only for the images that leave it in doubt."""

from __future__ import annotations

from collections.abc import Callable

from pstn.runtime.arrays import Outputs, Pixels
from pstn.runtime.backends.base import Backend
from pstn.runtime.bundle.early_stop import answer_with_early_stop
from pstn.runtime.bundle.graph import EarlyStop, GraphSource


class EarlyStopBackend:
    """Two backends of one kind and precision, as one."""

    def __init__(self, first_sample: Backend, all_samples: Backend, rule: EarlyStop) -> None:
        self.name = all_samples.name
        self.precision = all_samples.precision
        self.device = all_samples.device
        self._first_sample = first_sample
        self._all_samples = all_samples
        self._rule = rule

    def run(self, images: Pixels) -> Outputs:
        return answer_with_early_stop(
            images,
            first_sample=self._first_sample.run,
            all_samples=self._all_samples.run,
            least_lead=self._rule.least_lead,
            temperature=self._rule.temperature,
        )

    def close(self) -> None:
        try:
            self._first_sample.close()
        finally:
            self._all_samples.close()


def open_with_early_stop(source: GraphSource, open_one: Callable[[GraphSource], Backend]) -> Backend:
    """Open a model with `open_one`, and also its first sample if it stops early. If either fails, none stays open."""
    rule = source.early_stop
    if rule is None:
        return open_one(source)
    # This one is the quicker to build and to check, so a precision that does not work is found out sooner.
    first_sample = open_one(rule.first_sample)
    try:
        return EarlyStopBackend(first_sample, open_one(source), rule)
    except BaseException:
        first_sample.close()
        raise
