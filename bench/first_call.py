"""What a script that runs once pays, with nothing kept (cold) and after an earlier run (rerun)."""

import functools
import json
import subprocess
import sys
import tempfile

import numpy as np

from bench import scripts
from bench.measure import environment, on_a_copy


def seconds_of(script, rows, cache):
    """To import, to make the calls, and to make them again."""
    command = [sys.executable, scripts.__file__, script, str(rows)]
    return np.array(json.loads(subprocess.check_output(command, env=environment(cache))))


def line(script, rows, reruns):
    with tempfile.TemporaryDirectory() as cache:
        _, cold, _ = seconds_of(script, rows, cache)
        sizes = [rows - 3 * (1 + run) for run in range(reruns)]
        later = [on_a_copy(cache, functools.partial(seconds_of, script, size)) for size in sizes]
    imports, rerun, warm = np.median(later, axis=0)
    return f"{script:<15} {imports:>7.2f} {cold:>7.3f} {rerun:>7.3f} {warm:>7.4f}"


HEADER = f"{'seconds':<15} imports    cold   rerun    warm"


def each_model(scale):
    yield "One fit in a new process, on 1,000 x 10; lazy models also predict"
    yield HEADER
    for name in list(scripts.OPTIONS)[: max(int(scale * len(scripts.OPTIONS)), 1)]:
        yield line(name, 1000, reruns=1)


def five_models(scale):
    yield "Five models fitted and asked in a new process, on 700 x 11"
    yield HEADER
    for script in scripts.FIVE_MODELS:
        yield line(script, 700, reruns=max(int(5 * scale), 1))


SECTIONS = {"first-call": each_model, "five-models": five_models}
