"""Running jaxml's own arithmetic as it was written, whatever rules the user has set for theirs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
from jax.sharding import AbstractMesh, PartitionSpec

from jaxml.core.types import PyTree

T = TypeVar("T")


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """NumPy's broadcasting and JAX's usual mixing of dtypes, as a context or a decorator.

    A rule for ``vmap`` or a derivative is traced after its function has returned, so one that
    broadcasts needs this for itself.
    """
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def with_automatic_sharding(function: Callable[..., T]) -> Callable[..., T]:
    """``function`` of arrays, with XLA placing every value even on a mesh of explicit axes.

    Such a mesh, which ``jax.make_mesh`` gives by default, wants each gather and product annotated.
    """

    @functools.wraps(function)
    def placed(*args: PyTree) -> T:
        mesh = _explicit_mesh(args)
        if mesh is None:
            return function(*args)
        with jax.sharding.use_abstract_mesh(mesh):
            automatic = jax.sharding.auto_axes(
                function, axes=mesh.explicit_axes, out_sharding=PartitionSpec()
            )
            return automatic(*args)

    return placed


def _explicit_mesh(args: PyTree) -> AbstractMesh | None:
    meshes = [jax.sharding.get_abstract_mesh()]
    meshes += [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args)]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)
