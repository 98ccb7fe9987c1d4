"""The device tests and the main workloads at a large size, beside their peers."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import jax

from bench.measure import machine, measure
from bench.workloads import WORKLOADS

TEST_SECONDS = 600
# jaxml must finish however long it compiles. The limit on a peer is for those on the host.
SECONDS_FOR_JAXML = 900
SECONDS_FOR_A_PEER = 180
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
    return [
        (name, index, each)
        for name, host in ON_THE_HOST.items()
        for index, each in enumerate(WORKLOADS[name].contenders)
        if each.role in ("jaxml", "obvious") or each.name in (host, "PyTorch", "cuML")
    ]


def outcome(name, index, scale, runs, seconds):
    try:
        timing = measure(name, index, scale, runs, timeout=seconds)
    except subprocess.TimeoutExpired:
        return f"out of time, after {seconds} s | | "
    except subprocess.CalledProcessError:
        return "failed | | "
    return f"{timing.cold:.3g} | {timing.warm:.3g} | {timing.error:.6g}"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="only show that it runs, on anything")
    smoke = parser.parse_args().smoke
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    device = jax.devices()[0]
    if device.platform == "cpu" and not smoke:
        parser.error("JAX sees no accelerator. `python -m jaxml` may say why.")
    scale, runs = (0.02, 0) if smoke else (10, 3)

    passed, summary = device_tests("float32_agrees and kmeans" if smoke else TESTS)
    lines = [f"{machine()[0]}; rows x {scale:g}", "", f"Device tests: {summary}", ""]
    rows = []
    for name, index, each in entries():
        seconds = SECONDS_FOR_JAXML if each.role == "jaxml" else SECONDS_FOR_A_PEER
        figures = outcome(name, index, scale, runs, seconds)
        passed &= each.role != "jaxml" or figures[0].isdigit()
        rows.append(f"| {name} | {each.role}: {each.name} | {figures} |")
        print(rows[-1], file=sys.stderr)
    lines += ["| workload | who | cold, s | warm, s | error |", "| --- " * 5 + "|", *sorted(rows)]

    path = Path("build", re.sub(r"\W+", "-", f"bench {device.device_kind}") + ".md")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n", "utf-8")
    print(*lines, f"\nThis is also in {path}.", sep="\n")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
