"""``check_gradient``: which derivatives are judged, and in what order."""

import dataclasses
import gc
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxml.core.inputs import as_count
from jaxml.core.types import PyTree
from jaxml.gradcheck._autodiff import Arrays, Forward, Reverse, cast_like
from jaxml.gradcheck._directions import random_factors
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._programs import FLOAT64, default_float
from jaxml.gradcheck._report import Report
from jaxml.gradcheck._verdict import NoDerivative, judge

TreeFunction = Callable[[PyTree], PyTree]

_MODES = ("reverse", "forward", "vmap")
# At order 2, the first derivative must also hold with the parameters moved by this share.
_NEARBY = 0.01


def check_gradient(
    f: TreeFunction,
    params: PyTree,
    gradient: TreeFunction | PyTree | None = None,
    *,
    hessian: TreeFunction | PyTree | None = None,
    order: int | None = None,
    max_entries: int = 512,
    seed: int = 0,
    require: str | Collection[str] = (),
) -> Report:
    """Compare a hand-derived gradient, autodiff in both modes, and central differences.

    The differences run in float64 whatever the caller's setting, choose their own step and carry
    an error bar, so there is no tolerance to tune. A derivative must also hold in the caller's own
    dtype and give the same twice. A custom rule must give ``f``'s value, be linear in its
    cotangent or tangent, and hold under ``vmap``. It runs on the host, and cannot be traced.

    Args:
        f: A JAX or NumPy function of ``params``. Its result is a number, an array or a pytree,
            real or complex.
        params: Any pytree. Leaves that are neither floating-point nor complex are held fixed.
        gradient: A function of ``params``, or its value, shaped as by ``jax.grad`` or, for a vector
            result, ``jax.jacobian``. Without it, autodiff alone is checked.
        hessian: The same for the second derivatives of a scalar, shaped as by ``jax.hessian``.
        order: 2 also checks second derivatives. It is 1 unless there is a ``hessian``.
        max_entries: With more parameters than this, each leaf is checked along random directions.
        seed: Seeds those directions.
        require: Any of ``"reverse"``, ``"forward"`` and ``"vmap"``. If JAX has no such mode for
            ``f``, the check fails. Otherwise a mode that does not exist is skipped, with a note.

    Returns:
        A report, which is true only if its ``verdict`` is ``"pass"``.

    >>> import jax.numpy as jnp, jaxml
    >>> report = jaxml.check_gradient(lambda x: jnp.mean(x**2), jnp.arange(5.0), lambda x: 2 * x)
    >>> report.verdict, report.culprit, report.slip, round(report.factor), report.index
    ('fail', 'gradient', 'factor', 5, (4,))
    """
    require_function(f)
    least_order = 1 if hessian is None else 2
    order = as_count("order", least_order if order is None else order, least_order)
    if order > 2:
        raise ValueError(f"order must be 1 or 2, not {order}. For more, check jax.grad(f).")
    checker = _Checker(
        as_count("max_entries", max_entries, 0), _as_modes(require), np.random.default_rng(seed)
    )
    report = checker.check(f, params, gradient, hessian, order)
    if checker.read_data:
        # JAX's errors form cycles that keep our traces alive. While one lives, JAX reuses its
        # float32 copy of the user's NumPy data, even with x64 on.
        gc.collect()
    return report


