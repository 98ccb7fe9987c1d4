"""Mini-batch descent on a source."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.fit import Fit, failed, nan_where
from jaxml.core.inputs import Data, as_key
from jaxml.optimize import stochastic
from jaxml.optimize.stochastic import Rule, State
from jaxml.stream.passes import Position, Requirements, run
from jaxml.stream.source import Chunk, Source


class Shuffler(NamedTuple):
    """Shuffles chunks into batches of ``size`` rows."""

    seed: list[int]
    size: int

    @classmethod
    def of(cls, key: Any, size: int) -> "Shuffler":
        """From a JAX key."""
        return cls(np.asarray(jax.random.key_data(as_key(key))).tolist(), size)

    def batches(self, chunk: Chunk, at: Position) -> np.ndarray:
        """Row numbers, shape ``(count, size)``, padded at the end with -1."""
        rng = np.random.default_rng([*self.seed, at.passes, at.chunks])
        order = np.full(len(chunk.data.X), -1, np.int32)
        order[: len(chunk.numbers)] = rng.permutation(len(chunk.numbers))
        return order.reshape(-1, self.size)


def descend(
    loss: jax.tree_util.Partial,
    start: Any,
    source: Source,
    requirements: Requirements,
    shuffler: Shuffler,
    rule: Rule,
    epochs: int,
    checkpoint: str | os.PathLike | None,
    **job: Any,
) -> Fit:
    """Descend ``loss(params, data)``. The fit's loss is the mean cost over the last window."""
    if epochs > 1:
        source.refuse_one_shot(f"max_iter is {epochs}")
    dtype = source.first.data.X.dtype

    def launch(now: dict[str, Any], chunk: Chunk, at: Position) -> Any:
        # In the first pass, the penalty is weighed against the rows seen so far.
        totals = (dtype.type(at.rows), dtype.type(at.weight))
        return _on_chunk(loss, now["state"], chunk.data, shuffler.batches(chunk, at), totals)

    def absorb(now: dict[str, Any], pending: tuple[State, Array]) -> dict[str, Any]:
        state, costs = pending
        first, last = int(now["state"].step) // rule.window, -(-int(state.step) // rule.window)
        history = np.concatenate([now["history"][:first], np.asarray(costs)[: last - first]])
        return {"state": state, "history": history}

    def end_pass(now: dict[str, Any], at: Position) -> tuple[dict[str, Any], bool]:
        return now, at.passes >= epochs or failed(int(now["state"].status))

    first = {"state": _start(start, rule), "history": np.zeros(0, dtype)}
    job |= vars(rule) | {"key": shuffler.seed, "batch_size": shuffler.size, "max_iter": epochs}
    end, at = run(source, requirements, first, launch, absorb, end_pass, checkpoint, **job)
    state = end["state"]
    cost = state.cost if int(state.step) >= rule.window else state.tally["mean"]
    info = {"history": jax.device_put(end["history"]), "learning_rate": state.learning_rate}
    value = nan_where(failed(state.status), cost)
    return Fit(state.params, value, jnp.int32(at.passes), state.status, info | {"n_rows": at.rows})


_start = jax.jit(stochastic.start)


@jax.jit
def _on_chunk(
    loss: stochastic.Loss, state: State, data: Data, batches: Array, totals: tuple[Any, Any]
) -> tuple[State, Array]:
    window = state.rule.window
    blank = jnp.zeros(len(batches) // window + 2, data.X.dtype)
    state, costs = stochastic.epoch(loss, state, data, batches, totals, blank, state.step // window)
    return stochastic.settled(state), costs
