"""Gradients on several devices, and fits to a file that is larger than their memory."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxml
from bench.exchanges import exchanges
from jaxml.models import kmeans, linear, logistic, mlp

COLUMNS = 100
COEF = np.linspace(-1, 1, COLUMNS, dtype=np.float32)


def in_own_process(job, *args):
    command = [sys.executable, "-m", "bench.scale_out", job.__name__, json.dumps(args)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout.strip()


def rows_of(rng, count):
    X = rng.standard_normal((count, COLUMNS), np.float32)
    return X, np.float32(X @ COEF + rng.logistic(size=count) > 0)


def gradients(platform, count, via, rows):
    jax.config.update("jax_num_cpu_devices", count)
    devices = jax.devices(platform)[:count]
    data = jaxml.parallel.shard(*rows_of(np.random.default_rng(0), rows), devices=devices)

    def row_loss(coef, X, y):
        scores = jnp.matmul(X, coef, precision="highest")
        return jax.nn.softplus(scores) - y * scores

    step, seconds = jaxml.parallel.value_and_grad(row_loss, via, devices=devices), []
    for _ in range(21):
        start = time.perf_counter()
        jax.block_until_ready(step(COEF, *data))
        seconds.append(time.perf_counter() - start)
    rate, sent = rows / statistics.median(seconds[1:]), sum(exchanges(step, COEF, *data))
    where = f"{count} x {devices[0].device_kind}, {via}"
    return f"{where:<22} {rows:>9,} rows  {rate / 1e6:5.1f} M rows/s  {sent} bytes a step"


def devices_section(scale):
    yield f"The logistic loss and its gradient, {COLUMNS} columns"
    layouts = [("cpu", 1), ("cpu", 2)]
    if (platform := jax.default_backend()) != "cpu":
        layouts += [(platform, count) for count in sorted({1, jax.device_count()})]
    for platform, count in layouts:
        for via, rows in [("shard_map", 100_000), ("shard_map", 1_000_000), ("pmap", 1_000_000)]:
            yield in_own_process(gradients, platform, count, via, int(rows * scale))


def stream(name, folder):
    X, y = (np.load(Path(folder, f"{part}.npy"), mmap_mode="r") for part in "Xy")
    key = jax.random.key(0)
    model, run = {
        "linear, exact": (linear, lambda: linear.fit_stream(X, y)),
        "logistic": (logistic, lambda: logistic.fit_stream(X, y, key=key)),
        "mlp 100-25-2": (mlp, lambda: mlp.fit_stream(X, y, key=key)),
        "kmeans, k = 64": (kmeans, lambda: kmeans.fit_stream(X, k=64, key=key, batch_size=2048)),
    }[name]
    start = time.perf_counter()
    fit = jax.block_until_ready(run())
    rate, peak = len(X) / (time.perf_counter() - start), float("nan")
    if sys.platform == "linux":
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000
    fresh = rows_of(np.random.default_rng(1), 100_000)[: 1 if model is kmeans else 2]
    loss = model.loss(fit.params, *fresh)
    verdict = f"under 1 GB: {'met' if peak < 1000 else 'MISSED'}"
    return (
        f"{name:<15} {rate / 1e6:.2f} M rows/s  held-out loss {loss:.5g}  {peak:.0f} MB, {verdict}"
    )


def stream_section(scale):
    rows, rng = int(10_000_000 * scale), np.random.default_rng(0)
    yield f"One pass over a {4e-9 * rows * COLUMNS:.2g} GB file, with compilation; whole process"
    with tempfile.TemporaryDirectory() as folder:
        X, y = (
            np.lib.format.open_memmap(Path(folder, f"{name}.npy"), "w+", np.float32, shape)
            for name, shape in [("X", (rows, COLUMNS)), ("y", (rows,))]
        )
        for start in range(0, rows, 100_000):
            part = np.s_[start : start + 100_000]
            X[part], y[part] = rows_of(rng, len(y[part]))
        X.flush()
        del X, y
        for name in ("linear, exact", "logistic", "mlp 100-25-2", "kmeans, k = 64"):
            yield in_own_process(stream, name, folder)


SECTIONS = {"devices": devices_section, "stream": stream_section}

if __name__ == "__main__":
    print({"gradients": gradients, "stream": stream}[sys.argv[1]](*json.loads(sys.argv[2])))
