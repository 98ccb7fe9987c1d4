"""Recognising the usual mistakes in a derivative that is known to be wrong."""

from typing import NamedTuple

import numpy as np

from jaxml.gradcheck._directions import project
from jaxml.gradcheck._evidence import Evidence
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._layout import Layout, Leaves


class Slip(NamedTuple):
    """A report's ``slip`` and ``factor``, and the same in words."""

    kind: str | None
    text: str = ""
    factor: float | None = None


def recognise(
    evidence: Evidence, name: str, rows: list[Leaves] | None, checked: CheckedFunction
) -> Slip:
    """The simplest account of every disagreement between a derivative and the differences."""
    inputs = checked.inputs
    wrong = evidence.refuted(name).any(axis=0)
    leaves = np.unique(evidence.leaves[wrong])
    paths = [f"{inputs.name}{inputs.paths[leaf]}" for leaf in leaves]

    if rows and _is_conjugated(evidence, name, rows, checked):
        return Slip("conjugate", "it is the complex conjugate of what JAX's convention asks for")
    if slip := _scaled(evidence, name, np.ones_like(wrong), "it"):
        return slip
    if rows and _is_transposed(evidence, name, rows, inputs, set(leaves)):
        return Slip("transposed", f"its matrix for {' and '.join(paths)} is transposed")

    inside = np.isin(evidence.leaves, leaves)
    if len(leaves) > 1:
        return _scaled(evidence, name, inside, f"in {len(leaves)} of the leaves it") or Slip(None)
    only = f"only {paths[0]} is wrong"
    if slip := _scaled(evidence, name, inside, f"{only}: there it"):
        return slip
    tangent = evidence.tangents[wrong.argmax()]
    if wrong.sum() == 1 and tangent.is_entry and inputs.values[tangent.leaf].size > 1:
        could_be_a_bias = tangent.first == 0 and name == "gradient"
        hint = ", as when a bias is penalised" if could_be_a_bias else ""
        return Slip("entry", f"only this entry is wrong{hint}")
    return Slip("leaf", only) if len(inputs.values) > 1 else Slip(None)


def _scaled(evidence: Evidence, name: str, columns: np.ndarray, subject: str) -> Slip | None:
    """The slip, if in these columns the derivative is a constant times the truth."""
    true = evidence.numeric[:, columns]
    given = evidence.values[name][:, columns]
    error = np.where(evidence.kinks, np.inf, evidence.slopes.error)[:, columns]
    telling = np.abs(true) > 10 * error
    if not telling.any():
        return None
    factor = float(np.median(given[telling] / true[telling]))
    rounding = 1e-4 * (np.abs(given) + np.median(np.abs(given)))
    tolerance = 2 * abs(factor) * error + rounding
    if factor == 1 or np.any(np.abs(given - factor * true) > tolerance):
        return None
    if factor == 0:
        return Slip("factor", f"{subject} is zero", 0.0)
    if abs(factor + 1) < 1e-3:
        return Slip("sign", f"{subject} has the wrong sign", -1.0)

    text = f"{subject} is {factor:.6g} times the truth"
    ratio = max(abs(factor), 1 / abs(factor))
    is_whole = round(ratio) > 1 and abs(ratio / round(ratio) - 1) < 1e-4
    if is_whole:
        fault = "missing" if abs(factor) > 1 else "extra"
        return Slip("factor", f"{text}, as if 1/{round(ratio)} were {fault}", factor)
    if telling.sum() == 1:  # Any one number is a multiple of any other.
        return None
    return Slip("factor", text, factor)


def _is_conjugated(
    evidence: Evidence, name: str, rows: list[Leaves], checked: CheckedFunction
) -> bool:
    inputs = checked.inputs
    if not any(map(inputs.is_complex, range(len(inputs.values)))):
        return False
    conjugates = [inputs.split_cotangent(inputs.join(row)) for row in rows]
    table = _table(evidence, conjugates)
    # Conjugating the Jacobian of a complex result also negates its imaginary part.
    is_imaginary = [each.part(checked.outputs) == "imaginary" for each in checked.cotangents]
    table[is_imaginary] *= -1
    return _would_agree(evidence, name, table)


def _is_transposed(
    evidence: Evidence, name: str, rows: list[Leaves], inputs: Layout, leaves: set[int]
) -> bool:
    def undone(leaf: int, block: np.ndarray, from_flat: bool) -> np.ndarray:
        if leaf not in leaves or block.ndim < 2 or inputs.is_complex(leaf):
            return block
        *stack, height, width = block.shape
        if from_flat:  # It was unrolled in one order and rolled up in the other.
            return block.reshape(*stack, width, height).swapaxes(-1, -2)
        return block.swapaxes(-1, -2).reshape(block.shape)

    tables = []
    for from_flat in (True, False):
        mended = [[undone(*pair, from_flat) for pair in enumerate(row)] for row in rows]
        tables.append(_table(evidence, mended))
    is_square_jacobian = len(rows) == len(evidence.tangents) == rows[0][0].size > 1
    if is_square_jacobian:
        tables.append(evidence.values[name].T)
    return any(_would_agree(evidence, name, table) for table in tables)


def _table(evidence: Evidence, rows: list[Leaves]) -> np.ndarray:
    return np.array([project(row, evidence.tangents) for row in rows])


def _would_agree(evidence: Evidence, name: str, table: np.ndarray) -> bool:
    tolerance = evidence.tolerance(name) + 1e-4 * np.abs(evidence.numeric)
    return bool(np.all(np.abs(table - evidence.numeric) <= tolerance))
