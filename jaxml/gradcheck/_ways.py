"""The derivatives under test: the user's own, and autodiff in each mode."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.gradcheck._layout import Probe, epsilon, narrowest
from jaxml.gradcheck._running import Precision, Runner, first_line
from jaxml.gradcheck._subject import Subject

Moved = Mapping[int, np.ndarray]
# For each view, the gradient as a list of leaves.
Gradients = list[list[np.ndarray]]

_JITTERS = 3


class Transposed(Exception):
    """A leaf of the user's gradient has its last two axes swapped. It holds the leaf's number."""


@dataclasses.dataclass
class Way:
    """One way to a derivative, in one precision.

    It gives whole ``gradients`` or, as forward mode does, only the slope ``along`` one probe.
    """

    dtype: np.dtype
    gradients: Callable[[Moved], Gradients] | None = None
    along: Callable[[Moved, Probe], list[float]] | None = None

    @functools.cached_property
    def here(self) -> Gradients | None:
        """The gradients at the point itself."""
        return self.gradients({}) if self.gradients else None

    def values(self, probes: Sequence[Probe], moved: Moved | None = None) -> np.ndarray:
        """The derivative of each view along each probe: shape ``(views, probes)``."""
        if self.along:
            return np.transpose([self.along(moved or {}, probe) for probe in probes])
        assert self.gradients
        return project(self.gradients(moved) if moved else self.here or [], probes)


def project(gradients: Gradients, probes: Sequence[Probe]) -> np.ndarray:
    """Each gradient along each probe."""
    return np.array([[probe.dot(gradient) for probe in probes] for gradient in gradients])


@dataclasses.dataclass
class Contestant:
    """A way in the ``best`` precision in which it runs, and in the caller's ``native`` one."""

    best: Way
    native: Way
    movable: bool = True


def contestants(subject: Subject, gradient: Any) -> dict[str, Contestant]:
    """Every way that exists, by name: ``"gradient"``, ``"reverse"`` and ``"forward"``."""
    found = {}
    if callable(gradient):
        found["gradient"] = _in_both_precisions(subject, functools.partial(_by_hand, gradient))
    elif gradient is not None:
        blocks = _blocks(subject, gradient)
        way = _from_blocks(subject, blocks, lambda _: blocks, subject.native_dtype)
        found["gradient"] = Contestant(way, way, movable=False)
    errors = {}
    for name, make in {"reverse": _reverse, "forward": _forward}.items():
        try:
            if subject.repeatable:
                found[name] = _in_both_precisions(subject, make)
        except Exception as error:  # JAX has no one exception for a mode that does not exist
            errors[name] = error
    if not found:
        cause = errors.get("reverse")
        why = first_line(cause) if cause else subject.notes[0]
        raise ValueError(f"JAX cannot differentiate f ({why}). Pass its gradient.") from cause
    if len(errors) == 2:
        errors = {"reverse and forward": errors["reverse"]}
    subject.notes += [f"{n} mode autodiff is skipped ({first_line(e)})" for n, e in errors.items()]
    return found


def rounding(
    subject: Subject,
    found: dict[str, Contestant],
    probes: Sequence[Probe],
    rng: np.random.Generator,
) -> np.ndarray | None:
    """How far rounding in the caller's precision moves each derivative; None if unknowable."""
    movable = [each for each in found.values() if each.movable]
    measured = [each for each in movable if each.best.gradients] or movable
    samples = []
    for _ in range(_JITTERS if measured else 0):
        moved = {}
        for leaf, value in enumerate(subject.inputs.values):
            jitter = 4 * epsilon(subject.native_dtype) * rng.uniform(-1, 1, value.shape)
            given = subject.inputs.given[subject.inputs.floats[leaf]]
            moved[leaf] = np.asarray(value * (1 + jitter), getattr(given, "dtype", float))
        for each in measured:
            # With more digits to hand, the change that the jitter really causes can be left out.
            finer = each.best.dtype != each.native.dtype
            truth = each.best.values(probes, moved if finer else None)
            samples.append(np.abs(each.native.values(probes, moved) - truth))
    return np.nan_to_num(samples, posinf=0).max(axis=0) if samples else None


def _in_both_precisions(subject: Subject, make: Callable[[Subject, Precision], Way]) -> Contestant:
    native = make(subject, subject.native)
    if not subject.working.wide or native.dtype == float:
        return Contestant(native, native)
    try:
        return Contestant(make(subject, subject.working), native)
    except Exception:  # float32 is written into it, so it is judged as it is
        return Contestant(native, native)


