"""Weights by class, which bear on training and never on a score."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

import numpy as np

from jaxml.core import checks
from jaxml.core.inputs import as_numbers
from jaxml.core.types import VectorLike

ClassWeightLike: TypeAlias = str | Mapping[Hashable, float] | None


@dataclasses.dataclass(frozen=True)
class ClassWeights:
    """``classes`` has each row's place in ``factors``, which is None for balanced weights."""

    classes: np.ndarray
    factors: np.ndarray | None

    @classmethod
    def of(
        cls,
        given: ClassWeightLike,
        targets: np.ndarray | None,
        encode: Callable[[list[Hashable]], VectorLike],
    ) -> "ClassWeights | None":
        """``targets`` is None unless they are classes. ``encode`` turns labels into such codes."""
        if given is None:
            return None
        is_balanced = isinstance(given, str) and given == "balanced"
        if not is_balanced and not isinstance(given, Mapping):
            raise ValueError(
                f"class_weight must be 'balanced' or a dict of labels and weights, not {given!r}."
            )
        if targets is None:
            raise ValueError("class_weight needs a classifier. To weigh rows, pass weights.")
        present, classes = np.unique(targets, return_inverse=True)
        if isinstance(given, str):
            return cls(classes, None)

        values = as_numbers("class_weight", list(given.values()))
        checks.explain([checks.non_negative("class_weight", values, "entry")])
        factors = np.ones(len(present))
        for label, value in zip(given, values, strict=True):
            try:
                [place] = np.flatnonzero(present == np.asarray(encode([label])))
            except ValueError as error:
                raise ValueError(f"class_weight names {label!r}, which no row of y has.") from error
            factors[place] = value
        return cls(classes, factors)

    def applied(self, weights: np.ndarray) -> np.ndarray:
        """One fit's weights, times their classes'. Rows past the real ones are padding."""
        rows = len(self.classes)
        factors = self.factors
        if factors is None:
            totals = np.bincount(self.classes, weights[:rows])
            even_share = totals.sum() / np.count_nonzero(totals)
            factors = even_share / np.where(totals > 0, totals, 1)
        weighted = weights.copy()
        weighted[:rows] *= factors[self.classes]
        return weighted
