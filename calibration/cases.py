"""Makes a trap's mixture out of held-out views.

A trap draws moths that the model lacks, and held-out photos have none. So each view counts four times: as it is, and
with its species, its genus or its family taken out of the model.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pstn.calibration.scores import Scores
from pstn.runtime.arrays import Floats
from pstn.runtime.bundle.calibration import NOT_MOTHS_SHARE, UNLISTED_SHARE
from pstn.runtime.bundle.novelty import distance_scores
from pstn.runtime.classification.clues import Doubles, Likeliest, Tree
from pstn.runtime.names.lineage import Lineage
from pstn.runtime.names.ranks import RANKS, Rank

# The kinds of case.
LISTED = 0
UNLISTED = 1
NOT_MOTH = 2

_AT_DANISH_TRAPS = {
    "Erebidae": 0.29,
    "Geometridae": 0.29,
    "Noctuidae": 0.17,
    "Crambidae": 0.09,
    "Notodontidae": 0.06,
    "Drepanidae": 0.03,
    "Sphingidae": 0.02,
    "Lasiocampidae": 0.01,
    "Tortricidae": 0.01,
    "Limacodidae": 0.01,
}
"""The commonest families' shares of 58,640 labelled crops (github.com/GuillaumeMougeot/mini_metrics)."""
_WITHOUT_FAMILY = 0.25
"""The share of unlisted moths whose family a model lacks too, for one of other families or without a taxonomy."""
_FEWEST_WITHOUT_FAMILY = 0.1
_MOST_WITHOUT_FAMILY = 0.8
_WITH_GENUS = 0.47
"""The share whose genus a model has, of the unlisted moths of listed families at those traps."""
_AT_ONCE = 512


@dataclass(frozen=True)
class Cases:
    """N crops, as a model that has or lacks their species would meet them."""

    likeliest: Likeliest
    is_right: NDArray[np.bool_]
    """N×R"""
    kinds: NDArray[np.int64]
    """`LISTED`, `UNLISTED` or `NOT_MOTH`."""
    shares: Doubles
    """Each case's weight among those of its kind."""
    insects: NDArray[np.int64]
    """The same number for the cases of one insect."""

    @property
    def is_as_seen(self) -> NDArray[np.bool_]:
        """True for a moth whose classes were left in the model."""
        return np.asarray(self.kinds == LISTED)

    @classmethod
    def join(cls, parts: Sequence[Cases]) -> Cases:
        columns = {}
        for name in Likeliest._fields:
            columns[name] = np.concatenate([getattr(part.likeliest, name) for part in parts])
        return cls(
            likeliest=Likeliest(**columns),
            is_right=np.concatenate([part.is_right for part in parts]),
            kinds=np.concatenate([part.kinds for part in parts]),
            shares=np.concatenate([part.shares for part in parts]),
            insects=np.concatenate([part.insects for part in parts]),
        )

    def weights(self, unlisted: float = UNLISTED_SHARE) -> Doubles:
        """Weigh the cases to a mixture in which that share of the moths is unlisted."""
        moths = 1 - NOT_MOTHS_SHARE
        wanted = np.zeros(3)
        wanted[LISTED] = moths * (1 - unlisted)
        wanted[UNLISTED] = moths * unlisted
        wanted[NOT_MOTH] = NOT_MOTHS_SHARE
        totals = np.bincount(self.kinds, self.shares, len(wanted))
        factors = wanted / np.maximum(totals, 1e-12)
        return np.asarray(self.shares * factors[self.kinds])


def trap_cases(
    scores: Scores,
    otherness: Floats,
    taxonomy: Sequence[Lineage],
    probabilities_of: Callable[[Scores], Floats],
    early_stop_lead: float | None,
) -> Cases:
    """Make the cases of N views. `probabilities_of` gives the N×classes that a node would have of some."""
    tree = Tree(taxonomy)
    insects = np.unique(scores.views.insects, return_inverse=True)[1]
    is_other = scores.views.is_not_moth()
    shares_by_rank = left_out_shares(taxonomy)

    def cases_of(rows: NDArray[np.bool_], kind: int, left_out: Rank | None = None, share: float = 1.0) -> Cases:
        some = scores.select(rows)
        labels = some.views.labels.numpy()
        may_be_right = np.full((len(labels), len(RANKS)), kind != NOT_MOTH)
        if left_out:
            some = some.without(_relatives(tree, labels, left_out, some.has_class()))
            # Where the model has no other family, a relative stands in for a moth of one. Its family is still false.
            may_be_right[:, : RANKS.index(left_out) + 1] = False
        # Only now, since a moth whose class is left out stops early far less often.
        some = some.stopping_at(early_stop_lead)
        clues = distance_scores(some.distances) | {
            "otherness": otherness[rows],
            "resolution": some.views.resolution.numpy(),
        }
        likeliest = tree.likeliest(probabilities_of(some), clues)
        is_right = likeliest.is_named & (likeliest.classes == tree.groups[:, labels].T)
        shares = np.full(len(labels), share)
        if kind == LISTED:  # A class whose only photo is held out is unlisted.
            shares[~some.has_own_class()] = 0
        if kind == UNLISTED:  # A head's only class cannot be left out.
            shares[some.has_own_class()] = 0
        if kind == NOT_MOTH:  # A drawn fly may rightly be named as one.
            shares[some.views.is_kind("drawn") & likeliest.is_other_order[:, 0]] = 0
        return Cases(
            likeliest=likeliest,
            is_right=is_right & may_be_right,
            kinds=np.full(len(labels), kind),
            shares=shares,
            insects=insects[rows],
        )

    parts = []
    for start in range(0, len(insects), _AT_ONCE):
        is_in_chunk = np.zeros(len(insects), bool)
        is_in_chunk[start : start + _AT_ONCE] = True
        others = is_in_chunk & is_other
        moths = is_in_chunk & ~is_other
        if others.any():
            parts.append(cases_of(others, NOT_MOTH))
        if moths.any():
            parts.append(cases_of(moths, LISTED))
            for rank, share in shares_by_rank.items():
                parts.append(cases_of(moths, UNLISTED, left_out=rank, share=share))
    return Cases.join(parts)


def left_out_shares(taxonomy: Sequence[Lineage]) -> dict[Rank, float]:
    """Share the unlisted moths out by the coarsest taxon of theirs that the model lacks."""
    families = {lineage.family for lineage in taxonomy if lineage.family}
    covered = sum(share for family, share in _AT_DANISH_TRAPS.items() if family in families)
    if covered:
        without_family = (1 - covered) / UNLISTED_SHARE
    elif len(families) == 1:
        without_family = _MOST_WITHOUT_FAMILY
    else:
        without_family = _WITHOUT_FAMILY
    without_family = min(_MOST_WITHOUT_FAMILY, max(_FEWEST_WITHOUT_FAMILY, without_family))
    others = 1 - without_family
    return {"species": _WITH_GENUS * others, "genus": (1 - _WITH_GENUS) * others, "family": without_family}


def _relatives(tree: Tree, labels: NDArray[np.int64], rank: Rank, has_class: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark in N×classes those that share a view's taxon at a rank, or at a finer one if no class would be left."""
    marked = np.zeros(has_class.shape, bool)
    for groups in tree.groups[: RANKS.index(rank) + 1]:
        wider = marked | (groups == groups[labels, None])
        leaves_a_class = (has_class & ~wider).any(1, keepdims=True)
        marked = np.where(leaves_a_class, wider, marked)
    return np.asarray(marked)
