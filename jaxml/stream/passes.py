"""Passes over a source, which load the next chunk while the device works on this one."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxml.core import checks
from jaxml.core.inputs import Data
from jaxml.storage.checkpoint import Checkpoint, named_leaves, with_leaves
from jaxml.storage.fingerprint import fingerprint
from jaxml.stream.source import Chunk, Source

S = TypeVar("S")


class Requirements(NamedTuple):
    """What a model asks of rows beyond being finite: labels in range, or a direction."""

    n_classes: int | None = None
    directions: bool = False

    def checks(self, data: Data) -> list[checks.Check]:
        """The conditions on a chunk."""
        found = checks.weighted_rows(data.X, data.weights)
        if self.n_classes:
            found.append(checks.labels_in_range(data.y, self.n_classes, data.weights))
        elif data.y is not None:
            found.append(checks.usable_rows("y", data.y, data.weights))
        if self.directions:
            found.append(checks.directions("X", data.X, data.weights == 0))
        return found

    def enforce(self, source: Source, chunk: Chunk) -> None:
        """Raise for a bad value, naming its row in the source."""
        if not _passes(self, chunk.data):
            checks.explain(self.checks(chunk.data), source, chunk.numbers)


@functools.partial(jax.jit, static_argnums=0)
def _passes(requirements: Requirements, data: Data) -> jax.Array:
    return checks.passes(requirements.checks(data))


def sample(
    source: Source, requirements: Requirements, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A uniform sample of ``X`` and its weights, padded with weight 0 if there are too few rows."""
    like = source.first.data.X
    X, weights = np.zeros((size, like.shape[1]), like.dtype), np.zeros(size, like.dtype)
    priorities = np.ones(size)
    for chunk in source.sample_pass():
        requirements.enforce(source, chunk)
        drawn = rng.random(len(chunk.numbers))
        few = np.flatnonzero(drawn < priorities[-1])
        priorities = np.concatenate([priorities, drawn[few]])
        least = np.argsort(priorities)[:size]
        X = np.concatenate([X, chunk.data.X[few]])[least]
        weights = np.concatenate([weights, chunk.data.weights[few]])[least]
        priorities = priorities[least]
    return X, weights


class Position(NamedTuple):
    """How far a job has got.

    Attributes:
        passes, chunks: The passes finished, and the chunks begun in this one.
        rows, weight, digest: Of the first pass so far.
    """

    passes: int = 0
    chunks: int = 0
    rows: int = 0
    weight: float = 0.0
    digest: str = ""
    done: bool = False

    def after(self, chunk: Chunk, digest: bool) -> "Position":
        """Counting one more chunk."""
        if self.passes:
            return self._replace(chunks=self.chunks + 1)
        weight = self.weight + float(np.sum(chunk.data.weights, dtype=np.float64))
        text = fingerprint([self.digest, chunk.data]) if digest else ""
        return Position(0, self.chunks + 1, self.rows + len(chunk.numbers), weight, text)


def run(
    source: Source,
    requirements: Requirements,
    state: S,
    launch: Callable[[S, Chunk, Position], Any],
    absorb: Callable[[S, Any], S],
    end_pass: Callable[[S, Position], tuple[S, bool]],
    checkpoint: str | os.PathLike | None,
    **job: Any,
) -> tuple[S, Position]:
    """Read the source until ``end_pass`` says that the job is done.

    Args:
        source, requirements, state: What to read, what to ask of it, and where to begin.
        launch: Starts the device on a chunk, and must not wait for it.
        absorb: Takes what ``launch`` gave into the state.
        end_pass: Gives the state for the next pass, and whether the job is done.
        checkpoint, job: A file for the progress, and all else that the result depends on.
    """
    at, chunks, digest = Position(), source.chunks(0), checkpoint is not None
    with Checkpoint(checkpoint, **job) as saved:

        def record() -> None:
            if digest:
                saved.record({"place": at._asdict(), "state": named_leaves(state)})

        if saved.progress:
            goal = Position(**saved.progress["place"])
            for seen in itertools.islice(chunks, None if goal.passes else goal.chunks):
                at = at.after(seen, digest)
            if at.digest != goal.digest:
                raise saved.refusal("the rows")
            at, state = goal, with_leaves(state, saved.progress["state"])
            if at.passes:
                chunks = itertools.islice(source.chunks(at.passes), at.chunks, None)
        while not at.done:
            chunk = next(chunks, None)
            while chunk is not None:
                requirements.enforce(source, chunk)
                at = at.after(chunk, digest)
                pending = launch(state, chunk, at)
                chunk = next(chunks, None)
                state = absorb(state, jax.block_until_ready(pending))
                record()
            at = at._replace(passes=at.passes + 1, chunks=0)
            state, done = end_pass(state, at)
            at, chunks = at._replace(done=bool(done)), source.chunks(at.passes)
            record()
    return state, at
