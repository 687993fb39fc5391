"""The stand-in GPU's state, which tests read and set."""

import threading
from dataclasses import dataclass, field


class MisuseError(BaseException):
    """What would corrupt memory or crash on a real GPU. No handler of ours may swallow it."""


@dataclass
class State:
    name: str = "Stand-in GPU"
    capability: tuple = (8, 7)
    multiprocessors: int = 8
    memory_bytes: int = 8 << 30
    chip: str = "first"
    """What engines are bound to. Unlike the name, no call reveals it."""
    faults: set = field(default_factory=set)
    build_fits: object = None
    """Says from a build's batch and workspace whether there is memory for it."""
    during_build: object = None
    builds: list = field(default_factory=list)
    timings_given: list = field(default_factory=list)
    allocations: int = 0
    memory: dict = field(default_factory=dict)
    """Live device allocations, by address."""
    pinned: int = 0
    retained: int = 0
    depths: dict = field(default_factory=dict)
    """The height of each thread's context stack."""
    streams: dict = field(default_factory=dict)
    overlaps: int = 0
    """How often a stream was waited for while another had work too."""
    batches: list = field(default_factory=list)

    def require(self, condition, message):
        if not condition:
            raise MisuseError(message)

    def require_context(self):
        self.require(self.retained and self.depths.get(threading.get_ident()), "no context is current")

    def bytes_at(self, address, size):
        self.require(address in self.memory, "the address is unset or freed")
        self.require(size <= len(self.memory[address]), "the size is beyond the allocation")
        return self.memory[address][:size]

    def is_clean(self):
        return not (self.memory or self.pinned or self.retained > 1 or any(self.depths.values()))


gpu = State()
