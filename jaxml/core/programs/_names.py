"""Names for static values that mean the same in every process. A user's code has none."""

import dataclasses
import enum
import functools
import hashlib
import types
from collections.abc import Iterable

import jax
import numpy as np
from jax.extend.core import Jaxpr
from jax.tree_util import PyTreeDef

from jaxml.core.programs._traces import constant_text, digest_of
from jaxml.core.types import LaterOption

# The packages whose source or version is in every key, so that a name fixes what their code does.
_PINNED_PACKAGES = ("jaxml", "optax", "builtins")
_PLAIN = (type(None), bool, int, float, str, bytes, LaterOption)


class _UnnamedError(Exception):
    """The value may behave differently tomorrow under the same name."""


class NamedOnce:
    """The base of an immutable dataclass that is large enough to be worth naming only once."""

    @functools.cached_property
    def _stable_name(self) -> str | None:
        try:
            return hashlib.sha256(_name_by_fields(self).encode()).hexdigest()
        except _UnnamedError:
            return None


def name_of(value: object) -> str | None:
    """Text that is equal for equal values; None if any part is a user's function or class."""
    try:
        return _name(value)
    except (_UnnamedError, RecursionError):
        return None


def _name(value: object) -> str:
    if type(value) in _PLAIN or isinstance(value, np.dtype | np.generic):
        return repr(value)
    if type(value) is tuple and set(map(type, value)) == {int}:
        return repr(value)  # It may have an entry for each of a million columns.
    if isinstance(value, tuple | list):
        return _class_name(type(value)) + _names(value)
    if isinstance(value, PyTreeDef):
        return _structure_name(value)
    if isinstance(value, types.FunctionType):
        return _function_name(value)
    if isinstance(value, NamedOnce):
        if value._stable_name is None:
            raise _UnnamedError
        return value._stable_name
    if isinstance(value, dict):
        return _class_name(type(value)) + _names(value.items())
    if isinstance(value, functools.partial):
        return "partial" + _names([value.func, value.args, value.keywords])
    if isinstance(value, types.MethodType):
        return "method" + _names([value.__func__, value.__self__])
    if isinstance(value, types.ModuleType):
        _require_pinned(value.__name__)
        return value.__name__
    if isinstance(value, type):
        return _class_name(value)
    if isinstance(value, enum.Enum):
        return f"{_class_name(type(value))}.{value.name}"
    if isinstance(value, jax.Device):
        return f"{value.platform}:{value.id}"
    if isinstance(value, np.ndarray) and value.dtype != object:
        return constant_text(value)
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
        return constant_text(value)
    if isinstance(value, Jaxpr):
        digest = digest_of(value)
        if not digest.objects:
            return digest.text
    if dataclasses.is_dataclass(value):
        return _name_by_fields(value)
    raise _UnnamedError


def _names(values: Iterable[object]) -> str:
    return f"({','.join(map(_name, values))})"


def _require_pinned(module: str) -> None:
    if module.partition(".")[0] not in _PINNED_PACKAGES:
        raise _UnnamedError


def _class_name(kind: type) -> str:
    if kind is not jax.tree_util.Partial:
        _require_pinned(kind.__module__)
    return f"{kind.__module__}.{kind.__qualname__}"


def _name_by_fields(value: object) -> str:
    fields = dataclasses.fields(value)  # type: ignore[arg-type]
    return _class_name(type(value)) + _names(getattr(value, field.name) for field in fields)


def _function_name(function: types.FunctionType) -> str:
    # functools.wraps copies __module__ and __qualname__, but not the globals or the code.
    module = function.__globals__.get("__name__", "")
    _require_pinned(module)
    code = function.__code__
    # Only their places on the line tell two lambdas apart.
    place = list(code.co_positions()) if code.co_name == "<lambda>" else code.co_firstlineno
    name = f"{module}.{code.co_qualname}@{place}"
    if "<locals>" not in code.co_qualname:
        return name
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    return name + _names([captured, function.__defaults__, function.__kwdefaults__])


@functools.lru_cache(maxsize=1024)
def _structure_name(structure: PyTreeDef) -> str:
    return _name(structure.node_data()) + _names(structure.children())
