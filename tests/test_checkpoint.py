import json
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxml
from jaxml.experiment import _chunks
from jaxml.experiment._contract import Model
from jaxml.experiment._lanes import ChunkProgram
from jaxml.models import linear
from jaxml.storage.checkpoint import Checkpoint
from jaxml.storage.fingerprint import fingerprint
from tests.jobs import JOBS, X, y
from tests.saved import checkpoints
from tests.test_sweep import SHRUNK
from tests.truth import assert_close, assert_identical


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


RELEASED = Path(checkpoints.__file__).parent


@pytest.mark.parametrize("name", checkpoints.SWEEPS)
def test_a_checkpoint_of_the_first_release_resumes(name, path, records):
    shutil.copy(RELEASED / f"{name}.npz", path)
    resumed = checkpoints.SWEEPS[name](path)
    assert records.count == 1  # Of the two chunks.
    afresh = checkpoints.SWEEPS[name](None)
    assert_close((resumed.scores, resumed.params), (afresh.scores, afresh.params), 1e-5)


def test_every_model_is_known_to_a_checkpoint_and_stratified_as_in_the_first_release():
    released = json.loads((RELEASED / "models.json").read_text())
    for name, expected in released.items():
        model = Model.of(getattr(jaxml.models, name, None) or getattr(jaxml.preprocessing, name))
        found = {"digest": fingerprint(model.identity()), "classifies": model.classifies({})}
        assert found == expected, name


def test_finished_lanes_are_kept_under_a_lower_budget(path, records):
    def run(checkpoint, **budget):
        grid = {"shrink": np.arange(120.0)}
        return jaxml.sweep(SHRUNK, X, y, grid=grid, checkpoint=checkpoint, **budget)

    records.stop = 1
    with pytest.raises(KeyboardInterrupt):
        run(path)
    [(first, _)] = jaxml.load(path)["progress"].items()
    assert first.endswith(" 0+60 0+5")
    resumed = run(path, memory_budget=5000)
    starts = [int(name.split()[2].partition("+")[0]) for name in jaxml.load(path)["progress"]]
    assert len(starts) > 2
    assert min(starts[1:]) == 60
    assert_close(resumed.scores, run(None).scores, 1e-6)


@pytest.mark.parametrize(
    ("shared", "per_lane", "longest", "total"),
    [(0, 1, 41, 205), (0, 50, 100, 10_000), (45, 0.01, 60, 300), (0, 1e-3, 1, 1)],
    ids=["slow", "very slow", "mostly shared", "quick"],
)
def test_a_slow_sweep_saves_often_and_repeats_little(
    shared, per_lane, longest, total, path, records, monkeypatch
):
    def timed(self, inputs, run=ChunkProgram.__call__):
        seconds.append(shared + per_lane * len(inputs.repeat) * len(inputs.folds.train))
        return run(self, inputs)

    seconds, grid = [], {"shrink": np.arange(40.0)}
    expected = jaxml.sweep(SHRUNK, X, y, grid=grid, refit=False)
    monkeypatch.setattr(ChunkProgram, "__call__", timed)
    monkeypatch.setattr(_chunks, "time", types.SimpleNamespace(monotonic=lambda: sum(seconds)))
    found = jaxml.sweep(SHRUNK, X, y, grid=grid, refit=False, checkpoint=path)
    assert_close(found.scores, expected.scores, 1e-6)
    assert max(seconds) <= longest
    assert sum(seconds) <= 1.15 * total
    assert records.count >= len(seconds) - 1
