"""Autodiff in each mode, and how a mode that does not exist is told from a rule that is broken."""

import abc
import dis
import functools
import re
import traceback
from collections.abc import Sequence
from types import FrameType

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxml.gradcheck import _jaxprs
from jaxml.gradcheck._directions import Direction, combine, project, random_factors
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._jacobians import (
    TITLES,
    ByColumns,
    ByRows,
    Defect,
    Derivative,
    Jacobian,
    require_repeatable,
)
from jaxml.gradcheck._layout import Layout, Leaves, is_below_float32, narrowest
from jaxml.gradcheck._programs import FLOAT64, Function, Point, Runner, first_line

Arrays = list[ArrayLike]

# An eager call may compile every loop in f anew, so only this many seeds are run that way.
_MOST_EAGER_CALLS = 4

# JAX has no one exception for a transformation that it cannot make.
_NO_SUCH_MODE = re.compile(
    "can't apply forward-mode autodiff"
    "|Reverse-mode differentiation does not work"
    "|Linearization failed to produce known values"
    "|callbacks do not support"
    "|cannot be differentiated"
    "|Cannot `vmap`"
)
# A rule written in NumPy works on values, and raises these when it is differentiated in its turn.
_NEEDS_A_VALUE = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)


class Missing(Exception):
    """JAX has no such derivative of the function."""


class _RuleError(Exception):
    """Its ``__cause__`` was raised in a custom rule, or in a backward pass."""


class Mode(abc.ABC):
    """Autodiff in one mode. A *seed* is what it is applied to: a cotangent or a tangent.

    Making one raises ``Missing``, or a ``Defect`` if a rule raises or does not repeat.

    Attributes:
        eager, best: Runners in the user's precision and in the best one.
        iterates, has_foreign_code: Whether the derivative has such a loop, or such a call.
    """

    name: str
    seed_name: str

    def __init__(self, checked: CheckedFunction, rng: np.random.Generator) -> None:
        self.checked = checked
        seeds = self.seeds(checked.tangents)
        example = combine(seeds, random_factors(rng, len(seeds)), self.seed_layout)
        function = functools.partial(self.differentiate, checked.flat)
        self._program = checked.program(function, self.encode(example))
        try:
            # Eagerly first: a trace would leave tracers in a rule that keeps state.
            self.eager = self._program.eager
            first = self.decode(self.eager.first[1])
            _, second = self.apply(self.eager, {}, example)
        except Exception as error:
            raise self._diagnose(error) from error
        require_repeatable(self.name, checked, first, second)

        jaxpr = self._program.jaxpr
        self.is_traceable = jaxpr is not None
        self.iterates = jaxpr is not None and _jaxprs.iterates_to_a_tolerance(jaxpr)
        self.has_foreign_code = jaxpr is None or _jaxprs.has_foreign_code(jaxpr)
        self.best = self._program.best(checked.is_wide)
        self.native_dtype = narrowest(
            self.eager.dtype, self._program.inner_dtype, checked.native_dtype
        )
        self.dtype = narrowest(self.best.dtype, checked.dtype)
        if jaxpr is None:
            cast = _cast_below_float32(checked)
            self.native_dtype = narrowest(self.native_dtype, cast)
            self.dtype = narrowest(self.dtype, cast)

    def apply(self, runner: Runner, point: Point, seed: Leaves) -> tuple[Leaves, Leaves]:
        """The value of ``f``, and the derivative applied to a seed."""
        value, product = runner(point, self.encode(seed))
        return self.checked.read(value), self.decode(product)

    @staticmethod
    @abc.abstractmethod
    def differentiate(f: Function, leaves: Arrays, seed: Arrays) -> tuple[Arrays, Arrays]:
        """The value of ``f`` and the product, in JAX's terms."""

    @property
    @abc.abstractmethod
    def seed_layout(self) -> Layout:
        """What a seed is shaped like."""

    @abc.abstractmethod
    def seeds(self, tangents: Sequence[Direction]) -> Sequence[Direction]:
        """The seeds that give the derivative along these tangents."""

    @abc.abstractmethod
    def readers(self, tangents: Sequence[Direction]) -> Sequence[Direction]:
        """The directions in which their products are read."""

    @abc.abstractmethod
    def by_seed(self, table: np.ndarray) -> np.ndarray:
        """An array of shape ``(cotangents, tangents)``, as one of shape ``(seeds, readers)``."""

    @abc.abstractmethod
    def encode(self, seed: Leaves) -> list[np.ndarray]:
        """A seed, as JAX takes it."""

    @abc.abstractmethod
    def decode(self, product: Arrays) -> Leaves:
        """A product that JAX gave, as real arrays."""

    @abc.abstractmethod
    def derivative(self) -> Derivative:
        """It as numbers to compare."""

    def _diagnose(self, error: Exception) -> Exception:
        # If f cannot be traced, an error outside its rules is most likely from its NumPy code.
        could_be_a_rule = self.checked.is_traceable or isinstance(error, _RuleError)
        error = original_error(error)
        if self.checked.has_rules and could_be_a_rule and not is_unsupported(error):
            return Defect(self.name, "raises", f"{TITLES[self.name]} raises {first_line(error)}")
        return Missing(first_line(error))


