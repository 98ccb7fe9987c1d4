import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxml
from jaxml.models import linear
from jaxml.storage.checkpoint import Checkpoint
from jaxml.storage.fingerprint import fingerprint
from tests.jobs import JOBS, X, y
from tests.truth import assert_identical


@pytest.fixture
def path(tmp_path):
    return tmp_path / "progress.npz"


@pytest.fixture
def records(monkeypatch):
    """Counts the units of work done, and presses Ctrl-C at the count ``stop``."""

    def counted(self, progress):
        record(self, progress)
        counted.count += 1
        if counted.count == counted.stop:
            raise KeyboardInterrupt

    record, counted.count, counted.stop = Checkpoint.record, 0, None
    monkeypatch.setattr(Checkpoint, "record", counted)
    return counted


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.slow
def test_an_interrupted_job_repeats_no_work_and_gives_the_same_bits(name, path, records):
    job = JOBS[name]
    expected = job(None)
    records.count = 0
    assert_identical(job(path), expected)
    total = records.count
    assert_identical(job(path), expected)
    assert records.count == total
    for stop in (2, total - 2):
        path.unlink()
        records.count, records.stop = 0, stop
        with pytest.raises(KeyboardInterrupt):
            job(path)
        assert_identical(job(path), expected)
        assert records.count == total


@pytest.mark.parametrize(
    ("name", "how"),
    [("sweep", signal.SIGKILL), ("logistic_stream", signal.SIGKILL), ("sgd", signal.SIGINT)],
)
@pytest.mark.slow
def test_a_real_kill(name, how, path):
    optimised = str(not jax.config.read("jax_disable_most_optimizations"))
    command = [sys.executable, "-m", "tests.jobs", name, path, optimised]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as child:
        for _ in range(3):
            assert child.stdout.readline() == "recorded\n"
            child.stdin.write("\n")
        child.send_signal(how)
        assert child.wait(120) != 0
    assert jaxml.load(path)["progress"]
    assert_identical(JOBS[name](path), JOBS[name](None))


@pytest.mark.parametrize("name", JOBS)
def test_other_data_or_options_are_refused_and_the_file_kept(name, path):
    JOBS[name](path)
    before, nudged = path.read_bytes(), X.copy()
    nudged[-1, -1] += 1e-3
    with pytest.raises(ValueError, match=r"differs in: (X|the rows)\."):
        JOBS[name](path, X=nudged)
    with pytest.raises(ValueError, match=r"differs in: (grid|key|fit_intercept|lam|the start)\."):
        JOBS[name](path, change=1)
    assert path.read_bytes() == before


def test_another_file_or_a_bad_path_is_refused_before_any_work(path, records):
    jaxml.save(path, {"precious": 1})
    with pytest.raises(ValueError, match="something other than a checkpoint"):
        JOBS["sweep"](path)
    assert jaxml.load(path) == {"precious": 1}
    with pytest.raises(FileNotFoundError):
        JOBS["sweep"](path.parent / "missing" / "file")
    with pytest.raises(ValueError, match="not under jit"):
        jax.jit(lambda X: JOBS["sgd"](path, X=X))(X)
    assert records.count == 0


def test_a_metric_counts_by_its_code_and_what_it_reads(path):
    def run(power):
        def error(params, X, y, weights):
            return weights @ abs(linear.predict(params, X) - y) ** power

        options = {"metric": error, "higher_is_better": False, "checkpoint": path}
        return jaxml.sweep(linear, X, y, grid={"lam": [1, 2]}, cv=2, **options)

    assert_identical(run(1), run(1))
    with pytest.raises(ValueError, match="differs in: metric"):
        run(2)


def test_fingerprints_tell_things_apart():
    def values():
        functions = [
            lambda x: x + 1,
            lambda x: x + 2,
            lambda x: x - 1,
            jax.numpy.sin,
            jax.numpy.cos,
        ]
        optimisers = [optax.adam, optax.sgd, optax.adam(0.1), optax.adam(0.2), np.sin, np.cos]
        arrays = [np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), jax.random.key(0)]
        return [*functions, *optimisers, *arrays, 1, "1", True, None, [[1], 2], [[1, 2]], abs, min]

    prints = list(map(fingerprint, values()))
    assert prints == list(map(fingerprint, values()))
    assert len(set(prints)) == len(prints)
    assert fingerprint({"a": 1, "b": 2.0}) == fingerprint({"b": np.float32(2), "a": 1.0})