def _dtype(subject: Subject, precision: Precision) -> np.dtype:
    return subject.dtype if precision.wide else subject.native_dtype


def _reverse(subject: Subject, precision: Precision) -> Way:
    def pull_back(leaves: list[Any], cotangents: list[Any]) -> list[Any]:
        results, backward = jax.vjp(subject.flat, leaves)
        return backward(_like(cotangents, results))[0]

    views = [view.dense(subject.outputs) for view in subject.views]
    run = Runner(pull_back, subject.inputs, precision, views[0], may_compile=True)

    def gradients(moved: Moved) -> Gradients:
        return [[np.asarray(leaf, np.float64) for leaf in run(moved, view)] for view in views]

    return Way(_dtype(subject, precision), gradients)


def _forward(subject: Subject, precision: Precision) -> Way:
    def push_forward(leaves: list[Any], tangents: list[Any]) -> list[Any]:
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        return jax.jvp(subject.flat, (leaves,), (_like(tangents, leaves),))[1]

    first = subject.probes[0].dense(subject.inputs)
    run = Runner(push_forward, subject.inputs, precision, first, may_compile=True)

    def along(moved: Moved, probe: Probe) -> list[float]:
        changes = [np.asarray(x, np.float64) for x in run(moved, probe.dense(subject.inputs))]
        return [view.dot(changes) for view in subject.views]

    return Way(_dtype(subject, precision), along=along)


def _like(leaves: list[Any], examples: list[Any]) -> list[Any]:
    return [jnp.asarray(x, jnp.result_type(e)) for x, e in zip(leaves, examples, strict=True)]


def _by_hand(gradient: Callable[[Any], Any], subject: Subject, precision: Precision) -> Way:
    run = Runner(
        lambda leaves: _blocks(subject, gradient(subject.inputs.tree(leaves))),
        subject.inputs,
        precision,
        may_compile=subject.repeatable,
    )
    return _from_blocks(subject, run.first, run, _dtype(subject, precision))


def _blocks(subject: Subject, jacobian: Any) -> list[list[Any]]:
    """The Jacobian's block for each leaf of the result and each leaf of the parameters."""
    try:
        return [subject.inputs.leaves(row) for row in subject.outputs.leaves(jacobian)]
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"the derivative given has the structure {jax.tree.structure(jacobian)}, but params "
            f"has {subject.inputs.structure}. Shape it as jax.grad or jax.jacobian would."
        ) from error


def _is_real(block: Any) -> bool:
    dtype = np.asarray(block).dtype
    return dtype.kind in "biu" or jnp.issubdtype(dtype, jnp.floating)


def _from_blocks(
    subject: Subject, first: list[list[Any]], blocks: Callable[[Moved], Any], dtype: np.dtype
) -> Way:
    for result, row in zip(subject.outputs.values, first, strict=True):
        for leaf, (value, block) in enumerate(zip(subject.inputs.values, row, strict=True)):
            shape, wanted = np.shape(block), result.shape + value.shape
            given = f"the derivative given for params{subject.inputs.paths[leaf]}"
            if not _is_real(block):
                kind = block.dtype if hasattr(block, "dtype") else type(block).__name__
                raise ValueError(f"{given} must be an array of real numbers, not {kind}.")
            if subject.outputs.size == 1 and shape == value.shape:
                continue
            if shape != wanted and len(wanted) > 1 and shape == (*wanted[:-2], *wanted[:-3:-1]):
                raise Transposed(leaf)
            if shape != wanted:
                raise ValueError(f"{given} is of shape {shape}, not of shape {wanted}.")

    def seen_by(view: Probe, leaf: int, block: Any) -> np.ndarray:
        value = subject.inputs.values[leaf]
        matrix = np.asarray(block, np.float64).reshape(-1, value.size)
        return (view.weights @ matrix[view.span]).reshape(value.shape)

    def gradients(moved: Moved) -> Gradients:
        rows = blocks(moved)
        return [[seen_by(view, *x) for x in enumerate(rows[view.leaf])] for view in subject.views]

    dtypes = [np.asarray(block).dtype for row in first for block in row]
    return Way(narrowest(dtype, *(d for d in dtypes if jnp.issubdtype(d, jnp.floating))), gradients)
