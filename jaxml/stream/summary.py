"""All that least squares needs of a source, from one pass."""

import os
from typing import Any

from jaxml.core.triangle import Summary, summarise
from jaxml.stream.passes import Requirements, run
from jaxml.stream.source import Source


def summary_of(
    source: Source, centre: bool, checkpoint: str | os.PathLike | None, **job: Any
) -> tuple[Summary, int]:
    """The triangular factor of the columns of ``X`` and then ``y``, and the number of rows."""
    columns = sum(x[0].size for x in source.first.data[:2] if x is not None)
    summary, at = run(
        source,
        Requirements(),
        Summary.empty(columns, centre),
        lambda _, chunk, at: summarise(chunk.data, centre),
        Summary.joined,
        lambda summary, _: (summary, True),
        checkpoint,
        **job,
    )
    return summary, at.rows
