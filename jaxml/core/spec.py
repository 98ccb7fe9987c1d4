"""What a model declares about itself. ``door.py`` does the rest."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from jax import Array

from jaxml.core.cells import Layout, Numbers
from jaxml.core.checks import Check
from jaxml.core.columns import ColumnNames
from jaxml.core.fit import Fit, as_start_for
from jaxml.core.inputs import Data
from jaxml.core.options import Option, Start
from jaxml.core.programs import NamedOnce
from jaxml.core.types import PyTree

P = TypeVar("P")

# Options by name. Arrays among them are traced, and all else is static.
Options = Mapping[str, PyTree]


class Target(enum.Enum):
    """What ``y`` holds."""

    NONE = "there is no y"
    LABELS = "whole numbers below the option n_classes"
    VALUES = "a number, or a vector, for each row"
    BY_TASK = "labels or values, as the option task says"
    CONCEPT = "1 for a positive example and 0 for a negative one; either kind may be absent"
    OTHER = "whatever the model's own cells and checks make of it"

    def holds_labels(self, options: Options) -> bool:
        """Whether the targets are classes under these options."""
        if self is Target.BY_TASK:
            return options.get("task") != "regression"
        return self is Target.LABELS


class NoProbabilitiesError(ValueError):
    """From the ``predict_proba`` of a model that has probabilities only under some options."""


class FoldFits(NamedTuple):
    """What ``fit_folds`` gives, each with a leading axis of folds.

    Attributes:
        trusted: If any fold is not, a sweep starts again with ``fit``.
    """

    fits: Fit
    train_loss: Array
    test_loss: Array
    trusted: Array


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spec(NamedOnce, Generic[P]):
    """A model: what it takes, and how it solves. A model's module holds one, as ``SPEC``.

    Attributes:
        name: The module's, for messages.
        cells, target: What ``X`` and ``y`` hold.
        takes_sparse: Whether ``X`` may be sparse. The model is then given a ``SparseTable``.
        options: Each keyword of ``fit``, ``loss`` or ``predict``, other than ``weights``.
        solve: ``(data, valid, **options)`` to the fit. It is traced, on rows that may be padded
            with weight 0. Unless ``valid``, what it learned must be NaN; the door sets the status.
        layout: From parameters to what they expect of a row. It refuses stacked parameters.
        plan: ``(data, **options)`` to the options that ``solve`` takes, if some depend on each
            other or on the shape. It runs on the host, and sees the rows before any padding.
        fit_checks: ``(data, **planned options)`` to any further conditions on a fit.
        row_checks: ``(params, X, weights)`` to any further conditions on new rows.
        target_checks: ``(params, data)`` to any further conditions on targets that are scored.
        caveat: ``(fit, data, **planned options)`` to the model's own warning, or "". It is called
            only on a concrete fit.
        needs_fallback: For a solver with a rare and costly second route. ``solve`` then takes
            ``fallback``, and runs without that route unless this finds a true flag in its fit.
            What that fit holds in ``info["attempt"]`` is taken out, and passed on as ``attempt``.
        most_rows: ``((rows, columns), **options)`` to the most rows that padding may make, if more
            would change the route or the answer.
        reads_row_count: From options to whether ``plan`` tells the solver how many rows are real.
            Only the door may then pad, so a sweep does not.
        trim: ``(fit, rows)`` to the fit without its padding, if any of its shapes follow the rows.
        needs_trim: From options to whether those shapes follow the rows, if they do not always.
        pad_params: ``(params, count of new rows)`` to parameters with padding again, so that
            predicting rarely compiles either.
        most_queries: From the same to the most new rows that padding may make, if each is costly.
        fit_folds: A quicker way to fit and score disjoint folds, as ``linear.fit_folds``.
        arbitrary: What equally good fits differ in, so that their parameters cannot be compared.
        keeps_rows: Whether the parameters hold the training rows.
        has_derivative: Whether ``jax.grad`` of a fit gives numbers, and not NaN.
        lanes_take_turns: Whether an extra lane costs a whole fit.
        runs_long: Whether even a small table takes thousands of steps, which repay a slow compiler.
    """

    name: str
    cells: Numbers = dataclasses.field(default_factory=Numbers)
    takes_sparse: bool = False
    target: Target
    options: Mapping[str, Option]
    solve: Callable[..., Fit[P]]
    layout: Callable[[P], Layout]
    plan: Callable[..., Options] | None = None
    fit_checks: Callable[..., list[Check]] | None = None
    row_checks: Callable[[P, Array, Array | None], list[Check]] | None = None
    target_checks: Callable[[P, Data], list[Check]] | None = None
    caveat: Callable[..., str] | None = None
    needs_fallback: Callable[[Fit[P]], Array] | None = None
    most_rows: Callable[..., int | None] | None = None
    reads_row_count: Callable[..., bool] | None = None
    trim: Callable[[Fit[P], int], Fit[P]] | None = None
    needs_trim: Callable[..., bool] | None = None
    pad_params: Callable[[P, int], P] | None = None
    most_queries: Callable[[P, int], int | None] | None = None
    fit_folds: Callable[..., FoldFits | None] | None = None
    arbitrary: str = ""
    keeps_rows: bool = False
    has_derivative: bool = True
    lanes_take_turns: bool = False
    runs_long: bool = False

    def trimmed(self, fit: Fit[P], rows: int, options: Options) -> Fit[P]:
        """A fit of padded rows, in the shapes that the real ones give under these options."""
        if self.trim is None or (self.needs_trim and not self.needs_trim(**options)):
            return fit
        return self.trim(fit, rows)

    def with_starts_for(self, options: Options, columns: ColumnNames | None) -> Options:
        """The options, with any earlier fit among them matched by name to these columns."""
        starts = [name for name in options if isinstance(self.options.get(name), Start)]
        return {**options, **{name: as_start_for(options[name], columns) for name in starts}}

    def without_unused(self, options: Options) -> Options:
        """A regression ignores ``n_classes``, so no value of it is refused or compiles anew."""
        if "n_classes" in options and options.get("task") == "regression":
            return {**options, "n_classes": 2}
        return options

    @property
    def static_options(self) -> tuple[str, ...]:
        """The options that set a shape or pick code."""
        return tuple(name for name, option in self.options.items() if option.static)
