"""The device tests and the main workloads at a large size, within eight minutes."""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jax

from bench.measure import machine, measure
from bench.workloads import WORKLOADS

TEST_SECONDS, CONTENDER_SECONDS, ALL_SECONDS = 200, 60, 460
TESTS = "float32_agrees_with_float64 or vmap_over_data_sets"
# There is no time to try every stock configuration. These won on two cores.
ON_THE_HOST = {
    "ridge": "GridSearchCV, n_jobs=-1",
    "logistic": "LogisticRegressionCV newton-cholesky, n_jobs=-1",
    "kmeans": "KMeans lloyd, all threads",
}


def device_tests(selection):
    workers = f"--numprocesses={min(os.cpu_count(), 8)}"
    command = [sys.executable, "-m", "pytest", "-q", workers, "--optimised", "-k", selection]
    # timeout ends the workers too.
    done = subprocess.run(
        ["timeout", str(TEST_SECONDS), *command, "tests/test_contract.py"],
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    summary = "out of time" if done.returncode == 124 else done.stdout.splitlines()[-1]
    return done.returncode == 0, summary


def entries():
    """jaxml goes first, so that it is a peer that a shortage of time leaves out."""
    chosen = [
        (name, index, each)
        for name, host in ON_THE_HOST.items()
        for index, each in enumerate(WORKLOADS[name].contenders)
        if each.role in ("jaxml", "obvious") or each.name in (host, "PyTorch", "cuML")
    ]
    return sorted(chosen, key=lambda entry: entry[2].role != "jaxml")


def outcome(name, index, scale, runs, seconds):
    try:
        timing = measure(name, index, scale, runs, timeout=max(seconds, 0))
    except subprocess.TimeoutExpired:
        return f"out of time, after {max(seconds, 0):.0f} s | | "
    except subprocess.CalledProcessError:
        return "failed | | "
    return f"{timing.warm:.3g} | {timing.cold:.3g} | {timing.error:.6g}"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="only show that it runs, on anything")
    smoke, deadline = parser.parse_args().smoke, time.monotonic() + ALL_SECONDS
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    device = jax.devices()[0]
    if device.platform == "cpu" and not smoke:
        parser.error("JAX sees no accelerator. `python -m jaxml` may say why.")
    scale, runs = (0.02, 0) if smoke else (10, 3)

    passed, summary = device_tests("float32_agrees and kmeans" if smoke else TESTS)
    lines = [f"{machine()[0]}; rows x {scale:g}", "", f"Device tests: {summary}", ""]
    rows = []
    for name, index, each in entries():
        seconds = min(CONTENDER_SECONDS, deadline - time.monotonic())
        figures = outcome(name, index, scale, runs, seconds)
        passed &= each.role != "jaxml" or figures[0].isdigit()
        rows.append(f"| {name} | {each.role}: {each.name} | {figures} |")
    lines += ["| workload | who | warm, s | cold, s | error |", "| --- " * 5 + "|", *sorted(rows)]

    path = Path("build", re.sub(r"\W+", "-", f"bench {device.device_kind}") + ".md")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n", "utf-8")
    print(*lines, f"\nThis is also in {path}.", sep="\n")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
