"""A pytree as JSON and a set of plain arrays, and back."""

import dataclasses
import math
import struct
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.core.containers import CONTAINERS
from jaxml.core.fit import Status


def _one_level(node: Any) -> tuple[dict[str, Any], Any]:
    """A pytree node's children by their paths, and its structure."""
    pairs, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    return {jax.tree_util.keystr(path): child for path, child in pairs}, structure


def _name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _is_kept(field: dataclasses.Field, value: object) -> bool:
    """A fit without column names is written as it was before there were any."""
    return not field.metadata.get("host_only") or getattr(value, field.name) is not None


class Writer:
    """Turns values into JSON, and collects their arrays. ``place`` is for messages."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names = {kind: name for name, kind in CONTAINERS.items()}

    def write(self, value: Any, place: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is float:
            return {"type": "float", "bits": struct.pack(">d", value).hex()}
        if kind is Status:
            return {"type": "status", "name": value.name}
        if kind is np.ndarray and value.dtype == object:
            items = self._each(value.flat, place)
            return {"type": "objects", "shape": value.shape, "items": items}
        if isinstance(value, jax.Array | np.ndarray | np.generic) and not np.ma.isMA(value):
            return self._array(value, place)
        if kind in (list, tuple):
            return {"type": kind.__name__, "items": self._each(value, place)}
        if kind is dict:
            items = [self.write(item, f"{place}[{key!r}]") for key, item in value.items()]
            return {"type": "dict", "keys": self._each(value, place), "items": items}
        if kind in self._names:
            names = [field.name for field in dataclasses.fields(value) if _is_kept(field, value)]
            fields = {name: self.write(getattr(value, name), f"{place}.{name}") for name in names}
            return {"type": "container", "name": self._names[kind], "fields": fields}
        if not jax.tree_util.all_leaves([value]):
            children = {k: self.write(x, place + k) for k, x in _one_level(value)[0].items()}
            return {"type": "class", "name": kind.__name__, "fields": children}
        if callable(value):
            return {"type": "function", "name": _name(value)}
        raise ValueError(
            f"{place} is a {kind.__name__}, which cannot be saved. Convert it to arrays, or "
            "register its class as a pytree."
        )

    def _each(self, values: Any, place: str) -> list[Any]:
        return [self.write(value, f"{place}[{i}]") for i, value in enumerate(values)]

    def _array(self, value: Any, place: str) -> dict[str, Any]:
        if isinstance(value, jax.core.Tracer):
            raise ValueError(f"{place} is being traced. Save it outside jit, vmap and grad.")
        node = {"type": "scalar" if isinstance(value, np.generic) else "numpy"}
        if isinstance(value, jax.Array):
            node = {"type": "jax"}
            if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
                node = {"type": "key", "impl": str(jax.random.key_impl(value))}
                value = jax.random.key_data(value)
        array, entry = np.asarray(value), f"array{len(self.arrays)}"
        # NumPy's format has no name for bfloat16 and its like.
        if array.dtype.isbuiltin == 2:
            node["dtype"], array = array.dtype.name, array.view(f"u{array.itemsize}")
        self.arrays[entry] = array
        return node | {"entry": entry}


class Reader:
    """The inverse of ``Writer``, which walks ``like`` alongside."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays, self.kept_wide = arrays, False

    def read(self, node: Any, like: Any, place: str) -> Any:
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
                pairs = zip(self._each(node["keys"], None, place), node["items"], strict=True)
                like = like if isinstance(like, dict) else {}
                return {k: self.read(x, like.get(k), f"{place}[{k!r}]") for k, x in pairs}
            case "container":
                return self._container(node, like, place)
            case "class":
                return self._own_class(node, like, place)
            case "function" if callable(like):
                return like
        raise _needs_like(node, place)

    def _each(self, nodes: list[Any], like: Any, place: str) -> list[Any]:
        likes = dict(enumerate(like)) if isinstance(like, list | tuple) else {}
        return [self.read(node, likes.get(i), f"{place}[{i}]") for i, node in enumerate(nodes)]

    def _array(self, node: dict[str, Any]) -> Any:
        array = self.arrays[node["entry"]]
        array = array.view(jnp.dtype(node["dtype"])) if "dtype" in node else array
        if node["type"] == "key":
            return jax.random.wrap_key_data(jnp.asarray(array), impl=node["impl"])
        if node["type"] == "scalar":
            return array[()]
        if node["type"] == "jax":
            if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
                return jax.device_put(array)
            self.kept_wide = True
        return array

    def _container(self, node: dict[str, Any], like: Any, place: str) -> Any:
        kind = CONTAINERS.get(node["name"])
        if kind is None or node["fields"].keys() - {x.name for x in dataclasses.fields(kind)}:
            raise ValueError(f"{place} is a {node['name']} from a newer jaxml. Upgrade jaxml.")
        fields = node["fields"].items()
        return kind(**{k: self.read(x, getattr(like, k, None), f"{place}.{k}") for k, x in fields})

    def _own_class(self, node: dict[str, Any], like: Any, place: str) -> Any:
        if type(like).__name__ != node["name"]:
            raise _needs_like(node, place)
        children, structure = _one_level(like)
        if children.keys() != node["fields"].keys():
            raise ValueError(
                f"{place} was saved with the fields {list(node['fields'])}, but like has "
                f"{list(children)}."
            )
        return structure.unflatten(
            self.read(node["fields"][k], child, place + k) for k, child in children.items()
        )


def _needs_like(node: dict[str, Any], place: str) -> ValueError:
    return ValueError(
        f"{place} is the {node['type']} {node['name']}, which a file cannot hold. Pass like=, a "
        "tree of the same structure with one in that place."
    )