def assert_gradient(
    f: TreeFunction, params: PyTree, gradient: TreeFunction | PyTree | None = None, **options: Any
) -> None:
    """Raise an ``AssertionError`` that holds the report, unless :func:`check_gradient` passes.

    A ``gradient`` is shaped like ``params``.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = check_gradient(f, params, gradient, **options)
    if not report:
        raise AssertionError(str(report))


def require_function(f: object) -> None:
    """Raise a ``ValueError`` unless ``f`` can be called."""
    if not callable(f):
        raise ValueError(f"f must be a function of params, not {type(f).__name__}.")


def _as_modes(require: object) -> frozenset[str]:
    names = [require] if isinstance(require, str) else require
    if not isinstance(names, Collection) or not all(name in _MODES for name in names):
        choices = ", ".join(map(repr, _MODES))
        raise ValueError(f"require must be one or more of {choices}, not {require!r}.")
    return frozenset(names)


@dataclasses.dataclass
class _Checker:
    max_entries: int
    required: frozenset[str]
    rng: np.random.Generator
    read_data: bool = False

    def check(
        self,
        f: TreeFunction,
        params: PyTree,
        gradient: TreeFunction | PyTree | None,
        hessian: TreeFunction | PyTree | None,
        order: int,
    ) -> Report:
        checked = self.prepare(f, params)
        self.read_data = checked.reads_data
        if hessian is not None and not checked.outputs.is_one_number:
            raise ValueError("hessian is for a function whose result is one number.")
        first = self.first_order(checked, gradient)
        if order == 1 or not first:
            return first
        return self.second_order(checked, first, gradient, hessian)

    def prepare(self, f: TreeFunction, params: PyTree, name: str = "params") -> CheckedFunction:
        return CheckedFunction(f, params, self.max_entries, self.rng, name=name)

    def first_order(
        self, checked: CheckedFunction, gradient: TreeFunction | PyTree | None
    ) -> Report:
        """Judge a function, and look again where JAX's float32 may be all that is against it."""
        report = judge(checked, gradient, self.required, self.rng)
        if report or default_float() == FLOAT64 or report.culprit == "function":
            return report

        params = checked.inputs.tree_as_given()
        is_plain_numpy = checked.is_numpy and not checked.has_rules
        autodiff_is_optional = gradient is not None and not self.required
        if is_plain_numpy and autodiff_is_optional and report.culprit != "gradient":
            # Written with operators alone, it can be traced, but only with its data rounded.
            again = self.prepare(checked.f, params)
            again.notes.append("autodiff is skipped (f runs in NumPy; JAX would round its data)")
            return judge(again, gradient, (), self.rng, autodiff=False)

        if checked.iterates and report.slip not in ("precision", "unrepeatable"):
            # A solver may choose its tolerance by the dtype, which a rewritten trace cannot.
            again = CheckedFunction(checked.f, params, self.max_entries, self.rng, retrace=True)
            if again.is_wide:
                return judge(again, gradient, self.required, self.rng) or report
        return report

    def second_order(
        self,
        checked: CheckedFunction,
        first: Report,
        gradient: TreeFunction | PyTree | None,
        hessian: TreeFunction | PyTree | None,
    ) -> Report:
        """Differentiate a first derivative that has passed, with respect to each argument."""
        params = checked.inputs.tree_as_given()
        modes = [mode for mode in (Reverse, Forward) if mode.name in first.values]
        if modes:
            derivative = _gradient_of_a_mix(checked, modes[0], self.rng)
        elif callable(gradient):
            derivative = gradient
        else:
            raise ValueError("second derivatives of a NumPy function need gradient as a function.")

        try:
            report = self.first_order(self.prepare(derivative, params), hessian)
        except NoDerivative as error:
            raise ValueError(
                f"JAX cannot differentiate f twice ({error.why}). Pass hessian."
            ) from None
        notes = first.notes + report.notes
        if report and (checked.has_rules or not modes):
            report = self._first_order_nearby(checked, None if modes else gradient, report)
        for mode in modes:
            if not (report and checked.has_rules):
                break
            try:
                in_seed = self._with_respect_to_seed(checked, mode)
            except NoDerivative:
                notes += (f"JAX cannot differentiate with respect to the {mode.seed_name}",)
                continue
            notes += in_seed.notes
            if not in_seed:
                report = in_seed
        return dataclasses.replace(report, order=2, notes=tuple(dict.fromkeys(notes)))

    def _first_order_nearby(
        self, checked: CheckedFunction, gradient: TreeFunction | None, passed: Report
    ) -> Report:
        """A failure, if the first derivative is right only at the parameters; else ``passed``.

        At a minimum, half the gradient is right and agrees with its own Hessian, which is wrong.
        """
        inputs = checked.inputs
        values = checked.nearby(_NEARBY, self.rng)
        leaves = [inputs.as_given(k, values[k], dtype) for k, dtype in enumerate(inputs.dtypes)]
        try:
            moved = self.prepare(checked.f, inputs.tree(leaves))
        except (ArithmeticError, ValueError):  # a step out of the function's domain
            return passed
        report = self.first_order(moved, gradient)
        if report.verdict != "fail" or report.slip in ("non-finite", "precision"):
            return passed
        reason = f"the first derivative is wrong just beside params, where {report.reason}"
        return dataclasses.replace(report, reason=reason)

    def _with_respect_to_seed(
        self, checked: CheckedFunction, mode: type[Reverse | Forward]
    ) -> Report:
        """A loss that is applied after ``f`` makes the cotangent depend on the parameters."""
        inputs = checked.inputs
        layout = checked.outputs if mode is Reverse else inputs
        draws = layout.join([random_factors(self.rng, value.shape) for value in layout.values])
        seed = cast_like(list(draws), layout.float_leaves)

        def product(tree: PyTree) -> Arrays:
            arrays = layout.leaves(tree)
            leaves = inputs.float_leaves
            if mode is Reverse:
                return mode.differentiate(checked.flat, leaves, _masked(checked, arrays))[1]
            return mode.differentiate(checked.flat, leaves, arrays)[1]

        in_seed = self.prepare(product, layout.tree(seed), mode.seed_name)
        return judge(in_seed, None, (), self.rng)


