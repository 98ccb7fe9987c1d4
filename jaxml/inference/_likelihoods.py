"""What a summary needs of each kind of regression, beyond the loss that was fitted."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import padding, programs
from jaxml.models._likelihood import Likelihood, Softmax, SquaredError
from jaxml.models.glm._families import MeanLikelihood, Own, Tweedie


class RowTerms(NamedTuple):
    """Each row's loss and its derivatives in the scores, with the rows last."""

    loss: np.ndarray
    residual: np.ndarray
    curvature: np.ndarray


@dataclasses.dataclass(frozen=True)
class Response:
    """One problem's targets, with their likelihood.

    Attributes:
        offset: What is added to each score: the log of the exposure.
        fixes_dispersion: Whether the mean alone decides the variance, as for classes and counts.
    """

    likelihood: Likelihood
    y: np.ndarray
    offset: np.ndarray
    fixes_dispersion: bool = False

    @property
    def is_least_squares(self) -> bool:
        return isinstance(self.likelihood, SquaredError) and self.likelihood.huber is None

    @property
    def why_flat(self) -> str:
        """What makes this loss flat in some direction, and the remedy."""
        if isinstance(self.likelihood, Tweedie):
            return "The columns set apart some rows whose targets are all 0"
        if isinstance(self.likelihood, SquaredError | Own):
            return "The loss is flat in some direction"
        return "The classes are separable, wholly or in part"

    def terms(self, scores: np.ndarray, block: slice, size: int) -> RowTerms:
        """For scores of shape ``(rows, outputs)``. Every block is padded to ``size`` rows."""
        rows = padding.pad((scores, self.y[block], self.offset[block]), size)
        found = programs.run_brief(_row_terms, self.likelihood, *rows)
        return RowTerms(*(np.asarray(part)[..., : len(scores)] for part in found))

    def expected_curvature(self, scores: np.ndarray) -> np.ndarray | None:
        """Each row's, if it differs from the observed one."""
        if not isinstance(self.likelihood, Tweedie):
            return None
        return np.exp((2 - self.likelihood.power) * (scores[:, 0] + self.offset))

    def dispersion(
        self, scores: np.ndarray, terms: RowTerms, weights: np.ndarray, freedom: float
    ) -> float:
        """The factor in the variance that the mean leaves open, by Pearson's estimate."""
        if self.fixes_dispersion:
            return 1.0
        squares = terms.residual[0] ** 2
        expected = self.expected_curvature(scores)
        if expected is None:
            expected = np.average(terms.curvature[0, 0], weights=weights)
        return float(weights @ (squares / expected) / freedom)

    def log_likelihood(self, loss: float, weights: np.ndarray, dispersion: float) -> float:
        """From the total loss. NaN if there is no likelihood, or it has no closed form."""
        likelihood = self.likelihood
        if self.is_least_squares:
            rows = weights.sum()
            return -rows / 2 * (np.log(2 * np.pi * 2 * loss / rows) + 1)
        if isinstance(likelihood, SquaredError | Own):
            return np.nan
        if not isinstance(likelihood, Tweedie):
            return -loss
        return weights @ _saturated(self.y, likelihood.power, dispersion) - loss / dispersion


def _saturated(y: np.ndarray, power: float, dispersion: float) -> np.ndarray:
    """The log density of each target, where the mean equals it."""
    from scipy.special import gammaln, log_wright_bessel, xlogy

    if power == 1:
        counts = y / dispersion
        return xlogy(counts, counts) - counts - gammaln(counts + 1) - np.log(dispersion)
    if power == 2:
        shape = 1 / dispersion
        return shape * np.log(shape) - shape - gammaln(shape) - np.log(y)
    if power > 2:
        return np.full(len(y), np.nan)
    # Dunn and Smyth (2005) give the density as a series, which is Wright's function.
    u = np.where(y > 0, y, 1)
    shape = (2 - power) / (power - 1)
    argument = (u / ((power - 1) * dispersion)) ** shape / ((2 - power) * dispersion)
    exponent = u ** (2 - power) / ((1 - power) * (2 - power) * dispersion)
    return np.where(y > 0, exponent + log_wright_bessel(shape, 0, argument) - np.log(u), 0)


def _row_terms(
    likelihood: Likelihood, scores: Array, y: Array, offset: Array
) -> tuple[Array, Array, Array]:
    targets = likelihood.prepared(y, offset) if isinstance(likelihood, MeanLikelihood) else y

    def residual_and_loss(scores: Array) -> tuple[Array, Array]:
        if not isinstance(likelihood, Softmax):
            loss, residual = likelihood.terms(scores, targets)
            return residual, loss
        # The scores are measured from that of class 0.
        loss, residual = likelihood.terms(jnp.pad(scores, ((1, 0), (0, 0))), targets)
        return residual[1:], loss

    residual, change, loss = jax.linearize(residual_and_loss, scores.T, has_aux=True)
    outputs = jnp.eye(len(residual), dtype=scores.dtype)[:, :, None]
    return loss, residual, jax.vmap(change)(outputs * jnp.ones_like(residual))
