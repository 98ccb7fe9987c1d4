"""Bayes' theorem over a finite set of hypotheses.

>>> import numpy as np
>>> from jaxml import bayes
>>> found = bayes.posterior(np.log([0.98, 0.03]), prior=[0.008, 0.992])
>>> print(f"{found.probabilities[0]:.2f}", found.map, found.ml)
0.21 1 0
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, padding, programs
from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.containers import container
from jaxml.core.fit import nan_where
from jaxml.core.inputs import Data, as_matrix, as_numbers, cast, with_targets
from jaxml.core.linalg import or_one
from jaxml.core.types import TableLike, VectorLike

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
        return programs.run(_exp, self.log_probabilities)


def posterior(
    log_likelihoods: TableLike,
    *,
    prior: VectorLike | None = None,
    weights: VectorLike | None = None,
) -> Posterior:
    """``P(h | D) = P(D | h) P(h) / P(D)``.

    Args:
        log_likelihoods: ``log P(D | h)``, of shape ``(hypotheses,)``; or ``(n, hypotheses)``, for
            independent observations. ``-inf`` rules a hypothesis out.
        prior: In proportion to ``P(h)``. By default all are alike.
        weights: How many times each observation was made.
    """
    table = _as_observations(log_likelihoods)
    data = with_targets(table, None, weights, table.dtype)
    n_hypotheses = table.shape[1]
    shares = as_numbers("prior", np.ones(n_hypotheses) if prior is None else prior)
    if shares.shape != (n_hypotheses,):
        raise ValueError(f"prior has shape {shares.shape}, for {n_hypotheses} hypotheses.")
    shares = cast(shares, table.dtype)

    size = padding.padded_size(table, data, shares)
    found, n_possible, valid = programs.run(_posterior, padding.pad_data(data, size), shares)
    checks.explain_unless(valid, lambda: _checks(data, shares, n_possible))
    return found


def _exp(logs: Array) -> Array:
    return jnp.exp(logs)


def _as_observations(log_likelihoods: TableLike) -> Array:
    """Shape ``(n, hypotheses)``."""
    given = as_numbers("log_likelihoods", log_likelihoods)
    if given.ndim not in (1, 2) or not given.size:
        raise ValueError(f"log_likelihoods has shape {given.shape}, not ([n,] hypotheses).")
    if given.ndim == 2:
        return as_matrix(given)
    # Adding the axis on the host compiles nothing.
    one_row = np.asarray(given) if padding.can_pad(given) else given
    return as_matrix(one_row[None])


def _posterior(data: Data, prior: Array) -> tuple[Posterior, Array, Array]:
    """The answer, the number of possible hypotheses, and whether the input was good."""
    data, prior = checks.opaque((data, prior))
    # Long sums would round away the differences between hypotheses, so those are summed instead.
    likeliest = _log_likelihoods(data.X, data.weights).argmax()
    baseline = lax.stop_gradient(data.X[:, likeliest, None])
    log_ratios = _log_likelihoods(data.X - baseline, data.weights)
    log_prior = jnp.log(or_one(prior) / prior.sum())
    logits = jnp.where(prior > 0, log_ratios + log_prior, -jnp.inf)
    log_evidence = _log_likelihoods(baseline, data.weights)[0] + jax.nn.logsumexp(logits)

    n_possible = jnp.count_nonzero(logits > -jnp.inf)
    valid = checks.passes(_checks(data, prior, n_possible))
    found = Posterior(
        log_probabilities=nan_where(~valid, jax.nn.log_softmax(logits)),
        log_evidence=nan_where(~valid, log_evidence),
        map=jnp.where(valid, logits.argmax(), -1),
        ml=jnp.where(valid, log_ratios.argmax(), -1),
    )
    return found, n_possible, valid


def _log_likelihoods(table: Array, weights: Array) -> Array:
    """Those of all the observations together: the weighted sum of each column."""

    def of_block(weights: Array, rows: Array) -> Array:
        # A row of weight 0 rules nothing out, but 0 * -inf is NaN.
        silenced = (weights == 0) & ~jnp.isfinite(rows.T)
        return jnp.sum(weights * jnp.where(silenced, 0, rows.T), axis=1)

    return row_sum(of_block, weights, table, block=block_rows(table.shape[1]))


def _checks(data: Data, prior: Array, n_possible: Array) -> list[checks.Check]:
    is_log = jnp.less(data.X, jnp.inf)
    return [
        checks.non_negative("weights", data.weights, "row"),
        checks.non_negative("prior", prior, "entry"),
        checks.each_cell(
            "log_likelihoods", data.X, is_log, data.weights, "it must be a number or -inf"
        ),
        checks.Check(
            "the number of possible hypotheses",
            n_possible,
            n_possible > 0,
            "each has a prior of 0 or contradicts the data",
        ),
    ]
