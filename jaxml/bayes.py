"""Bayes' theorem over a finite set of hypotheses.

>>> import numpy as np
>>> from jaxml import bayes
>>> found = bayes.posterior(np.log([0.98, 0.03]), prior=[0.008, 0.992])
>>> print(f"{found.probabilities[0]:.2f}", found.map, found.ml)
0.21 1 0
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.containers import container
from jaxml.core.fit import nan_where
from jaxml.core.inputs import Data, as_data, as_numbers, cast
from jaxml.core.linalg import or_one

__all__ = ["Posterior", "posterior"]


@container("Posterior")
@dataclasses.dataclass(frozen=True)
class Posterior:
    """What the data say of each hypothesis. Under a trace, bad input gives NaN and -1.

    Attributes:
        log_probabilities: ``log P(h | D)``.
        log_evidence: ``log P(D)``.
        map, ml: The maximum a posteriori and maximum-likelihood hypotheses; the first in a tie.
    """

    log_probabilities: Array
    log_evidence: Array
    map: Array
    ml: Array

    @property
    def probabilities(self) -> Array:
        """``P(h | D)``. Times each hypothesis's predictions, it is the Bayes optimal classifier."""
        return jnp.exp(self.log_probabilities)


def posterior(log_likelihoods: Any, *, prior: Any = None, weights: Any = None) -> Posterior:
    """``P(h | D) = P(D | h) P(h) / P(D)``.

    Args:
        log_likelihoods: ``log P(D | h)``, of shape ``(hypotheses,)``; or ``(n, hypotheses)``, for
            independent observations. ``-inf`` rules a hypothesis out.
        prior: In proportion to ``P(h)``. By default all are alike.
        weights: How many times each observation was made.
    """
    table = as_numbers("log_likelihoods", log_likelihoods)
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(f"log_likelihoods has shape {table.shape}, not ([n,] hypotheses).")
    data = as_data(table.reshape(-1, table.shape[-1]), None, weights)
    prior = np.ones(table.shape[-1]) if prior is None else as_numbers("prior", prior)
    if prior.shape != table.shape[-1:]:
        raise ValueError(f"prior has shape {prior.shape}, for {table.shape[-1]} hypotheses.")
    return checks.run_checked(_posterior, _checks, data, cast(prior, data.X.dtype), table=None)


def _evidence(data: Data, prior: Array) -> tuple[Array, Array, Array]:
    """The log likelihoods and the log joint, both less an offset, and that offset."""

    def total(table: Array) -> Array:
        def of_block(w: Array, x: Array) -> Array:
            return jnp.sum(w * jnp.where((w == 0) & ~jnp.isfinite(x.T), 0, x.T), axis=1)

        return row_sum(of_block, data.weights, table, block=block_rows(table.shape[1]))

    # Long sums would round away the differences between hypotheses, so those are summed instead.
    best = jax.lax.stop_gradient(data.X[:, total(data.X).argmax(), None])
    likelihoods = total(data.X - best)
    joint = jnp.where(prior > 0, likelihoods + jnp.log(or_one(prior) / prior.sum()), -jnp.inf)
    return likelihoods, joint, total(best)[0]


def _posterior(data: Data, prior: Array) -> Posterior:
    likelihoods, joint, offset = _evidence(data, prior)
    valid = checks.passes(_checks(data, prior))
    logs = nan_where(~valid, (jax.nn.log_softmax(joint), offset + jax.nn.logsumexp(joint)))
    return Posterior(*logs, *(jnp.where(valid, x.argmax(), -1) for x in (joint, likelihoods)))


def _checks(data: Data, prior: Array) -> list[checks.Check]:
    remedy = "it must be a number or -inf"
    possible = jnp.sum(_evidence(data, prior)[1] > -jnp.inf)
    return [
        checks.non_negative("weights", data.weights, "row"),
        checks.non_negative("prior", prior, "entry"),
        checks.each_cell("log_likelihoods", data.X, jnp.inf > data.X, data.weights, remedy),
        checks.Check(
            "the number of possible hypotheses",
            possible,
            possible > 0,
            "each has a prior of 0 or contradicts the data",
        ),
    ]