class Reverse(Mode):
    """``jax.vjp``."""

    name = "reverse"
    seed_name = "cotangent"

    @staticmethod
    def differentiate(f: Function, leaves: Arrays, seed: Arrays) -> tuple[Arrays, Arrays]:
        value, backward = jax.vjp(_marking_rule_errors(f), leaves)
        try:
            return value, backward(cast_like(seed, value))[0]
        except Exception as error:
            raise _RuleError(first_line(error)) from error

    @property
    def seed_layout(self) -> Layout:
        return self.checked.outputs

    def seeds(self, tangents: Sequence[Direction]) -> Sequence[Direction]:
        return self.checked.cotangents

    def readers(self, tangents: Sequence[Direction]) -> Sequence[Direction]:
        return tangents

    def by_seed(self, table: np.ndarray) -> np.ndarray:
        return table

    def encode(self, seed: Leaves) -> list[np.ndarray]:
        return self.checked.outputs.join_cotangent(seed)

    def decode(self, product: Arrays) -> Leaves:
        return self.checked.inputs.split_cotangent(product)

    def derivative(self) -> Derivative:
        def rows(runner: Runner, point: Point) -> list[Leaves]:
            seeds = (cotangent.dense(self.seed_layout) for cotangent in self.checked.cotangents)
            return [self.apply(runner, point, seed)[1] for seed in seeds]

        def native_rows(point: Point) -> list[Leaves]:
            # At the parameters it is the very number that jax.grad gives, which jit may change.
            is_affordable = len(self.checked.cotangents) <= _MOST_EAGER_CALLS
            runner = self.eager if is_affordable and not point else self._program.compiled
            return rows(runner, point)

        best = ByRows(self.dtype, functools.partial(rows, self.best))
        return Derivative(best, ByRows(self.native_dtype, native_rows))


class Forward(Mode):
    """``jax.jvp``."""

    name = "forward"
    seed_name = "tangent"

    @staticmethod
    def differentiate(f: Function, leaves: Arrays, seed: Arrays) -> tuple[Arrays, Arrays]:
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        return jax.jvp(_marking_rule_errors(f), (leaves,), (cast_like(seed, leaves),))

    @property
    def seed_layout(self) -> Layout:
        return self.checked.inputs

    def seeds(self, tangents: Sequence[Direction]) -> Sequence[Direction]:
        return tangents

    def readers(self, tangents: Sequence[Direction]) -> Sequence[Direction]:
        return self.checked.cotangents

    def by_seed(self, table: np.ndarray) -> np.ndarray:
        return table.T

    def encode(self, seed: Leaves) -> list[np.ndarray]:
        return self.checked.inputs.join(seed)

    def decode(self, product: Arrays) -> Leaves:
        return self.checked.read(product)

    def derivative(self) -> Derivative:
        def column(runner: Runner, point: Point, tangent: Direction) -> np.ndarray:
            _, product = self.apply(runner, point, tangent.dense(self.seed_layout))
            return project(product, self.checked.cotangents)

        def native_column(point: Point, tangent: Direction) -> np.ndarray:
            if len(self.checked.tangents) <= _MOST_EAGER_CALLS and not point:
                return column(self.eager, point, tangent)
            return column(self._program.compiled, point, tangent)

        best: Jacobian = ByColumns(self.dtype, functools.partial(column, self.best))
        return Derivative(best, ByColumns(self.native_dtype, native_column))


def cast_like(arrays: Arrays, examples: Arrays) -> Arrays:
    """New arrays, each in the dtype of its example."""
    pairs = zip(arrays, examples, strict=True)
    return [jnp.array(array, jnp.result_type(example)) for array, example in pairs]


def is_unsupported(error: Exception) -> bool:
    """Whether it is JAX's way of saying that it has no rule, and not the error of a rule."""
    error = original_error(error)
    if _NO_SUCH_MODE.search(str(error)):
        return True
    return isinstance(error, NotImplementedError) and not _raised_outside_jax(error)


def _cast_below_float32(checked: CheckedFunction) -> np.dtype:
    """The dtype of such a cast in a function that cannot be traced; float64 if none is seen.

    A Python branch prevents a trace of ``f``, but not one of its backward pass.
    """
    try:
        leaves = [jnp.array(leaf) for leaf in checked.inputs.float_leaves]
        value, backward = jax.vjp(checked.flat, leaves)
        dtype = _jaxprs.narrowest_dtype(jax.make_jaxpr(backward)(value).jaxpr)
    except Exception:  # a rule in NumPy, or no reverse mode
        return FLOAT64
    return dtype if is_below_float32(dtype) else FLOAT64


def _marking_rule_errors(f: Function) -> Function:
    """``f``, raising a ``_RuleError`` for an error from a custom rule.

    Only here, inside the transformation, does a traceback still hold JAX's own frames.
    """

    def marked(leaves: Arrays) -> Arrays:
        try:
            return f(leaves)
        except _NEEDS_A_VALUE:
            raise
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            if any(_is_rule_call(frame) for frame, _ in frames):
                raise _RuleError(first_line(error)) from error
            raise

    return marked


def _is_rule_call(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").endswith(".custom_derivatives")


def original_error(error: Exception) -> Exception:
    """The error as a rule or JAX raised it."""
    while isinstance(error, _RuleError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    return error


def _raised_outside_jax(error: Exception) -> bool:
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or last.tb_frame.f_globals.get("__name__", "").startswith("jax."):
        return False
    # JAX strips its own frames from a traceback, which then ends at a call and not at a raise.
    instruction = last.tb_frame.f_code.co_code[last.tb_lasti]
    return dis.opname[instruction] == "RAISE_VARARGS"
