"""Reporting on many fits, of which some did not end well."""

import numpy as np

from jaxml.core.fit import Status


def endings(status: np.ndarray) -> str:
    """How many fits ended in each way, as in "3 STALLED, 1 DIVERGED"."""
    codes, counts = np.unique(status, return_counts=True)
    pairs = zip(codes.tolist(), counts.tolist(), strict=True)
    return ", ".join(f"{count:,} {Status(code).name}" for code, count in pairs)


def status_names(status: np.ndarray) -> np.ndarray:
    """Each code as its word."""
    return np.array([ending.name for ending in Status], object)[status]
