"""Plain-text tables."""

import sys
from collections.abc import Sequence


def cell_text(value: object) -> str:
    """Short, and on one line."""
    text = f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
    text = " ".join(text.split())
    return text if len(text) <= 40 else text[:37] + "..."


def aligned_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Each row as a line, with the columns flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]


def is_watched() -> bool:
    """Whether a person is likely to see standard error, at a terminal or in a notebook."""
    return bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
