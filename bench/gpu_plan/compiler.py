"""XLA's CUDA compiler, aimed at a card that is not there. Nothing is autotuned or run."""

import functools
import mmap
import time
from importlib.resources import files

import jax
from jax.experimental import topologies

CARD = "NVIDIA H100 80GB HBM3"


def _card_description():
    """The plugin holds XLA's description of each card as text, which ends with its name."""
    library = files("jax_plugins.xla_cuda13") / "xla_cuda_plugin.so"
    ending = f'device_description_str: "{CARD}"'.encode()
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
        end = contents.find(ending) + len(ending)
        start = contents.rfind(b"gpu_device_info {", 0, end)
        return contents[start:end].decode()


@functools.cache
def _on_the_card():
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=_card_description(), topology="1x1x1"
    )
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def compile_for_card(function, *arguments):
    """The program for arguments of these shapes, and the seconds that XLA took over it."""

    def placed(array):
        known = jax.typeof(array)
        return jax.ShapeDtypeStruct(
            known.shape, known.dtype, weak_type=known.weak_type, sharding=_on_the_card()
        )

    lowered = jax.jit(function).lower(*jax.tree.map(placed, arguments))
    start = time.perf_counter()
    compiled = lowered.compile()
    return compiled, time.perf_counter() - start
