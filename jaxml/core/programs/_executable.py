"""One XLA executable: compiling it without freezing the process, and turning it into bytes."""

import concurrent.futures
import contextvars
import copyreg
import functools
import math
import pickle
import re
import sys
import threading
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import serialize_executable
from jax.experimental.layout import Layout
from jax.stages import CompilerOptions

from jaxml.core.text import is_watched
from jaxml.core.types import PyTree

_QUIET_SECONDS = 2.0
# What a program costs in memory beyond its own kernels, counted in kernels.
_OVERHEAD_KERNELS = 10

# Whether a call returns only when its work is done.
WAITS = contextvars.ContextVar("waits", default=True)

# JAX 0.12 compares this marker by identity, but pickles a copy. The results of a loaded program
# would then differ in type from all other arrays, and be refused by scan, cond and grad.
copyreg.pickle(type(Layout.AUTO), lambda _: (getattr, (Layout, "AUTO")))


class Executable(NamedTuple):
    """A compiled function of a list of arrays.

    Attributes:
        working_bytes: Its temporary and output memory, by XLA's count if it has one.
        can_be_saved: False if it came from JAX's own cache, after which XLA writes it out without
            its kernels.
    """

    compiled: jax.stages.Compiled
    kernels: int
    working_bytes: int
    can_be_saved: bool = True

    def __call__(self, arrays: Sequence[Array]) -> PyTree:
        outputs = self.compiled(list(arrays))
        # Unlike reading a result, this wait can be interrupted.
        return jax.block_until_ready(outputs) if WAITS.get() else outputs

    def to_bytes(self) -> bytes | None:
        """None for one that cannot be saved, as when it holds a callback."""
        if not self.can_be_saved:
            return None
        try:
            parts = serialize_executable.serialize(self.compiled)
            return pickle.dumps((parts, self.kernels, self.working_bytes))
        except (ValueError, TypeError, AttributeError, RuntimeError, pickle.PicklingError):
            return None

    @classmethod
    def from_bytes(cls, contents: bytes, device: jax.Device) -> "Executable":
        """The inverse of ``to_bytes``."""
        if b"lapack" in contents:
            _load_lapack()
        (payload, in_tree, out_tree), kernels, working_bytes = pickle.loads(contents)
        compiled = serialize_executable.deserialize_and_load(
            payload, in_tree, out_tree, backend=device.client, execution_devices=[device]
        )
        return cls(compiled, kernels, working_bytes, can_be_saved=False)


@functools.cache
def _load_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. Before that, running one crashes."""
    cholesky = functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False)
    jax.jit(cholesky).trace(np.eye(1, dtype=jnp.float32)).lower(lowering_platforms=("cpu",))


def compile_lowered(lowered: jax.stages.Lowered, options: CompilerOptions) -> Executable:
    """Compile on another thread, so that this one can hear Ctrl-C and say why it waits."""
    worker = concurrent.futures.ThreadPoolExecutor(1)
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    future = worker.submit(_compile, lowered, options, x64)
    worker.shutdown(wait=False)
    if not concurrent.futures.wait([future], _QUIET_SECONDS).done and is_watched():
        print("jaxml is compiling; later calls like this one will not wait.", file=sys.stderr)
    return future.result()


def _compile(lowered: jax.stages.Lowered, options: CompilerOptions, x64: bool) -> Executable:
    thread = threading.get_ident()
    cache_hits = []

    def listen(event: str, **_: object) -> None:
        if event == "/jax/compilation_cache/cache_hits" and threading.get_ident() == thread:
            cache_hits.append(event)

    jax.monitoring.register_event_listener(listen)
    try:
        with jax.enable_x64(x64):  # The caller's context is not this thread's.
            compiled = lowered.compile(options or None)
    finally:
        jax.monitoring.unregister_event_listener(listen)
    kernels = (compiled.as_text() or "").count(" fusion(") + _OVERHEAD_KERNELS
    return Executable(compiled, kernels, _working_bytes(lowered, compiled), not cache_hits)


def _working_bytes(lowered: jax.stages.Lowered, compiled: jax.stages.Compiled) -> int:
    if memory := compiled.memory_analysis():
        return memory.temp_size_in_bytes + memory.output_size_in_bytes
    # A backend need not count. One array of each type in the program then stands for its memory.
    array_types = set(re.findall(r"tensor<([\dx]+)x[a-z]+(\d+)>", lowered.as_text()))
    total = 0
    for shape, bits in array_types:
        entries = math.prod(int(length) for length in shape.split("x"))
        total += entries * math.ceil(int(bits) / 8)
    return total
