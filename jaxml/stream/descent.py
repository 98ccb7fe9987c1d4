"""Mini-batch descent on a source."""

import math
import os
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import programs
from jaxml.core.fit import Fit, failed
from jaxml.core.inputs import Data, as_key
from jaxml.core.types import PyTree
from jaxml.optimize import stochastic
from jaxml.optimize.stochastic import Rule, State, Totals
from jaxml.stream.passes import Position, Requirements, run
from jaxml.stream.source import Chunk, Source


class Shuffler(NamedTuple):
    """Shuffles chunks into batches of ``size`` rows."""

    seed: list[int]
    size: int

    @classmethod
    def of(cls, key: Array | None, size: int) -> "Shuffler":
        """From a JAX key."""
        return cls(np.asarray(jax.random.key_data(as_key(key))).tolist(), size)

    def batches(self, chunk: Chunk, position: Position) -> np.ndarray:
        """Row numbers, shape ``(count, size)``, padded at the end with -1."""
        rng = np.random.default_rng([*self.seed, position.passes, position.chunks])
        real_rows = len(chunk.numbers)
        order = np.full(len(chunk.data.X), -1, np.int32)
        order[:real_rows] = rng.permutation(real_rows)
        return order.reshape(-1, self.size)


class _Progress(TypedDict):
    """The learner, and each window's mean cost. Checkpoints know these keys."""

    state: State
    history: np.ndarray


def descend(
    loss: jax.tree_util.Partial,
    start: PyTree,
    source: Source,
    requirements: Requirements,
    shuffler: Shuffler,
    rule: Rule,
    epochs: int,
    checkpoint: str | os.PathLike | None,
    **job: PyTree,
) -> Fit:
    """Descend ``loss(params, data)``. The fit's loss is the mean cost over the last window."""
    if epochs > 1:
        source.refuse_one_shot(f"max_iter is {epochs}")
    dtype = source.first.data.X.dtype
    on_chunk = programs.repeated(_on_chunk)

    def launch(progress: _Progress, chunk: Chunk, position: Position) -> tuple[State, Array]:
        # In the first pass, the penalty is weighed against the rows seen so far.
        totals = Totals(dtype.type(position.rows), dtype.type(position.weight))
        batches = shuffler.batches(chunk, position)
        return on_chunk(loss, progress["state"], chunk.data, batches, totals)

    def absorb(progress: _Progress, result: tuple[State, Array]) -> _Progress:
        state, costs = result
        # A window that was open when the chunk began is replaced.
        closed_before = int(progress["state"].step) // rule.window
        begun = math.ceil(int(state.step) / rule.window)
        new_costs = np.asarray(costs)[: begun - closed_before]
        history = np.concatenate([progress["history"][:closed_before], new_costs])
        return {"state": state, "history": history}

    def end_pass(progress: _Progress, position: Position) -> tuple[_Progress, bool]:
        return progress, position.passes >= epochs or failed(int(progress["state"].status))

    first: _Progress = {
        "state": programs.run(stochastic.start, start, rule),
        "history": np.zeros(0, dtype),
    }
    job |= vars(rule) | {"key": shuffler.seed, "batch_size": shuffler.size, "max_iter": epochs}
    traces = [] if checkpoint is None else [stochastic.traced_step(first["state"])]
    last, end = run(
        source, requirements, first, launch, absorb, end_pass, checkpoint, traces, **job
    )
    return _as_fit(last, end)


def _as_fit(progress: _Progress, end: Position) -> Fit:
    state = progress["state"]
    if failed(int(state.status)):
        cost = jax.device_put(np.full((), np.nan, state.cost.dtype))
    elif int(state.step) >= state.rule.window:
        cost = state.cost
    else:
        cost = state.tally["mean"]
    info = {
        "history": jax.device_put(progress["history"]),
        "learning_rate": state.learning_rate,
        "n_rows": end.rows,
    }
    return Fit(state.params, cost, jax.device_put(np.int32(end.passes)), state.status, info)


def _on_chunk(
    loss: stochastic.Loss, state: State, data: Data, batches: Array, totals: Totals
) -> tuple[State, Array]:
    window = state.rule.window
    # A chunk may both begin and end inside a window.
    blank = jnp.zeros(len(batches) // window + 2, data.X.dtype)
    first_window = state.step // window
    state, costs = stochastic.epoch(loss, state, data, batches, totals, blank, window, first_window)
    return stochastic.settled(state), costs
