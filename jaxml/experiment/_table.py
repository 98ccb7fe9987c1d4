"""A small table of findings, which needs no pandas."""

from typing import TYPE_CHECKING

import numpy as np

from jaxml.core.extras import require
from jaxml.core.text import aligned_lines, cell_text

if TYPE_CHECKING:
    import pandas


class Table(dict[str, np.ndarray]):
    """Columns by name. It prints as a table, and ``pandas.DataFrame(table)`` converts it."""

    def __repr__(self) -> str:
        columns = [[name, *map(cell_text, column.tolist())] for name, column in self.items()]
        return "\n".join(aligned_lines(list(zip(*columns, strict=True))))


def head_lines(table: Table, most: int) -> list[str]:
    """The lines that print at most this many rows."""
    rows = len(next(iter(table.values())))
    lines = [repr(Table({name: column[:most] for name, column in table.items()}))]
    if rows > most:
        lines.append(f"The first {most} of {rows:,} are shown; to_dataframe() has all.")
    return lines


def as_dataframe(table: Table, indexed: bool = False) -> "pandas.DataFrame":
    """A pandas DataFrame. If ``indexed``, the first column becomes its index."""
    require("pandas")
    import pandas

    frame = pandas.DataFrame(table)
    return frame.set_index(frame.columns[0]) if indexed else frame
