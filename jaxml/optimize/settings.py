"""The options of ``minimize``, which the models that use it take too."""

import dataclasses

import optax
from jax import Array
from jax.typing import DTypeLike

from jaxml.core import checks
from jaxml.core.containers import STATIC, pytree
from jaxml.core.inputs import as_choice, as_count, as_option
from jaxml.core.types import MethodLike, ScalarLike

LINE_SEARCHES = ("lbfgs", "bfgs", "cg", "gd")
_STOPS = ("gradient", "loss", "relative-loss", "params", "relative-params")


@pytree
@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked options.

    Attributes:
        entries: The length of the history, or 0 for none.
        records_params: Whether the history holds the parameters.
        levels_off: Whether a loss that has all but stopped falling counts as converged too.
    """

    learning_rate: Array | None
    tol: Array | None
    max_iter: Array
    method: MethodLike = dataclasses.field(metadata=STATIC)
    stop: str | None = dataclasses.field(metadata=STATIC)
    entries: int = dataclasses.field(metadata=STATIC)
    records_params: bool = dataclasses.field(metadata=STATIC)
    levels_off: bool = dataclasses.field(default=False, metadata=STATIC)

    @classmethod
    def of(
        cls,
        dtype: DTypeLike,
        method: MethodLike,
        learning_rate: ScalarLike | None,
        stop: str | None,
        tol: ScalarLike | None,
        max_iter: ScalarLike,
        history: bool | str,
    ) -> "Settings":
        """Check the shapes and the static options; ``checks`` has the rest."""
        if isinstance(method, str) and method == "adam":
            method = optax.adam
        _refuse_bad_method(method, has_rate=learning_rate is not None)
        if stop is None and tol is not None:
            raise ValueError("stop=None runs every step, so it has no use for tol.")
        history = as_choice("history", history, (False, True, "loss"))

        def number_or_none(name: str, value: ScalarLike | None) -> Array | None:
            return None if value is None else as_option(name, value, dtype)

        return cls(
            learning_rate=number_or_none("learning_rate", learning_rate),
            tol=number_or_none("tol", tol),
            max_iter=as_option("max_iter", max_iter, dtype),
            method=method,
            stop=None if stop is None else as_choice("stop", stop, _STOPS),
            entries=as_count("max_iter, with a history,", max_iter, 0) + 1 if history else 0,
            records_params=history is True,
        )

    @property
    def searches(self) -> bool:
        """Whether the method chooses its own steps."""
        return isinstance(self.method, str) and self.learning_rate is None

    def optimiser(self) -> optax.GradientTransformationExtraArgs:
        """The method, if it does not search, as optax has it."""
        if isinstance(self.method, str):
            optimiser = optax.sgd(self.learning_rate)
        elif callable(self.method):
            optimiser = self.method(self.learning_rate)
        else:
            optimiser = self.method
        return optax.with_extra_args_support(optimiser)

    def checks(self) -> list[checks.Check]:
        """The conditions on the traced options."""
        found = [checks.non_negative("max_iter", self.max_iter)]
        if self.tol is not None:
            found.append(checks.non_negative("tol", self.tol))
        if self.learning_rate is not None:
            found.append(checks.positive("learning_rate", self.learning_rate))
        return found


def refuse_without_method(
    learning_rate: ScalarLike | None, stop: str | None, history: bool | str, **others: object
) -> None:
    """For a model's own solver, refuse the options that only a chosen method would heed."""
    given = [name for name, value in others.items() if value is not None]
    if learning_rate is not None:
        given.append("learning_rate")
    if stop != "gradient":
        given.append("stop")
    if history is not False:
        given.append("history")
    if given:
        raise ValueError(f"{given[0]} needs a method, such as method='gd'.")


def _refuse_bad_method(method: MethodLike, has_rate: bool) -> None:
    if isinstance(method, optax.GradientTransformation):
        if has_rate:
            raise ValueError(
                "this optax optimiser has its own learning rate. To set or sweep it here, "
                "pass the function, as in method=optax.adam."
            )
    elif callable(method):
        if not has_rate:
            raise ValueError("a method that is a function, as optax.adam is, needs learning_rate.")
    elif not isinstance(method, str) or method not in LINE_SEARCHES:
        names = ", ".join(map(repr, (*LINE_SEARCHES, "adam")))
        raise ValueError(f"method must be {names} or an optax optimiser, not {method!r}.")
    elif method != "gd" and has_rate:
        raise ValueError(f"method={method!r} chooses its own step. Leave learning_rate out.")
