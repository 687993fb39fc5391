"""How a check says that it did not pass."""


class NotRunError(Exception):
    """This machine lacks the hardware, the software or the model that a check needs."""


class CheckFailedError(Exception):
    """A check ran, and found a fault."""
