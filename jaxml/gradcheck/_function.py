"""The function under test, and its finite differences."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxml.core.types import PyTree
from jaxml.gradcheck import _differences, _jaxprs
from jaxml.gradcheck._differences import Slope
from jaxml.gradcheck._directions import Direction, cover, project, typical_size
from jaxml.gradcheck._layout import Layout, Leaves, epsilon, is_below_float32, narrowest
from jaxml.gradcheck._programs import FLOAT64, Function, Point, Program, Runner, default_float

# The most entries of a Jacobian to check one by one, as a multiple of ``max_entries``.
_JACOBIAN_ENTRIES = 2


class CheckedFunction:
    """``f`` at ``params``, in the best precision in which it runs.

    Args:
        name: What messages call ``params``.
        retrace: As for a ``Program``.

    Attributes:
        f, flat: The function as given, and from a list of floating-point leaves to another.
        inputs, outputs: The layouts of its argument and of its result.
        tangents: The directions in which the argument is moved.
        cotangents: The directions in which the result is read. A real scalar has one.
        infinite: For each leaf of the result, the entries that are left out as infinite.
        value, native_value: The result in the best precision, and in the user's.
        unmasked_value: ``value`` with no entry left out.
        dtype, native_dtype: Those two precisions.
        repeatable: Whether two calls agree. If not, it is neither compiled nor traced.
        is_traceable: Whether JAX can trace it.
        is_wide: Whether the best precision is from float64 parameters.
        is_numpy: Whether NumPy computes it in more digits than JAX would.
        has_rules: Whether its derivatives may depend on code that is not JAX's own.
        reads_data: Whether its trace holds arrays of the user's.
        iterates: Whether it has a loop that may stop at a tolerance.
        notes: What the report must disclose.
    """

    def __init__(
        self,
        f: Callable[[PyTree], PyTree],
        params: PyTree,
        max_entries: int,
        rng: np.random.Generator,
        *,
        name: str = "params",
        retrace: bool = False,
    ) -> None:
        self.f = f
        self.inputs = Layout.of(params, name)
        self.outputs = Layout.of(f(_copy(self.inputs)), "the result of f")
        again = self.outputs.split(self.outputs.leaves(f(_copy(self.inputs))))
        pairs = zip(self.outputs.values, again, strict=True)
        self.repeatable = all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
        self.infinite = [np.isinf(value) for value in self.outputs.values]
        self.flat = functools.partial(_on_leaves, f, self.inputs, self.outputs)
        self._retrace = retrace

        self.notes: list[str] = []
        if not self.repeatable:
            self.notes.append("f gives a different value on each call")
        if len(self.inputs.floats) < len(self.inputs.given):
            self.notes.append("leaves that are not floating-point are held fixed")

        self._program = self.program(self.flat)
        jaxpr = self._program.jaxpr
        self.is_traceable = jaxpr is not None
        self.is_numpy = self._program.is_numpy
        self.has_rules = jaxpr is None or _jaxprs.has_rules(jaxpr)
        self.iterates = jaxpr is not None and _jaxprs.iterates_to_a_tolerance(jaxpr)
        self.reads_data = jaxpr is not None and _jaxprs.has_constants(jaxpr)
        self._choose_precision()
        self.value = self.read(self._run.first)
        self.unmasked_value = self.outputs.split(self._run.first)
        self.native_value = self.read(self._program.eager.first)

        self.tangents = cover(self.inputs, self.inputs.size <= max_entries, rng)
        is_small = self.outputs.size * len(self.tangents) <= _JACOBIAN_ENTRIES * max_entries
        self.cotangents = self._without_infinite(cover(self.outputs, is_small, rng))

    def program(self, function: Function, *extra: PyTree) -> Program:
        """A function of the same parameters, to be run as ``f`` is."""
        return Program(
            function, self.inputs, *extra, repeatable=self.repeatable, retrace=self._retrace
        )

    def read(self, results: Sequence[ArrayLike]) -> Leaves:
        """The leaves of a result, or of its tangent, with 0 in the entries that are left out."""
        leaves = self.outputs.split(results)
        for leaf, infinite in zip(leaves, self.infinite, strict=True):
            leaf[infinite] = 0
        return leaves

    def at(self, point: Point) -> Leaves:
        """The result at a point, in the best precision."""
        return self.read(self._run(point))

    def jittered(self, share: float, rng: np.random.Generator) -> Point:
        """The parameters, each moved by up to a share of itself and rounded to its own dtype."""
        moved = [
            value * (1 + share * rng.uniform(-1, 1, value.shape)) for value in self.inputs.values
        ]
        pairs = zip(self.inputs.join(moved), self.inputs.dtypes, strict=True)
        rounded = [np.asarray(value).astype(dtype) for value, dtype in pairs]
        return dict(enumerate(self.inputs.split(rounded)))

    def nearby(self, share: float, rng: np.random.Generator) -> Leaves:
        """As ``jittered``, but entries that are 0 move too."""
        jittered = self.jittered(share, rng)
        point = []
        for leaf, value in enumerate(self.inputs.values):
            # A power of two is exact in every dtype.
            exponent = np.floor(np.log2(share * typical_size(value))) - rng.integers(3)
            point.append(np.where(value == 0, 2.0**exponent, jittered[leaf]))
        return point

    def slopes(self, tangent: Direction) -> list[Slope]:
        """The derivative along a tangent, for each cotangent."""
        at_zero = not self.inputs.values[tangent.leaf].reshape(-1)[tangent.span].any()
        eps = epsilon(self.dtype)
        return [
            _differences.slope(curve, size, eps, tangent.unit, at_zero)
            for curve, size in zip(self.curves(tangent), self.sizes, strict=True)
        ]

    def change_to_origin(self) -> np.ndarray:
        """For each cotangent, how far f is from its value with every parameter 0; or 0."""
        origin = {leaf: np.zeros_like(value) for leaf, value in enumerate(self.inputs.values)}
        try:
            change = project(self.at(origin), self.cotangents) - project(
                self.value, self.cotangents
            )
        except (ArithmeticError, ValueError):  # outside the function's domain
            return np.zeros(len(self.cotangents))
        return np.nan_to_num(np.abs(change), posinf=0)

    def steepest_secants(self, tangent: Direction, step: float) -> np.ndarray:
        """For each cotangent, the steepest secant over one or two such steps along a tangent."""
        secants = [
            max(_differences.secant(curve, step), _differences.secant(curve, 2 * step))
            for curve in self.curves(tangent)
        ]
        return np.array(secants) / tangent.unit

    @functools.cached_property
    def sizes(self) -> list[float]:
        """For each cotangent, the size of the result that it reads."""
        return [cotangent.size_of_terms(self.value) for cotangent in self.cotangents]

    def curves(self, tangent: Direction) -> list[_differences.Curve]:
        """For each cotangent, the result as a function of the step along a tangent."""

        @functools.cache
        def readings(step: float) -> list[float]:
            value = self.inputs.values[tangent.leaf].copy()
            value.reshape(-1)[tangent.span] += step * tangent.unit * tangent.weights
            try:
                result = self.at({tangent.leaf: value})
            except (ArithmeticError, ValueError):  # a step out of the function's domain
                return [np.nan] * len(self.cotangents)
            with np.errstate(all="ignore"):
                return [cotangent.dot(result) for cotangent in self.cotangents]

        def curve(row: int) -> _differences.Curve:
            return lambda step: readings(step)[row]

        return [curve(row) for row in range(len(self.cotangents))]

    def _choose_precision(self) -> None:
        program = self._program
        if self.is_numpy and not is_below_float32(program.inner_dtype):
            wide = program.called_wide
            self.native_dtype = program.eager.dtype
        else:
            wide = program.wide
            self.native_dtype = narrowest(program.eager.dtype, program.inner_dtype)

        self.is_wide = wide is not None
        self._run: Runner = wide or program.compiled
        self.dtype = self._run.dtype
        if not self.is_wide:
            self.dtype = narrowest(self.dtype, default_float())
            self.notes.append(
                f"f cannot run in float64 ({program.wide_error}), so it is checked in "
                f"{self.dtype} with wider error bars"
            )
        elif self.dtype != FLOAT64:
            self.notes.append(f"f uses {self.dtype} even on float64, so error bars are wider")

    def _without_infinite(self, cotangents: list[Direction]) -> list[Direction]:
        if any(infinite.any() for infinite in self.infinite):
            self.notes.append("entries of the result that are infinite are left out")
        kept = []
        for cotangent in cotangents:
            infinite = self.infinite[cotangent.leaf].reshape(-1)[cotangent.span]
            if not infinite.all():
                kept.append(cotangent._replace(weights=np.where(infinite, 0, cotangent.weights)))
        return kept


def _on_leaves(
    f: Callable[[PyTree], PyTree], inputs: Layout, outputs: Layout, leaves: list[ArrayLike]
) -> list[ArrayLike]:
    """``f``, from a list of leaves to a list of leaves."""
    return outputs.leaves(f(inputs.tree(leaves)))


def _copy(inputs: Layout) -> PyTree:
    """The parameters, safe from a function that writes to its argument or donates it."""
    leaves = inputs.float_leaves
    return inputs.tree([x.copy() if isinstance(x, np.ndarray | jax.Array) else x for x in leaves])
