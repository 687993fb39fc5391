"""Dates live frames by the node's clock."""

from __future__ import annotations

import logging
from dataclasses import replace
from datetime import datetime, tzinfo

from pstn.runtime.sources import health
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.node_clock import REMEDY, NodeClock

logger = logging.getLogger(__name__)


class FrameDater:
    """Gives each frame its time, and the flag `clock` until the clock is known to be set."""

    def __init__(self) -> None:
        self._clock = NodeClock()
        self._was_set = True

    def dated(self, frame: Frame, zone: tzinfo, age: float = 0.0) -> Frame:
        """Date a frame that arrived `age` seconds ago. Its time then agrees with the clock reading that it carries."""
        clock = self._clock.read()
        is_set = clock.evidence is not None
        if self._was_set and not is_set:
            logger.warning("This node's clock is not known to be set, so frames are flagged until it is. %s", REMEDY)
        self._was_set = is_set
        faults = frame.faults
        if not is_set:
            faults += (health.CLOCK,)
        time = datetime.fromtimestamp(clock.seconds - age, zone)
        return replace(frame, time=time, time_source="clock", faults=faults, clock=clock)
