"""The result of a fit, and how it ended."""

import dataclasses
import enum
import warnings
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxml.core.checks import concrete
from jaxml.core.containers import container

P = TypeVar("P")


class Status(enum.IntEnum):
    """How a fit ended, from best to worst. Compare directly: ``fit.status == Status.CONVERGED``."""

    CONVERGED = 0
    COMPLETED = 1
    MAX_ITER = 2
    STALLED = 3
    DIVERGED = 4
    INVALID_INPUT = 5

    @property
    def advice(self) -> str:
        """What the status means, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "the stopping test was met",
    Status.COMPLETED: "the steps asked for were run",
    Status.MAX_ITER: "the iteration limit came before the stopping test; raise max_iter or tol",
    Status.STALLED: "no step improves the fit; loosen tol, raise the penalty or use float64",
    Status.DIVERGED: "the loss grew or is not finite; lower any learning_rate, or rescale the data",
    Status.INVALID_INPUT: "an input is bad; run this one fit outside jit and vmap to see which",
}


class ConvergenceWarning(UserWarning):
    """A fit stopped short of what was asked."""


@container("Fit")
@dataclasses.dataclass(frozen=True)
class Fit(Generic[P]):
    """What every ``fit`` returns. Under ``vmap`` each leaf gains the lanes' axes in front.

    Attributes:
        params: All that ``predict`` needs. What was learned is NaN if the fit diverged or its input
            was invalid.
        loss: The objective at ``params``, penalty included.
        n_iter: The iterations taken.
        status: A :class:`Status`, as an integer array.
        info: What is particular to the model, by name.
    """

    params: P
    loss: Array
    n_iter: Array
    status: Array
    info: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def converged(self) -> Array:
        """Whether the stopping test was met."""
        return self.status == Status.CONVERGED


def stored(params: P, valid: Array, dtype: Any) -> Fit[P]:
    """The fit of a model that takes no step and minimises nothing."""
    status = jnp.where(valid, Status.CONVERGED, Status.INVALID_INPUT).astype(jnp.int32)
    return Fit(params, nan_where(~valid, jnp.zeros((), dtype)), jnp.int32(1), status)


def failed(status: Any) -> Any:
    """Whether a status leaves no usable parameters."""
    return status >= Status.DIVERGED


def stopped_short(status: Any) -> Any:
    """Whether a status leaves usable parameters that are not the answer asked for."""
    return (status == Status.MAX_ITER) | (status == Status.STALLED)


def nan_where(condition: ArrayLike, tree: P) -> P:
    """Make every leaf NaN if ``condition``. Adding, unlike selecting, lets derivatives through."""
    return jax.tree.map(lambda x: x + jnp.where(condition, jnp.nan, 0).astype(x.dtype), tree)


def report(
    name: str,
    fit: Fit[P],
    explain: Callable[[], None],
    caveat: Callable[[], str] = str,
    depth: int = 0,
) -> Fit[P]:
    """Raise or warn as a concrete status demands; leave a traced one for its reader.

    Args:
        name: The public function, for messages.
        fit: Its result, which is returned.
        explain: Raises the error that names the bad input. Called only on failure.
        caveat: Gives the model's own warning, if it has one, in place of the status's advice.
        depth: The calls between the public function and this one.
    """
    code = concrete(fit.status)
    if code is None:
        return fit
    status = Status(int(code))
    if status == Status.INVALID_INPUT:
        explain()
    warn_of(name, status, caveat(), depth=1 + depth)
    return fit


def warn_of(name: str, status: Status, caveat: str = "", depth: int = 0) -> None:
    """Warn whoever called the public function ``name``, through ``depth`` calls in between."""
    if caveat or status > Status.COMPLETED:
        message = caveat or f"ended as {status.name}: {status.advice}"
        warnings.warn(f"{name}: {message}.", ConvergenceWarning, stacklevel=3 + depth)
