"""Passes over a source, which load the next chunk while the device works on this one."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array

from jaxml.core import checks, programs
from jaxml.core.inputs import Data
from jaxml.core.semantics import standard_promotion
from jaxml.core.types import PyTree
from jaxml.storage.checkpoint import Checkpoint, named_leaves, with_leaves
from jaxml.storage.fingerprint import fingerprint
from jaxml.stream.source import Chunk, Source

S = TypeVar("S")
R = TypeVar("R")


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
        if not _meets(self, chunk.data):
            with standard_promotion():
                checks.explain(self.checks(chunk.data), source, chunk.numbers)


@programs.program
def _meets(requirements: Requirements, data: Data) -> Array:
    return checks.passes(requirements.checks(data))


def sample(
    source: Source, requirements: Requirements, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A uniform sample of ``X`` and its weights, padded with weight 0 if there are too few rows.

    Each row draws a number below 1, and the reservoir keeps the rows that drew the least.
    """
    like = source.first.data.X
    X = np.zeros((size, like.shape[1]), like.dtype)
    weights = np.zeros(size, like.dtype)
    draws = np.ones(size)
    for chunk in source.sample_pass():
        requirements.enforce(source, chunk)
        new_draws = rng.random(len(chunk.numbers))
        candidates = np.flatnonzero(new_draws < draws[-1])
        draws = np.concatenate([draws, new_draws[candidates]])
        kept = np.argsort(draws)[:size]
        X = np.concatenate([X, chunk.data.X[candidates]])[kept]
        weights = np.concatenate([weights, chunk.data.weights[candidates]])[kept]
        draws = draws[kept]
    return X, weights


class Position(NamedTuple):
    """How far a job has got. Checkpoints hold these fields by name.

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

    def after(self, source: Source, chunk: Chunk, with_digest: bool) -> "Position":
        """Counting one more chunk."""
        if self.passes:
            return self._replace(chunks=self.chunks + 1)
        data = source.without_bucket(chunk)
        return Position(
            chunks=self.chunks + 1,
            rows=self.rows + len(chunk.numbers),
            weight=self.weight + float(np.sum(data.weights, dtype=np.float64)),
            digest=fingerprint([self.digest, data]) if with_digest else "",
        )


def run(
    source: Source,
    requirements: Requirements,
    state: S,
    launch: Callable[[S, Chunk, Position], R],
    absorb: Callable[[S, R], S],
    end_pass: Callable[[S, Position], tuple[S, bool]],
    checkpoint: str | os.PathLike | None,
    traces: Sequence[programs.Digest | None] = (),
    **job: PyTree,
) -> tuple[S, Position]:
    """Read the source until ``end_pass`` says that the job is done.

    Args:
        source, requirements, state: What to read, what to ask of it, and where to begin.
        launch: Runs a program on a chunk. Here ``programs.run`` does not wait, so the next chunk
            loads meanwhile, as long as ``launch`` does not read the result.
        absorb: Takes what ``launch`` gave into the state.
        end_pass: Gives the state for the next pass, and whether the job is done.
        checkpoint, job: A file for the progress, and all else that the result depends on.
        traces: From ``programs.traced_as``, for whatever code of the user's takes part.
    """
    position = Position()
    chunks = source.chunks(0)
    keeps_progress = checkpoint is not None
    with Checkpoint(checkpoint, traces, **job) as saved:

        def record() -> None:
            if keeps_progress:
                saved.record({"place": position._asdict(), "state": named_leaves(state)})

        if saved.progress:
            position = Position(**saved.progress["place"])
            state = with_leaves(state, saved.progress["state"])
            chunks = _resumed(source, chunks, position, saved)
        while not position.done:
            chunk = next(chunks, None)
            while chunk is not None:
                requirements.enforce(source, chunk)
                position = position.after(source, chunk, with_digest=keeps_progress)
                finish = programs.start(functools.partial(launch, state, chunk, position))
                chunk = next(chunks, None)
                state = absorb(state, finish())
                record()
            position = position._replace(passes=position.passes + 1, chunks=0)
            state, done = end_pass(state, position)
            position = position._replace(done=bool(done))
            chunks = source.chunks(position.passes)
            record()
    return state, position


def _resumed(
    source: Source, first_pass: Iterator[Chunk], goal: Position, saved: Checkpoint
) -> Iterator[Chunk]:
    """The chunks that are left of the pass at ``goal``, if the rows are those of the checkpoint."""
    position = Position()
    already_read = first_pass if goal.passes else itertools.islice(first_pass, goal.chunks)
    for chunk in already_read:
        position = position.after(source, chunk, with_digest=True)
    if position.digest != goal.digest:
        raise saved.refusal("the rows")
    if not goal.passes:
        return first_pass
    return itertools.islice(source.chunks(goal.passes), goal.chunks, None)
