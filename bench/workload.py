"""What a benchmark consists of."""

import dataclasses
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Contender:
    """One way to do the job. ``run(data, seed)`` goes from NumPy input to a finished answer.

    Attributes:
        role: ``"jaxml"``; ``"peer"``; ``"shortcut"``, a peer that reaches the same choice by other
            means; ``"obvious"``, the JAX that a user would write; or ``"vmap"``, a plain
            ``jax.vmap`` of the fit without folds.
        threads: The limit on BLAS and OpenMP threads.
        library: Whose peer it is. The table shows the fastest configuration of each.
    """

    role: str
    name: str
    run: Callable[[Any, int], Any]
    threads: int | None = None
    library: str = "scikit-learn"


@dataclasses.dataclass(frozen=True)
class Workload:
    """A job and those who compete at it.

    Attributes:
        make: The data, for a multiple of the standard size.
        error: An answer's quality, in float64; lower is better.
        good_enough: An error this low counts as exact. Otherwise it must not exceed the peer's.
        required: The least ratio of the fastest peer's warm time to jaxml's.
        required_rerun: The same for a new process, against the quickest first call of any peer.
        flops: The operations in jaxml's matrix products over all rows, given its answer.
        scales: Whether ten times the rows have a requirement too.
        margin: How far the error may exceed the peer's, where chance or the task allows some.
    """

    title: str
    make: Callable[[float], Any]
    contenders: list[Contender]
    error_name: str
    error: Callable[[Any, Any], float]
    good_enough: float
    required: float | None
    flops: Callable[[Any, Any], float] | None = None
    scales: bool = False
    margin: float = 0
    required_rerun: float | None = None


def scaled_width(width: int, scale: float) -> int:
    """A number of columns or targets. A rerun's small change of scale is for the rows alone."""
    return max(round(width * round(scale, 2)), 1)


def correlated_table(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Unit normal columns, each correlated 0.8 with its neighbours."""
    X = rng.standard_normal((rows, columns), np.float32)
    for column in range(1, columns):
        X[:, column] = 0.8 * X[:, column - 1] + 0.6 * X[:, column]
    return X


def if_installed(run: Callable[[Any, Any, int], Any]) -> list[Contender]:
    """PyTorch and cuML as peers, with ``run(their versions of the workloads, data, seed)``."""

    def peer(library: str, package: str) -> Contender:
        def call(data: Any, seed: int) -> Any:
            return run(importlib.import_module(f"bench.workloads.{package}_versions"), data, seed)

        return Contender("peer", library, call, library=library)

    packages = {"PyTorch": "torch", "cuML": "cuml"}
    return [peer(*each) for each in packages.items() if importlib.util.find_spec(each[1])]


def in_each_layout(name: str, run: Callable[..., Any]) -> list[Contender]:
    """A peer with ``run(data, jobs)``: all threads, one thread, and one process for each core."""
    return [
        Contender("peer", f"{name}, all threads", lambda data, _: run(data, None)),
        Contender("peer", f"{name}, one thread", lambda data, _: run(data, None), threads=1),
        Contender("peer", f"{name}, n_jobs=-1", lambda data, _: run(data, -1), threads=1),
    ]
