"""All that least squares needs of a source, from one pass."""

import os

from jax import Array

from jaxml.core.triangle import Summary, summarise
from jaxml.core.types import PyTree
from jaxml.stream.passes import Position, Requirements, run
from jaxml.stream.source import Chunk, Source


def summary_of(
    source: Source, centre: bool, checkpoint: str | os.PathLike | None, **job: PyTree
) -> tuple[Summary, int]:
    """The triangular factor of the columns of ``X`` and then ``y``, and the number of rows."""
    first = source.first.data
    targets = 0 if first.y is None else first.y[0].size
    empty = Summary.empty(first.X.shape[1], targets, centre)

    def launch(summary: Summary, chunk: Chunk, position: Position) -> tuple[Array, Array, Array]:
        return summarise(chunk.data, centre)

    def absorb(summary: Summary, part: tuple[Array, Array, Array]) -> Summary:
        return summary.joined(part, targets)

    def end_pass(summary: Summary, position: Position) -> tuple[Summary, bool]:
        return summary, True

    summary, end = run(source, Requirements(), empty, launch, absorb, end_pass, checkpoint, **job)
    return summary, end.rows
