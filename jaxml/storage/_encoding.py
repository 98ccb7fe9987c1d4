"""A pytree as JSON and a set of plain arrays, and back.

A plain value is written as itself, and anything else as a node: an object with a ``"type"``.
"""

import dataclasses
import math
import struct
import sys
import types
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxml.core.containers import CONTAINERS, names_of, with_names
from jaxml.core.fit import Status
from jaxml.core.types import PyTree

# What its other entries hold depends on its type.
Node: TypeAlias = dict[str, Any]
Encoded: TypeAlias = Node | bool | int | float | str | None

# The value of a dtype's ``isbuiltin`` if another package defines it.
_EXTENSION_DTYPE = 2


class Writer:
    """Turns values into JSON, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._container_names = {kind: name for name, kind in CONTAINERS.items()}

    def write(self, value: PyTree, place: str) -> Encoded:
        """The value as JSON. ``place`` is its path, for messages."""
        # Types are compared exactly, as a subclass would come back as its base.
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float and math.isfinite(value):
            return value
        if kind is float:
            return {"type": "float", "bits": struct.pack(">d", value).hex()}
        if kind is Status:
            return {"type": "status", "name": value.name}
        if kind is np.ndarray and value.dtype == object:
            return {"type": "objects", "shape": value.shape, "items": self._each(value.flat, place)}
        if isinstance(value, Array | np.ndarray | np.generic) and not np.ma.isMaskedArray(value):
            return self._array(value, place)
        if kind in (list, tuple):
            return {"type": kind.__name__, "items": self._each(value, place)}
        if kind is dict:
            items = [self.write(item, f"{place}[{key!r}]") for key, item in value.items()]
            return {"type": "dict", "keys": self._each(value, place), "items": items}
        if kind in self._container_names:
            return self._container(value, place)
        if isinstance(value, types.ModuleType) and _is_model(value):
            return {"type": "module", "name": value.__name__}
        if not jax.tree_util.all_leaves([value]):
            return self._own_class(value, place)
        if callable(value):
            return {"type": "function", "name": getattr(value, "__name__", kind.__name__)}
        raise ValueError(
            f"{place} is a {kind.__name__}, which cannot be saved. Convert it to arrays or text, "
            "or register its class as a pytree. For a pipeline with a step of your own, save its "
            "fit."
        )

    def _each(self, values: Iterable[PyTree], place: str) -> list[Encoded]:
        return [self.write(value, f"{place}[{index}]") for index, value in enumerate(values)]

    def _array(self, value: Array | np.ndarray | np.generic, place: str) -> Node:
        if isinstance(value, jax.core.Tracer):
            raise ValueError(f"{place} is being traced. Save it outside jit, vmap and grad.")
        if isinstance(value, np.generic):
            node = {"type": "scalar"}
        elif isinstance(value, np.ndarray):
            node = {"type": "numpy"}
        elif jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            node = {"type": "key", "impl": str(jax.random.key_impl(value))}
            value = jax.random.key_data(value)
        else:
            node = {"type": "jax"}

        array = np.asarray(value)
        # NumPy's format has no name for bfloat16 and its like, so their bits go as integers.
        if array.dtype.isbuiltin == _EXTENSION_DTYPE:
            node["dtype"] = array.dtype.name
            array = array.view(f"u{array.itemsize}")
        node["entry"] = f"array{len(self.arrays)}"
        self.arrays[node["entry"]] = array
        return node

    def _container(self, value: PyTree, place: str) -> Node:
        fields = {}
        for name, may_be_left_out in _fields(type(value)).items():
            content = getattr(value, name)
            # Leaving out absent column names lets a jaxml that has none open the file.
            if content is None and may_be_left_out:
                continue
            fields[name] = self.write(content, f"{place}.{name}")
        return {"type": "container", "name": self._container_names[type(value)], "fields": fields}

    def _own_class(self, value: PyTree, place: str) -> Node:
        children, _ = _one_level(value)
        fields = {path: self.write(child, place + path) for path, child in children.items()}
        node: Node = {"type": "class", "name": type(value).__name__, "fields": fields}
        # They are not among the children, as flattening drops them.
        if names := names_of(value):
            node["column_names"] = self.write(names, f"{place}.column_names")
        return node


class Reader:
    """The inverse of ``Writer``.

    Attributes:
        kept_wide: Whether a 64-bit array that was JAX's has had to stay NumPy's.
    """

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays = arrays
        self.kept_wide = False

    def read(self, node: Encoded, like: PyTree, place: str) -> PyTree:
        """The value that was written. ``like`` is what the user's own tree has at this place."""
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return struct.unpack(">d", bytes.fromhex(node["bits"]))[0]
            case "status":
                return Status[node["name"]]
            case "jax" | "numpy" | "scalar" | "key":
                return self._array(node)
            case "list":
                return self._each(node["items"], like, place)
            case "tuple":
                return tuple(self._each(node["items"], like, place))
            case "objects":
                items = self._each(node["items"], list(getattr(like, "flat", [])), place)
                return np.fromiter(items, object).reshape(node["shape"])
            case "dict":
                return self._dict(node, like, place)
            case "container":
                return self._container(node, like, place)
            case "module":
                return _model_named(node["name"], place)
            case "class":
                return self._own_class(node, like, place)
            case "function" if callable(like):
                return like
        raise _needs_like(node, place)

    def _each(self, nodes: list[Encoded], like: PyTree, place: str) -> list[PyTree]:
        likes = dict(enumerate(like)) if isinstance(like, list | tuple) else {}
        return [self.read(node, likes.get(i), f"{place}[{i}]") for i, node in enumerate(nodes)]

    def _array(self, node: Node) -> Array | np.ndarray | np.generic:
        array = self._arrays[node["entry"]]
        if "dtype" in node:
            array = array.view(jnp.dtype(node["dtype"]))
        if node["type"] == "numpy":
            return array
        if node["type"] == "scalar":
            return array[()]
        if node["type"] == "key":
            return jax.random.wrap_key_data(jax.device_put(array), impl=node["impl"])
        # With x64 off, JAX would narrow it without a word.
        if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            self.kept_wide = True
            return array
        return jax.device_put(array)

    def _dict(self, node: Node, like: PyTree, place: str) -> dict[PyTree, PyTree]:
        keys = self._each(node["keys"], None, place)
        likes = like if isinstance(like, dict) else {}
        return {
            key: self.read(item, likes.get(key), f"{place}[{key!r}]")
            for key, item in zip(keys, node["items"], strict=True)
        }

    def _container(self, node: Node, like: PyTree, place: str) -> PyTree:
        kind = CONTAINERS.get(node["name"])
        if kind is None or node["fields"].keys() - _fields(kind).keys():
            raise ValueError(f"{place} is a {node['name']} from a newer jaxml. Upgrade jaxml.")
        fields = {
            name: self.read(content, getattr(like, name, None), f"{place}.{name}")
            for name, content in node["fields"].items()
        }
        return kind(**fields)

    def _own_class(self, node: Node, like: PyTree, place: str) -> PyTree:
        if type(like).__name__ != node["name"]:
            raise _needs_like(node, place)
        likes, structure = _one_level(like)
        if likes.keys() != node["fields"].keys():
            raise ValueError(
                f"{place} was saved with the fields {list(node['fields'])}, but like has "
                f"{list(likes)}."
            )
        children = [self.read(node["fields"][path], x, place + path) for path, x in likes.items()]
        names = self.read(node.get("column_names"), None, f"{place}.column_names")
        return with_names(structure.unflatten(children), names)


