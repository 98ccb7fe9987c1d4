"""A small table of findings, which needs no pandas."""

import numpy as np

from jaxml.core.text import aligned_lines, cell_text


class Table(dict[str, np.ndarray]):
    """Columns by name. It prints as a table, and ``pandas.DataFrame(table)`` converts it."""

    def __repr__(self) -> str:
        columns = [[name, *map(cell_text, column.tolist())] for name, column in self.items()]
        return "\n".join(aligned_lines(list(zip(*columns, strict=True))))
