"""Plain-text tables."""

from collections.abc import Sequence
from typing import Any


def cell_text(value: Any) -> str:
    """Short, and on one line."""
    text = f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
    text = " ".join(text.split())
    return text if len(text) <= 40 else text[:37] + "..."


def aligned_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Each row as a line, with the columns flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
