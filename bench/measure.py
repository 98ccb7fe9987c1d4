"""Time one contender in a process of its own, so that its first call and memory are its alone."""

import dataclasses
import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
from scipy.sparse import issparse
from threadpoolctl import threadpool_limits

from bench.workloads import WORKLOADS

# Repeating a run longer than this would take minutes, and tell nothing new.
LONG_SECONDS = 20
# A rerun's table has this share of the first one's rows.
RERUN_SHARE = 0.998


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds, the rise in peak resident megabytes (without child processes), and quality.

    Attributes:
        cold, rerun: The first call in a process, with nothing kept and after an earlier process.
    """

    cold: float
    rerun: float
    warm: float
    megabytes: float
    error: float | None
    flops: float | None
    input_bytes: int


def measure(
    workload: str,
    contender: int,
    scale: float,
    runs: int,
    timeout: float | None = None,
    reruns: int = 0,
) -> Timing:
    """A first call, the median of ``runs`` more, and that of ``reruns`` new processes.

    With no rerun, the first call stands for one. That is right for a peer, which keeps nothing.
    """
    with tempfile.TemporaryDirectory() as cache:
        timing = _in_new_process([workload, contender, scale, runs], cache, timeout)
        smaller = [workload, contender, RERUN_SHARE * scale, 0]
        rerun = functools.partial(_in_new_process, smaller, timeout=timeout)
        again = [on_a_copy(cache, rerun).cold for _ in range(reruns)]
    return dataclasses.replace(timing, rerun=statistics.median(again or [timing.cold]))


def on_a_copy(cache, rerun):
    """Call ``rerun`` with a copy of the cache, so it finds no program that another compiled."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(cache, copy, dirs_exist_ok=True)
        return rerun(copy)


def environment(cache: str) -> dict[str, str]:
    """For a process that keeps its programs in ``cache``, and nowhere else."""
    dropped = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    return inherited | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAXML_CACHE_DIR": cache}


def _in_new_process(arguments, cache, timeout):
    command = [sys.executable, "-m", "bench.measure", json.dumps(arguments)]
    output = subprocess.check_output(command, env=environment(cache), timeout=timeout)
    return Timing(**json.loads(output.splitlines()[-1]))


def machine() -> tuple[str, float, float]:
    """A description, and the device's best float32 operations and bytes read in a second."""
    device = jax.devices()[0]
    size = 2048 if device.platform == "cpu" else 8192
    square = jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    rate = 2 * size**3 / _least_time(square, jnp.ones((size, size)))
    table = jnp.ones((16 * size, size))
    bandwidth = table.nbytes / _least_time(jax.jit(lambda x: x.sum(axis=1)), table)
    description = (
        f"{device.device_kind}, {os.cpu_count()} host cores, {rate / 1e9:.0f} GFLOP/s in matrix "
        f"products, {bandwidth / 1e9:.0f} GB/s; JAX {jax.__version__}, "
        f"scikit-learn {sklearn.__version__}"
    )
    return description, rate, bandwidth


def _least_time(function, x):
    return min(timeit.repeat(lambda: function(x).block_until_ready(), number=1, repeat=10))


def _timed(function, *args):
    start = time.perf_counter()
    answer = jax.device_get(function(*args))
    return time.perf_counter() - start, answer


def _peak_megabytes():
    """The peak since the last call. Only Linux can reset it."""
    if sys.platform != "linux":
        return float("nan")
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    Path("/proc/self/clear_refs").write_text("5")
    return int(kilobytes) / 1000


def _bytes_in(part):
    if issparse(part):
        return part.data.nbytes + part.indices.nbytes
    return np.asarray(part).nbytes


def _here(name, index, scale, runs):
    workload = WORKLOADS[name]
    contender, data = workload.contenders[index], workload.make(scale)
    _peak_megabytes()
    before = _peak_megabytes()
    with threadpool_limits(contender.threads):
        results = [_timed(contender.run, data, 0)]
        if results[0][0] > LONG_SECONDS:
            # Only JAX's first call compiles, so only that has to be repeated.
            runs = 0 if contender.role in ("peer", "shortcut") else min(runs, 3)
        results += [_timed(contender.run, data, seed + 1) for seed in range(runs)]
    megabytes = _peak_megabytes() - before
    seconds, answers = zip(*results, strict=True)
    error = flops = None
    if answers[0] is not None:
        scored = answers[: 1 if workload.good_enough else None]
        error = float(np.mean([workload.error(data, answer) for answer in scored]))
    if contender.role == "jaxml" and workload.flops:
        flops = float(workload.flops(data, answers[-1]))
    size = sum(map(_bytes_in, jax.tree.leaves(data)))
    warm = statistics.median(seconds[1:] or seconds)
    return Timing(seconds[0], seconds[0], warm, megabytes, error, flops, size)


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(_here(*json.loads(sys.argv[1])))))