def _masked(checked: CheckedFunction, cotangent: Arrays) -> Arrays:
    """A cotangent with 0 at the entries of the result that are infinite."""
    infinite = checked.outputs.join([mask.astype(float) for mask in checked.infinite])
    return [array * (mask == 0) for array, mask in zip(cotangent, infinite, strict=True)]


def _gradient_of_a_mix(
    checked: CheckedFunction, mode: type[Reverse | Forward], rng: np.random.Generator
) -> TreeFunction:
    """The gradient of ``f``, or of a random mix of its entries, as a function of the parameters."""
    inputs = checked.inputs
    outputs = checked.outputs
    if outputs.is_one_number:
        mix: Arrays = [np.ones(outputs.shape(0))]
    else:
        mix = list(outputs.join([random_factors(rng, value.shape) for value in outputs.values]))
    mix = _masked(checked, mix)

    def mixed(leaves: Arrays) -> jax.Array:
        results = checked.flat(leaves)
        total = jnp.zeros((), jnp.result_type(*results))
        for result, weights in zip(results, cast_like(mix, results), strict=True):
            total += jnp.sum(jnp.where(weights == 0, 0, result) * weights)
        return total.real

    def by_forward_mode(leaves: Arrays) -> Arrays:
        # jacfwd takes no complex argument, so the two parts are differentiated separately.
        def of_parts(real: Arrays, imaginary: dict[int, ArrayLike]) -> jax.Array:
            return mixed(
                [x + 1j * imaginary[k] if k in imaginary else x for k, x in enumerate(real)]
            )

        real = [jnp.real(leaf) for leaf in leaves]
        imaginary = {k: jnp.imag(leaf) for k, leaf in enumerate(leaves) if inputs.is_complex(k)}
        by_real, by_imaginary = jax.jacfwd(of_parts, (0, 1))(real, imaginary)
        return [x - 1j * by_imaginary[k] if k in imaginary else x for k, x in enumerate(by_real)]

    differentiate = jax.grad(mixed) if mode is Reverse else by_forward_mode
    return lambda params: inputs.tree(differentiate(inputs.leaves(params)))
