"""Running a user's function as the user would, compiled, or in float64."""

import functools
from collections.abc import Callable, Mapping

import jax
import numpy as np
from jax.extend import core
from jax.typing import ArrayLike

from jaxml.core.types import PyTree
from jaxml.gradcheck import _jaxprs
from jaxml.gradcheck._layout import Layout, dtype_of, is_inexact, narrowest, widest

# The leaves, by number, in which a point differs from the parameters that are being checked.
Point = Mapping[int, np.ndarray]
# Takes the list of floating-point leaves, then any tangents or cotangents.
Function = Callable[..., PyTree]

FLOAT64 = np.dtype(np.float64)


def default_float() -> np.dtype:
    """float32, or float64 if x64 is on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def first_line(error: Exception) -> str:
    """An error, short enough for a note."""
    line = f"{type(error).__name__}: {error}".splitlines()[0]
    return line if len(line) <= 400 else line[:397] + "..."


class Runner:
    """A function at points near the parameters, with NumPy results.

    Making one calls it once, and raises what the function raises.

    Args:
        extra: The further arguments for that call.
        x64: Whether to turn x64 on for each call.
        wide: Whether every parameter is made float64, or keeps its own dtype.
        inner_dtype: If the function is compiled, the least precision in which it computes.

    Attributes:
        first: The result of the first call.
        dtype: The least precision that is known to be on the way to that result.
    """

    def __init__(
        self,
        function: Function,
        inputs: Layout,
        extra: tuple[PyTree, ...],
        *,
        x64: bool = False,
        wide: bool = False,
        inner_dtype: np.dtype | None = None,
    ) -> None:
        self._function = function
        self._inputs = inputs
        self._x64 = x64 or default_float() == FLOAT64
        self._dtypes = [widest(dtype) if wide else dtype for dtype in inputs.dtypes]
        self._is_compiled = inner_dtype is not None
        self._on_device: dict[int, ArrayLike] = {}
        self.first = self({}, *extra)
        results = [dtype_of(leaf) for leaf in jax.tree.leaves(self.first)]
        self.dtype = narrowest(inner_dtype or FLOAT64, *self._dtypes, *filter(is_inexact, results))

    def __call__(self, point: Point, *extra: PyTree) -> PyTree:
        with jax.enable_x64(self._x64), np.errstate(all="ignore"):
            leaves = [self._argument(leaf, point) for leaf in range(len(self._dtypes))]
            # JAX may still hold these arrays as it converted them for another precision.
            extra = jax.tree.map(np.array, extra)
            # NumPy code may hand back the same buffer on every call.
            return jax.tree.map(np.array, self._function(leaves, *extra))

    def _argument(self, leaf: int, point: Point) -> ArrayLike:
        if leaf in point:
            return self._cast(leaf, point[leaf])
        if not self._is_compiled:  # The function may write to its argument, or donate it.
            return self._cast(leaf, self._inputs.values[leaf])
        if leaf not in self._on_device:
            self._on_device[leaf] = self._cast(leaf, self._inputs.values[leaf])
        return self._on_device[leaf]

    def _cast(self, leaf: int, value: np.ndarray) -> ArrayLike:
        array = self._inputs.as_given(leaf, value, self._dtypes[leaf])
        return jax.device_put(array) if self._is_compiled else array


class Program:
    """A function in each of the forms in which it can run. Each is made when first needed.

    Args:
        extra: Examples of its further arguments.
        repeatable: If false, it is never traced, since that would freeze its state.
        retrace: Get the float64 form by tracing again with x64 on, and not by rewriting the trace.

    Attributes:
        wide_error: Why there is no ``wide``.
    """

    def __init__(
        self,
        function: Function,
        inputs: Layout,
        *extra: PyTree,
        repeatable: bool = True,
        retrace: bool = False,
    ) -> None:
        self._function = function
        self._inputs = inputs
        self._extra = extra
        self._repeatable = repeatable
        self._retrace = retrace
        self.wide_error = ""

    @functools.cached_property
    def eager(self) -> Runner:
        """The call that the user would make."""
        return Runner(self._function, self._inputs, self._extra)

    @property
    def jaxpr(self) -> core.Jaxpr | None:
        """Its trace in the user's precision; None if it cannot be traced."""
        return None if self._traced is None else self._traced[0].jaxpr

    @functools.cached_property
    def compiled(self) -> Runner:
        """In the user's precision, and compiled if it can be."""
        if self._traced is None:
            return self.eager
        return self._compile(*self._traced, wide=False)

    @functools.cached_property
    def wide(self) -> Runner | None:
        """In float64; None if it cannot run so."""
        if self.jaxpr is None:
            return self.called_wide
        if narrowest(self.inner_dtype, *self._inputs.dtypes, default_float()) == FLOAT64:
            return self.compiled
        if self._retrace or _jaxprs.has_foreign_code(self.jaxpr):
            return self._attempt(self._retraced)
        return self._attempt(self._rewritten) or self._attempt(self._retraced)

    @functools.cached_property
    def called_wide(self) -> Runner | None:
        """Called on float64 parameters with x64 on, and not traced; None if it cannot run so."""
        return self._attempt(self._called)

    @functools.cached_property
    def inner_dtype(self) -> np.dtype:
        """The least precision in its trace."""
        return FLOAT64 if self.jaxpr is None else _jaxprs.narrowest_dtype(self.jaxpr)

    @property
    def is_numpy(self) -> bool:
        """Whether NumPy computes it in more digits than JAX would. A trace would round its data."""
        results = [dtype_of(leaf) for leaf in jax.tree.leaves(self.eager.first)]
        is_double = [is_inexact(dtype) and dtype == widest(dtype) for dtype in results]
        return default_float() != FLOAT64 and any(is_double)

    def best(self, wide: bool) -> Runner:
        """In float64 if that is wanted and can be had; otherwise as ``compiled``."""
        if wide and self.wide is not None:
            return self.wide
        return self.compiled

    def require_trace(self) -> None:
        """Raise whatever keeps it from being traced."""
        if self.jaxpr is None:
            self._trace(wide=False)

    @functools.cached_property
    def _traced(self) -> tuple[core.ClosedJaxpr, jax.tree_util.PyTreeDef] | None:
        # This is kept, and made before any call with x64 on. JAX's conversions of the user's NumPy
        # data therefore stay the user's own, and a later call in float64 cannot replace them.
        if not self._repeatable:
            return None
        try:
            return self._trace(wide=False)
        except Exception:  # NumPy code, or a Python branch on a value
            return None

    def _trace(self, wide: bool) -> tuple[core.ClosedJaxpr, jax.tree_util.PyTreeDef]:
        leaves = []
        for leaf, dtype in enumerate(self._inputs.dtypes):
            canonical = jax.dtypes.canonicalize_dtype(widest(dtype) if wide else dtype)
            leaves.append(jax.ShapeDtypeStruct(self._inputs.shape(leaf), canonical))
        # A new function, so that JAX's cache lets go of the trace when the check ends.
        function = functools.partial(self._function)
        closed, results = jax.make_jaxpr(function, return_shape=True)(leaves, *self._extra)
        return closed, jax.tree.structure(results)

    def _compile(
        self, closed: core.ClosedJaxpr, structure: jax.tree_util.PyTreeDef, wide: bool
    ) -> Runner:
        run = jax.jit(core.jaxpr_as_fun(closed))

        def function(*arguments: PyTree) -> PyTree:
            return jax.tree.unflatten(structure, run(*jax.tree.leaves(arguments)))

        dtype = FLOAT64 if wide else self.inner_dtype
        return Runner(function, self._inputs, self._extra, x64=wide, wide=wide, inner_dtype=dtype)

    def _attempt(self, make: Callable[[], Runner]) -> Runner | None:
        try:
            return make()
        except Exception as error:  # float32 may be written into the function in any way
            self.wide_error = first_line(error)
            return None

    def _rewritten(self) -> Runner:
        assert self._traced is not None
        closed, structure = self._traced
        with jax.enable_x64():
            widened = _jaxprs.in_float64(closed)
        return self._compile(widened, structure, wide=True)

    def _retraced(self) -> Runner:
        assert self.jaxpr is not None
        with jax.enable_x64():
            closed, structure = self._trace(wide=True)
        if _jaxprs.random_bit_widths(closed.jaxpr) != _jaxprs.random_bit_widths(self.jaxpr):
            raise ValueError("it draws different random numbers")
        return self._compile(closed, structure, wide=True)

    def _called(self) -> Runner:
        call = functools.partial(Runner, self._function, self._inputs, self._extra, x64=True)
        expected = self.eager.first
        runner = call(wide=True)
        # If more digits change the result, it is because of rounding or because of the setting.
        is_changed = self._repeatable and not _close(runner.first, expected, 1e-5)
        if is_changed and not _close(call().first, expected, 1e-4):
            raise ValueError("x64 changes its result")
        return runner


def _close(found: PyTree, expected: PyTree, tolerance: float) -> bool:
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        b = b.astype(widest(b.dtype))
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        if not np.allclose(a.astype(widest(a.dtype)), b, 0, tolerance * scale, equal_nan=True):
            return False
    return True
