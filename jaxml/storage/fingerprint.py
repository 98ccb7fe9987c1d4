"""A digest of data, options and code that is the same in every process.

Checkpoints hold these digests, so a change in what is hashed would refuse those that exist.
"""

import functools
import hashlib
import numbers
import types
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.containers import Learned
from jaxml.core.types import LaterOption, is_later

# The globals that count as a function's own. A list or a dict may be a log that it appends to.
_CONSTANT_KINDS = (numbers.Number, str, tuple, np.ndarray, Array)


def fingerprint(value: object) -> str:
    """Equal for equal values. A user's function counts by its code and the values it reads."""
    digest = hashlib.sha256()
    for part in _parts(value, ancestors=()):
        digest.update(part)
    return digest.hexdigest()


def _parts(value: object, ancestors: tuple[int, ...]) -> Iterator[bytes | memoryview]:
    """What to hash. ``ancestors`` are the ids of what holds the value, so that a cycle ends."""
    if isinstance(value, Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, Array) and not value.is_fully_addressable:
        value = [shard.data for shard in value.addressable_shards]

    if isinstance(value, Array | np.ndarray) and value.dtype != object:
        yield _word(f"{value.dtype}{value.shape}")
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        # 1 and 1.0 are one option, but a huge integer keeps its digits.
        fits_a_float = float(value) == value
        yield _word(repr(float(value) if fits_a_float else value))
    elif value is None or isinstance(value, str | bytes | bool | complex | range):
        yield _word(repr(value))
    elif id(value) not in ancestors:
        name, contents = _name_and_contents(value)
        yield _word(f"{name}{len(contents)}")
        for content in contents:
            yield from _parts(content, (*ancestors, id(value)))


def _word(text: str) -> bytes:
    return f"{text};".encode()


def _name_and_contents(value: object) -> tuple[str, Sequence[object]]:
    if isinstance(value, list | tuple | np.ndarray):
        return "list", [each for each in value if not isinstance(each, LaterOption)]
    if isinstance(value, dict):
        return "dict", sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, set | frozenset):
        return "set", sorted(map(fingerprint, value))
    if isinstance(value, functools.partial):
        return "partial", [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return "method", [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return "code", [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType | type):
        return value.__name__, []
    if hasattr(value, "__wrapped__"):
        return "wrapper", [value.__wrapped__]
    if isinstance(value, types.FunctionType):
        return _function_name_and_contents(value)
    return getattr(value, "__name__", type(value).__name__), [_attributes(value)]


def _attributes(value: object) -> dict[str, object] | None:
    if not hasattr(value, "__dict__"):
        return None
    kept = {name: content for name, content in vars(value).items() if not is_later(content)}
    if isinstance(value, Learned):
        # Column names change no number, and parameters in older checkpoints have none.
        kept.pop("column_names", None)
    return kept


def _function_name_and_contents(function: types.FunctionType) -> tuple[str, Sequence[object]]:
    # The library's own functions count by name, so that a later release can resume.
    if str(function.__module__).startswith("jaxml."):
        return f"{function.__module__}.{function.__qualname__}", []
    code = function.__code__
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    read = [function.__globals__.get(name) for name in _global_names(code)]
    own = [x for x in read if isinstance(x, _CONSTANT_KINDS) or _is_helper(x, function)]
    return "function", [code, function.__defaults__, function.__kwdefaults__, captured, own]


def _global_names(code: types.CodeType) -> Iterator[str]:
    """Those that the code may read, in the functions nested in it too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _is_helper(other: object, function: types.FunctionType) -> bool:
    """Whether ``other`` is code from the function's own module."""
    return callable(other) and getattr(other, "__module__", None) == function.__module__
