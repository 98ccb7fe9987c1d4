"""Recognising the usual mistakes in a derivative that is known to be wrong."""

from typing import NamedTuple

import numpy as np

from jaxml.gradcheck._evidence import Evidence
from jaxml.gradcheck._layout import Layout
from jaxml.gradcheck._ways import Gradients, project


class Slip(NamedTuple):
    """A report's ``slip`` and ``factor``, and the same in words."""

    kind: str | None
    text: str = ""
    factor: float | None = None


def recognise(evidence: Evidence, name: str, gradients: Gradients | None, inputs: Layout) -> Slip:
    """The simplest account of every disagreement between a way and the differences."""
    wrong = evidence.refuted(name)
    if slip := _scaled(evidence, name, np.ones_like(wrong), "it"):
        return slip
    leaves = np.unique(evidence.leaves[wrong.any(axis=0)])
    if gradients and _transposed(evidence, name, gradients, set(leaves)):
        paths = " and ".join(f"params{inputs.paths[leaf]}" for leaf in leaves)
        return Slip("transposed", f"its matrix for {paths} is transposed")
    if len(leaves) > 1:
        inside = np.isin(evidence.leaves, leaves) & np.ones_like(wrong)
        return _scaled(evidence, name, inside, f"in {len(leaves)} of the leaves it") or Slip(None)
    path = f"params{inputs.paths[leaves[0]]}"
    inside = (evidence.leaves == leaves[0]) & np.ones_like(wrong)
    only = f"only {path} is wrong"
    if slip := _scaled(evidence, name, inside, f"{only}: there it"):
        return slip
    if wrong.any(axis=0).sum() == 1 < inputs.values[leaves[0]].size:
        probe = evidence.probes[wrong.any(axis=0).argmax()]
        if probe.is_entry:
            hint = ", as when a bias is penalised" * (probe.first == 0)
            return Slip("entry", f"only this entry is wrong{hint}")
    return Slip("leaf", only) if len(inputs.values) > 1 else Slip(None)


def _scaled(evidence: Evidence, name: str, inside: np.ndarray, subject: str) -> Slip | None:
    true, given = evidence.numeric[inside], evidence.values[name][inside]
    error = np.where(evidence.kinks, np.inf, evidence.slopes.error)[inside]
    telling = np.abs(true) > 10 * error
    if not telling.any():
        return None
    factor = float(np.median(given[telling] / true[telling]))
    rounding = 1e-4 * (np.abs(given) + np.median(np.abs(given)))
    if factor == 1 or np.any(np.abs(given - factor * true) > 2 * abs(factor) * error + rounding):
        return None
    if factor == 0:
        return Slip("factor", f"{subject} is zero", 0.0)
    if abs(factor + 1) < 1e-3:
        return Slip("sign", f"{subject} has the wrong sign", -1.0)
    ratio = max(abs(factor), 1 / abs(factor))
    whole = round(ratio) > 1 and abs(ratio / round(ratio) - 1) < 1e-4
    # Any one number is a multiple of any other.
    if not whole and telling.sum() == 1:
        return None
    hint = f", as if 1/{round(ratio)} were {'missing' if abs(factor) > 1 else 'extra'}"
    return Slip("factor", f"{subject} is {factor:.6g} times the truth{hint * whole}", factor)


def _transposed(evidence: Evidence, name: str, gradients: Gradients, leaves: set[int]) -> bool:
    def undone(leaf: int, block: np.ndarray, from_flat: bool) -> np.ndarray:
        if leaf not in leaves or block.ndim < 2:
            return block
        *stack, rows, columns = block.shape
        if from_flat:  # it was unrolled in one order and rolled up in the other
            return block.reshape(*stack, columns, rows).swapaxes(-1, -2)
        return block.swapaxes(-1, -2).reshape(block.shape)

    attempts = [
        [[undone(leaf, x, from_flat) for leaf, x in enumerate(each)] for each in gradients]
        for from_flat in (True, False)
    ]
    if len(gradients) == len(evidence.probes) == gradients[0][0].size > 1:  # a square Jacobian
        matrix = project(gradients, evidence.probes).T
        attempts.append([[row] for row in matrix])
    return any(
        np.all(
            np.abs(project(attempt, evidence.probes) - evidence.numeric)
            <= evidence.tolerance(name) + 1e-4 * np.abs(evidence.numeric)
        )
        for attempt in attempts
    )
