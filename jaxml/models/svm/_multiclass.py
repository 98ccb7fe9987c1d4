"""Several classes as two-sided problems, and from those problems' scores back to the classes."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.linalg import matmul
from jaxml.models._likelihood import one_hot

MULTICLASS = ("one-vs-all", "one-vs-one")


class Problems(NamedTuple):
    """Class 1 against class 0; or, of more, each against the rest or against each later one."""

    n_classes: int
    multiclass: str

    @classmethod
    def of_count(cls, count: int, multiclass: str) -> "Problems":
        """From the number of problems."""
        if count == 1:
            return cls(2, multiclass)
        if multiclass == "one-vs-one":
            return cls((1 + math.isqrt(1 + 8 * count)) // 2, multiclass)
        return cls(count, multiclass)

    @property
    def in_pairs(self) -> bool:
        return self.multiclass == "one-vs-one" and self.n_classes > 2

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The two classes of each pair, in libsvm's order: 0 and 1, 0 and 2, ..., 1 and 2, ..."""
        first, second = np.triu_indices(self.n_classes, 1)
        return first, second

    def sides(self, y: Array) -> Array:
        """1 or -1, or 0 for a row that takes no part; shape ``(problems, n)``."""
        if self.in_pairs:
            first, second = (y == classes[:, None].astype(y.dtype) for classes in self.pairs)
            return jnp.select([first, second], [1, -1], 0).astype(y.dtype)
        is_member = one_hot(y, self.n_classes)
        if self.n_classes == 2:
            is_member = is_member[1:]
        return jnp.where(is_member, 1, -1).astype(y.dtype)

    def votes(self, scores: Array) -> Array:
        """The pairs that each class wins, shape ``(classes, n)``."""
        first_wins = (scores > 0).astype(scores.dtype)
        return self._by_class(first_wins, 1 - first_wins)

    def class_scores(self, scores: Array) -> Array:
        """The votes, and within a third of a vote the sum of the class's scores, to break ties."""
        sums = self._by_class(scores, -scores)
        return self.votes(scores) + sums / (3 * (jnp.abs(sums) + 1))

    def _by_class(self, for_first: Array, for_second: Array) -> Array:
        identity = np.eye(self.n_classes, dtype=for_first.dtype)
        first, second = self.pairs
        return matmul(identity[:, first], for_first) + matmul(identity[:, second], for_second)
