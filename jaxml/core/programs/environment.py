"""All that decides what a program does, beyond its function and its arguments."""

import functools
import hashlib
import os
import platform
from pathlib import Path

import jax
import jaxlib
import numpy as np
import optax

_PACKAGE = Path(__file__).parents[2]
_PROCESSOR_FIELDS = ("vendor_id", "model name", "flags", "CPU implementer", "CPU part", "Features")


def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.relative_to(_PACKAGE).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()


# Read on import, since a file that is edited later is no longer the code that runs.
SOFTWARE = (
    f"jaxml {_source_digest()} jax {jax.__version__} jaxlib {jaxlib.__version__} "
    f"optax {optax.__version__} numpy {np.__version__} python {platform.python_version()}"
)

# Every program is traced under JAX's usual rules of promotion, whatever these say.
_OVERRIDDEN = {"jax_numpy_rank_promotion", "jax_numpy_dtype_promotion"}
# Importing more of JAX later adds settings, which must not make every program look new.
_SETTINGS = sorted(jax.config.values.keys() - _OVERRIDDEN)


def settings() -> tuple[object, ...]:
    """JAX's settings in this thread. Any of them might change a trace."""
    values = jax.config.values
    return (*(values[name] for name in _SETTINGS), jax.sharding.get_abstract_mesh())


def processor() -> str:
    """The CPU's features. Homes are shared across clusters, and XLA only logs a mismatch."""
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return f"{platform.machine()} {platform.node()}"
    with info.open() as lines:
        return "".join(sorted({line for line in lines if line.startswith(_PROCESSOR_FIELDS)}))


@functools.cache
def machine(device: jax.Device) -> str:
    """The software and hardware for which a program on ``device`` is compiled."""
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    # XLA cuts its loops to suit the cores that it may use.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    accelerator = (device.platform, device.id, device.device_kind, device.client.platform_version)
    return f"{SOFTWARE} {flags} {processor()} {cores} {accelerator}"
