"""Everything that runs on a node. It needs no torch."""

from typing import TYPE_CHECKING

from pstn.runtime.errors import PstnError

if TYPE_CHECKING:
    from pstn.runtime.classification.classifier import Classifier
    from pstn.runtime.classification.naming import Candidate, Prediction

__all__ = ["Candidate", "Classifier", "Prediction", "PstnError"]


def __getattr__(name: str) -> object:
    # Loaded on demand, so that --help and pstn-doctor still work where OpenCV does not.
    if name in __all__:
        from pstn.runtime.classification import classifier, naming

        return getattr(classifier if name == "Classifier" else naming, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
