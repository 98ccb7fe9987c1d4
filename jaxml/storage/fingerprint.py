"""A digest of data, options and code that is the same in every process."""

import functools
import hashlib
import numbers
import types
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_DATA = (numbers.Number, str, tuple, np.ndarray, jax.Array)


def fingerprint(value: Any) -> str:
    """Equal for equal values. A user's function counts by its code and the values it reads."""
    digest = hashlib.sha256()
    for part in _parts(value, ()):
        digest.update(part.encode() + b";" if isinstance(part, str) else part)
    return digest.hexdigest()


def _parts(value: Any, within: tuple[int, ...]) -> Iterator[Any]:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, jax.Array) and not value.is_fully_addressable:
        value = [shard.data for shard in value.addressable_shards]
    if isinstance(value, jax.Array | np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        yield repr(float(value) if float(value) == value else value)
    elif value is None or isinstance(value, str | bytes | bool | complex | range):
        yield repr(value)
    elif id(value) not in within:
        name, contents = _opened(value)
        yield f"{name}{len(contents)}"
        for each in contents:
            yield from _parts(each, (*within, id(value)))


def _opened(value: Any) -> tuple[str, list[Any]]:
    """A name for ``value``, and what it holds."""
    if isinstance(value, list | tuple | np.ndarray):
        return "list", list(value)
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
    if not isinstance(value, types.FunctionType):
        return getattr(value, "__name__", type(value).__name__), [getattr(value, "__dict__", None)]
    # The library's own functions count by name, so that a later release can resume.
    if str(value.__module__).startswith("jaxml."):
        return f"{value.__module__}.{value.__qualname__}", []
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    read = [value.__globals__.get(name) for name in _names(value.__code__)]
    own = [x for x in read if isinstance(x, _DATA) or _beside(x, value)]
    return "function", [value.__code__, value.__defaults__, value.__kwdefaults__, cells, own]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, types.CodeType) else ()


def _beside(other: Any, function: types.FunctionType) -> bool:
    return callable(other) and getattr(other, "__module__", None) == function.__module__
