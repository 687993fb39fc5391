"""Plans a card without searching its frames, for tests of times, traps and left-out files."""

from collections import Counter
from zoneinfo import ZoneInfo

from pstn.runtime.sources.clocks import TimeResolver
from pstn.runtime.sources.history import History
from pstn.runtime.sources.plan import ImportPlan
from tests.runtime.cards import ZONE


def plan_of(path, zone=ZONE, **options):
    return ImportPlan.plan([path], TimeResolver(ZoneInfo(zone)), History(), **options)


def files_by_trap(plan):
    return Counter(file.trap for file in plan.files)
