"""The options of ``minimize``, which the models that use it take too."""

import dataclasses
from typing import Any

import jax
import optax

from jaxml.core import checks
from jaxml.core.inputs import as_choice, as_count, as_option

LINE_SEARCHES = ("lbfgs", "bfgs", "cg", "gd")
_STOPS = ("gradient", "loss", "relative-loss", "params", "relative-params")
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked options.

    Attributes:
        entries, trail: The length of the history, and whether it holds the parameters.
        levels_off: Whether a loss that has all but stopped falling counts as converged too.
    """

    learning_rate: Any
    tol: Any
    max_iter: Any
    method: Any = dataclasses.field(metadata=_STATIC)
    stop: str | None = dataclasses.field(metadata=_STATIC)
    entries: int = dataclasses.field(metadata=_STATIC)
    trail: bool = dataclasses.field(metadata=_STATIC)
    levels_off: bool = dataclasses.field(default=False, metadata=_STATIC)

    @classmethod
    def of(
        cls,
        dtype: Any,
        method: Any,
        learning_rate: Any,
        stop: str | None,
        tol: Any,
        max_iter: Any,
        history: bool | str,
    ) -> "Settings":
        """Check the shapes and the static options; ``checks`` has the rest."""
        method = optax.adam if isinstance(method, str) and method == "adam" else method
        if isinstance(method, optax.GradientTransformation):
            if learning_rate is not None:
                raise ValueError(
                    "this optax optimiser has its own learning rate. To set or sweep it here, "
                    "pass the function, as in method=optax.adam."
                )
        elif callable(method):
            if learning_rate is None:
                raise ValueError(
                    "a method that is a function, as optax.adam is, needs learning_rate."
                )
        elif not isinstance(method, str) or method not in LINE_SEARCHES:
            names = ", ".join(map(repr, (*LINE_SEARCHES, "adam")))
            raise ValueError(f"method must be {names} or an optax optimiser, not {method!r}.")
        elif method != "gd" and learning_rate is not None:
            raise ValueError(f"method={method!r} chooses its own step. Leave learning_rate out.")
        if stop is None and tol is not None:
            raise ValueError("stop=None runs every step, so it has no use for tol.")
        history = as_choice("history", history, (False, True, "loss"))
        return cls(
            None if learning_rate is None else as_option("learning_rate", learning_rate, dtype),
            None if tol is None else as_option("tol", tol, dtype),
            as_option("max_iter", max_iter, dtype),
            method,
            None if stop is None else as_choice("stop", stop, _STOPS),
            as_count("max_iter, with a history,", max_iter, 0) + 1 if history else 0,
            history is True,
        )

    @property
    def searches(self) -> bool:
        """Whether the method chooses its own steps."""
        return isinstance(self.method, str) and self.learning_rate is None

    def optimiser(self) -> optax.GradientTransformationExtraArgs:
        """The method, if it does not search, as optax has it."""
        method = optax.sgd if isinstance(self.method, str) else self.method
        return optax.with_extra_args_support(
            method(self.learning_rate) if callable(method) else method
        )

    def checks(self) -> list[checks.Check]:
        """The conditions on the traced options."""
        found = [checks.non_negative("max_iter", self.max_iter)]
        if self.tol is not None:
            found.append(checks.non_negative("tol", self.tol))
        if self.learning_rate is not None:
            found.append(checks.positive("learning_rate", self.learning_rate))
        return found


def refuse_without_method(
    learning_rate: Any, stop: str | None, history: Any, **others: Any
) -> None:
    """For a model's own solver, refuse the options that only a chosen method would heed."""
    given = {name: x is not None for name, x in (others | {"learning_rate": learning_rate}).items()}
    for name, used in (
        given | {"stop": stop != "gradient", "history": history is not False}
    ).items():
        if used:
            raise ValueError(f"{name} needs a method, such as method='gd'.")