def _fields(kind: PyTree) -> dict[str, bool]:
    """The fields of a dataclass or named tuple, and whether only the host reads each."""
    if not dataclasses.is_dataclass(kind):
        return dict.fromkeys(kind._fields, False)
    return {field.name: "host_only" in field.metadata for field in dataclasses.fields(kind)}


def _is_model(module: types.ModuleType) -> bool:
    return module.__name__.startswith("jaxml.") and hasattr(module, "SPEC")


def _model_named(name: str, place: str) -> types.ModuleType:
    # Importing jaxml imports every model, so a file need never cause an import.
    module = sys.modules.get(name)
    if module is None or not _is_model(module):
        raise ValueError(f"{place} is {name}, which is no model of this jaxml. Upgrade jaxml.")
    return module


def _one_level(parent: PyTree) -> tuple[dict[str, PyTree], PyTreeDef]:
    """A pytree's own children by their paths, and its structure down to them."""
    pairs, structure = jax.tree.flatten_with_path(parent, is_leaf=lambda x: x is not parent)
    return {jax.tree_util.keystr(path): child for path, child in pairs}, structure


def _needs_like(node: Node, place: str) -> ValueError:
    return ValueError(
        f"{place} is the {node['type']} {node['name']}, which a file cannot hold. Pass like=, a "
        "tree of the same structure with one in that place."
    )
