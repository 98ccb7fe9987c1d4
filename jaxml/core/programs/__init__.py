"""Compiled programs: made once, kept on disk between processes, and bounded in memory.

:func:`run` stands in for ``jax.jit``. Arrays among the arguments are traced, and every other leaf
is static. A call on concrete arrays looks for its program in memory, then on disk, and only then
compiles. A call under ``jit``, ``vmap`` or ``grad`` is an ordinary ``jit`` call.

jaxml's own code is known by its name, so a program that holds nothing else is found without
tracing. A user's code may read anything, so it is traced on each call, and known by that trace.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

from jaxml.core.programs import _memory
from jaxml.core.programs._call import Call, inside_program, is_array, is_traced, tracing_program
from jaxml.core.programs._compiling import Program, program_for, trace_digest, trace_version
from jaxml.core.programs._executable import WAITS
from jaxml.core.programs._names import NamedOnce, name_of
from jaxml.core.programs._traces import Digest
from jaxml.core.types import PyTree

__all__ = [
    "Digest",
    "NamedOnce",
    "Program",
    "as_traced",
    "compiled",
    "forget",
    "inside_program",
    "is_array",
    "is_own",
    "is_traced",
    "name_of",
    "program",
    "repeated",
    "run",
    "run_as_jit",
    "run_brief",
    "start",
    "traced_as",
    "tracing_program",
]

A = ParamSpec("A")
T = TypeVar("T")

# Each holds the programs that JAX made of it for vmap or grad, until it is dropped from here.
_MOST_JITTED = 48
_MOST_BRIEF_CELLS = 2**16


def run(function: Callable[A, T], /, *args: A.args, **kwargs: A.kwargs) -> T:
    """The result of ``function(*args, **kwargs)``, compiled.

    It returns when the work is done, so the caller may then refill its arrays. Ctrl-C ends the
    wait.
    """
    call, arrays = Call.of(function, args, kwargs)
    if not is_traced(arrays):
        return program_for(call, arrays)(arrays)
    return _staged(call, arrays)


def run_brief(function: Callable[A, T], /, *args: A.args, **kwargs: A.kwargs) -> T:
    """As :func:`run`, for work that takes milliseconds if the arrays are small.

    Compiling is then all of the wait, so it is done in the quickest way.
    """
    call, arrays = Call.of(function, args, kwargs)
    if is_traced(arrays):
        return _staged(call, arrays)
    is_small = sum(array.size for array in arrays) <= _MOST_BRIEF_CELLS
    return program_for(call, arrays, hasty=is_small)(arrays)


def run_as_jit(function: Callable[A, T], /, *args: A.args, **kwargs: A.kwargs) -> T:
    """As :func:`run`, but concrete calls trace a user's code once for each shape, as ``jit`` does.

    It is for a function that jaxml hands to the user, to call at every step of a loop.
    """
    call, arrays = Call.of(function, args, kwargs)
    if is_traced(arrays):
        return _staged(call, arrays)
    shapes = tuple(array.shape for array in arrays)
    result, _ = jax.block_until_ready(_jitted(call, "first trace", shapes)(arrays))
    return result


def program(function: Callable[A, T]) -> Callable[A, T]:
    """A decorator that makes each call go through :func:`run`."""

    @functools.wraps(function)
    def compiled_function(*args: A.args, **kwargs: A.kwargs) -> T:
        return run(function, *args, **kwargs)

    return compiled_function


def compiled(function: Callable[..., PyTree], *args: PyTree) -> Program:
    """The program for concrete arguments like these, to measure or to call many times."""
    return program_for(*Call.of(function, args, {}))


def repeated(function: Callable[..., T]) -> Callable[..., T]:
    """``function`` through :func:`run`, for a loop within one public call.

    The first call finds the program, and so traces a user's code. The others must have the same
    shapes and static values.
    """
    found: list[Program] = []

    def call(*args: PyTree) -> T:
        if is_traced(args):
            return run(function, *args)
        if not found:
            found.append(compiled(function, *args))
        return found[0](*args)

    return call


def start(work: Callable[[], T]) -> Callable[[], T]:
    """Begin ``work()``, whose programs do not wait, and give a function that waits for its result.

    The host is free until then, but must not change the arrays that the programs read.
    """
    token = WAITS.set(False)
    try:
        pending = work()
    finally:
        WAITS.reset(token)

    def finish() -> T:
        try:
            return jax.block_until_ready(pending)
        except jax.errors.JaxRuntimeError:
            # Only a call that waits can mend a program that was loaded without its kernels.
            return jax.block_until_ready(work())

    return finish


def traced_as(function: Callable[..., PyTree], *args: PyTree) -> Digest | None:
    """A digest of what ``function(*args)`` computes, constants included.

    It is None if only jaxml's own code takes part.
    """
    call, arrays = Call.of(function, args, {})
    return trace_digest(call, arrays) if call.name is None else None


def as_traced(leaf: object) -> object:
    """A Python number as ``jit`` takes it, so that it is not static. Any other leaf stays."""
    return jax.device_put(leaf) if type(leaf) in (bool, int, float, complex) else leaf


def is_own(value: object) -> bool:
    """Whether a static value holds nothing but plain data and jaxml's own code."""
    return name_of(value) is not None


def forget() -> None:
    """Drop every program from memory. Those on disk stay."""
    _memory.PROGRAMS.clear()
    _jitted.cache_clear()


def _staged(call: Call, arrays: list[jax.Array]) -> PyTree:
    """The result of a call under ``jit``, ``vmap`` or ``grad``."""
    eager = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    if call.name is None and (inside_program() or eager):
        return call(arrays)[0]
    result, finished = _current_jit(call, arrays)(arrays)
    jax.block_until_ready(finished)
    return result


def _current_jit(call: Call, arrays: list[jax.Array]) -> Callable[..., PyTree]:
    """``jit`` answers with an earlier trace, so a user's code gets a new one when it changes."""
    version = call.name or trace_version(call, arrays)
    if version is None:
        return jax.jit(call.as_function())
    return _jitted(call, version, tuple(array.shape for array in arrays))


@functools.lru_cache(maxsize=_MOST_JITTED)
def _jitted(call: Call, version: str, shapes: tuple[tuple[int, ...], ...]) -> Callable[..., PyTree]:
    return jax.jit(call.as_function())
