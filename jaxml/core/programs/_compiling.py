"""Finding the program for a concrete call: in memory, on disk, or by compiling it."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence

import jax
import jaxlib.version
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.stages import CompilerOptions
from jax.tree_util import PyTreeDef

from jaxml.core.devices import default_device
from jaxml.core.programs import disk, environment
from jaxml.core.programs._call import Call, is_array, tracing_program
from jaxml.core.programs._executable import Executable, compile_lowered
from jaxml.core.programs._memory import PROGRAMS
from jaxml.core.programs._traces import Digest, constant_text, digest_of
from jaxml.core.types import PyTree

Function = Callable[[Sequence[Array]], PyTree]


@dataclasses.dataclass
class _Source:
    """What a program is compiled from.

    Attributes:
        objects: Those that ``name`` knows only by address. Such a program stays in this process.
        hasty: Whether a quick compilation matters more than a quick run.
    """

    function: Function
    name: str
    hasty: bool
    objects: tuple[object, ...] = ()


@dataclasses.dataclass
class Program:
    """A compiled call. It takes the arguments that it was made for, or others of their shapes.

    Attributes:
        constants, result: The arrays that a user's code read, and the structure of its result.
    """

    source: _Source
    executable: Executable
    constants: Sequence[Array] = ()
    result: PyTreeDef | None = None

    @property
    def working_bytes(self) -> int:
        """Its temporary and output memory, by XLA's count."""
        return self.executable.working_bytes

    @property
    def result_shapes(self) -> PyTree:
        """Its result, with a ``ShapeDtypeStruct`` for each array."""
        shapes = self._result_of(self.executable.compiled.out_info)
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)

    def __call__(self, *args: PyTree) -> PyTree:
        arrays = [*self.constants, *filter(is_array, jax.tree.leaves(args))]
        try:
            outputs = self.executable(arrays)
        except jax.errors.JaxRuntimeError as error:
            # XLA finds that a loaded program lacks a kernel only when it comes to run it.
            if "NOT_FOUND" not in str(error):
                raise
            self.executable = _executable(self.source, arrays, afresh=True)
            outputs = self.executable(arrays)
        return self._result_of(outputs)

    def _result_of(self, outputs: PyTree) -> PyTree:
        if self.result is not None:
            outputs = jax.tree.unflatten(self.result, outputs)
        result, _finished = outputs
        return result


def program_for(call: Call, arrays: Sequence[Array], hasty: bool = False) -> Program:
    """The program for this call on arrays like these."""
    if call.name is not None:
        source = _Source(call.as_function(), call.name, hasty)
        return Program(source, _executable(source, arrays))
    trace, result = _trace(call, arrays)
    jaxpr, constants = trace.jaxpr, list(trace.consts)

    # The constants are arguments, so a change in an array that the user's code reads is seen
    # without compiling again.
    def replay(inputs: Sequence[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(jaxpr, inputs[: len(constants)], *inputs[len(constants) :])

    digest = digest_of(jaxpr)
    source = _Source(replay, digest.name, hasty, digest.objects)
    return Program(source, _executable(source, [*constants, *arrays]), constants, result)


def trace_digest(call: Call, arrays: Sequence[Array]) -> Digest:
    """A digest of the trace and its constants."""
    trace, _ = _trace(call, arrays)
    return _with_constants(trace)


def trace_version(call: Call, arrays: Sequence[Array]) -> str | None:
    """A name for it in this process. None if the call reads a tracer that is no argument."""
    trace, _ = _trace(call, arrays)
    if any(isinstance(constant, jax.core.Tracer) for constant in trace.consts):
        return None
    return _with_constants(trace).name


def _with_constants(trace: ClosedJaxpr) -> Digest:
    digest = digest_of(trace.jaxpr)
    parts = [digest.text, *map(constant_text, trace.consts)]
    return digest._replace(text=hashlib.sha256(" ".join(parts).encode()).hexdigest())


def _trace(call: Call, arrays: Sequence[Array]) -> tuple[ClosedJaxpr, PyTreeDef]:
    with tracing_program():
        trace, shapes = jax.make_jaxpr(call.as_function(), return_shape=True)(list(arrays))
    return trace, jax.tree.structure(shapes)


def _executable(source: _Source, arrays: Sequence[Array], afresh: bool = False) -> Executable:
    key = (source.name, source.hasty, tuple(map(_signature, arrays)), environment.settings())
    if not afresh and (held := PROGRAMS.get(key)):
        return held[0]

    devices = _devices(arrays)
    folder = disk.usable_directory() if len(devices) == 1 and not source.objects else None
    disk_key = f"{key} {environment.machine(devices[0])}"
    executable = None
    if folder and not afresh:
        executable = _loaded(disk.read(folder, disk_key), devices[0])
    if executable is None:
        with tracing_program():
            lowered = jax.jit(source.function).lower(list(arrays))
        executable = compile_lowered(lowered, _compiler_options(source, devices[0]))
        if folder and (contents := executable.to_bytes()):
            disk.write(folder, disk_key, contents)
    # The objects are held so that no other takes an address that is in the key.
    PROGRAMS.put(key, (executable, source.objects), executable.kernels)
    return executable


def _compiler_options(source: _Source, device: jax.Device) -> CompilerOptions:
    # XLA's older code generator compiles a third sooner, and its loops can be half as fast.
    has_older_generator = device.platform == "cpu" and jaxlib.version.__version_info__ < (0, 11)
    if source.hasty and has_older_generator:
        return {"xla_cpu_use_fusion_emitters": False}
    return {}


def _loaded(contents: bytes | None, device: jax.Device) -> Executable | None:
    if contents is None:
        return None
    try:
        return Executable.from_bytes(contents, device)
    except Exception:  # Unpickling can raise anything, and the remedy is always to compile.
        return None


def _signature(array: Array) -> tuple[object, ...]:
    if not isinstance(array, Array):
        return array.shape, jax.dtypes.canonicalize_dtype(array.dtype), False, None
    placement = array.sharding if array.committed else None
    return array.shape, array.dtype, jax.typeof(array).weak_type, placement


def _devices(arrays: Sequence[Array]) -> list[jax.Device]:
    placed = [array for array in arrays if isinstance(array, Array) and array.committed]
    devices = {device for array in placed for device in array.sharding.device_set}
    return list(devices) or [default_device()]
