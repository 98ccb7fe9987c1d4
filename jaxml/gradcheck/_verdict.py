"""Weighing the evidence on one derivative, and writing the report."""

import dataclasses
import itertools
from collections.abc import Callable, Collection

import numpy as np

from jaxml.core.types import PyTree
from jaxml.gradcheck._autodiff import Forward, Missing, Mode, Reverse
from jaxml.gradcheck._batching import check_vmap
from jaxml.gradcheck._directions import Direction, entry
from jaxml.gradcheck._evidence import Evidence
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._gather import gather, largest
from jaxml.gradcheck._given import given_derivative
from jaxml.gradcheck._jacobians import TITLES, Defect, Derivative
from jaxml.gradcheck._layout import epsilon, narrowest
from jaxml.gradcheck._precision import rounding_damage
from jaxml.gradcheck._report import Report
from jaxml.gradcheck._rules import check_linearity, check_range, check_value
from jaxml.gradcheck._slips import recognise


class NoDerivative(ValueError):
    """Neither the user nor JAX has a derivative to check."""

    def __init__(self, why: str) -> None:
        super().__init__(f"JAX cannot differentiate f ({why}). Pass its gradient.")
        self.why = why


def judge(
    checked: CheckedFunction,
    gradient: Callable[[PyTree], PyTree] | PyTree | None,
    required: Collection[str],
    rng: np.random.Generator,
    *,
    autodiff: bool = True,
) -> Report:
    """Check the first derivative of a function."""
    has_nan = any(np.isnan(value).any() for value in checked.outputs.values)
    if has_nan or not checked.cotangents or _overflows(checked):
        reason = f"f itself is NaN or infinite at params, in {checked.native_dtype}"
        return _report(checked, "fail", reason, culprit="function", slip="non-finite")
    try:
        with np.errstate(all="ignore"):
            derivatives = {}
            if gradient is not None:
                derivatives["gradient"] = given_derivative(checked, gradient)
            modes = _modes(checked, required, bool(derivatives), rng) if autodiff else []
            derivatives |= {mode.name: mode.derivative() for mode in modes}
            return _examine(checked, derivatives, modes, required, rng)
    except Defect as defect:
        culprit = _culprit(defect.name)
        report = _report(checked, "fail", str(defect), culprit=culprit, slip=defect.slip)
        return dataclasses.replace(report, path=defect.path)


def _overflows(checked: CheckedFunction) -> bool:
    """Whether an entry is infinite only for want of digits, and not because it is masked."""
    pairs = zip(checked.infinite, checked.unmasked_value, strict=True)
    return any(np.isfinite(value[infinite]).any() for infinite, value in pairs)


def _modes(
    checked: CheckedFunction,
    required: Collection[str],
    has_gradient: bool,
    rng: np.random.Generator,
) -> list[Mode]:
    """The modes of autodiff that exist. The others are noted, unless they are required."""
    modes: list[Mode] = []
    skipped: dict[str, str] = {}
    for kind in (Reverse, Forward):
        try:
            if not checked.repeatable:
                raise Missing("f gives a different value on each call")
            modes.append(kind(checked, rng))
        except Missing as missing:
            skipped[kind.name] = str(missing)

    for name, why in skipped.items():
        if name in required:
            raise Defect(name, "missing", f"{TITLES[name]} is required but does not exist ({why})")
    if not modes:
        why = skipped["reverse"]
        if "vmap" in required:
            raise Defect("reverse", "missing", f"vmap is required but there is no autodiff ({why})")
        if not has_gradient:
            raise NoDerivative(why)
        skipped = {"reverse and forward": why}
    checked.notes += [f"{name} mode autodiff is skipped ({why})" for name, why in skipped.items()]
    return modes


def _examine(
    checked: CheckedFunction,
    derivatives: dict[str, Derivative],
    modes: list[Mode],
    required: Collection[str],
    rng: np.random.Generator,
) -> Report:
    report = _non_finite(checked, derivatives)
    if report is not None:
        return report
    iterates = checked.iterates or any(mode.iterates for mode in modes)
    evidence = gather(checked, derivatives, iterates, rng)
    if np.any(evidence.slopes.rough):
        checked.notes.append("f is noisier than its dtype, so error bars are wider")
    if iterates:
        checked.notes.append("a loop may stop at a tolerance, so error bars are wider")

    report = _disagreement(checked, derivatives, evidence)
    if report is not None:
        return report
    report = _lost_to_rounding(checked, evidence)
    if report is not None and report.verdict == "fail":
        return report
    for mode in modes:
        _check_rules(mode, evidence, "vmap" in required, rng)
    if report is not None:
        return dataclasses.replace(report, notes=tuple(checked.notes))
    return _agreement(checked, evidence)


def _check_rules(
    mode: Mode, evidence: Evidence, requires_vmap: bool, rng: np.random.Generator
) -> None:
    # What is made only of JAX's own primitives is linear, and batches, by construction.
    if mode.checked.has_rules:
        check_value(mode, evidence)
        check_linearity(mode, evidence, rng)
        check_range(mode, evidence, rng)
    elif not requires_vmap:
        return
    try:
        check_vmap(mode, evidence, rng)
    except Missing as missing:
        if requires_vmap:
            reason = f"vmap of {TITLES[mode.name]} is required but does not exist ({missing})"
            raise Defect(mode.name, "missing", reason) from None
        mode.checked.notes.append(f"vmap of {TITLES[mode.name]} is skipped ({missing})")


def _non_finite(checked: CheckedFunction, derivatives: dict[str, Derivative]) -> Report | None:
    for name, derivative in derivatives.items():
        for jacobian in (derivative.native, derivative.best):
            is_bad = ~np.isfinite(jacobian.values(checked.tangents))
            if not is_bad.any():
                continue
            row, column = largest(is_bad)
            tangent = checked.tangents[column]
            if jacobian.rows:
                first = np.isfinite(jacobian.rows[row][tangent.leaf]).argmin()
                tangent = entry(checked.inputs, tangent.leaf, int(first))
            slope = checked.slopes(tangent)[row]
            best = {n: float(d.best.values([tangent])[row, 0]) for n, d in derivatives.items()}
            native = {n: float(d.native.values([tangent])[row, 0]) for n, d in derivatives.items()}
            reason = f"{TITLES[name]} is NaN or infinite in {jacobian.dtype}"
            report = _report(checked, "fail", reason, culprit=_culprit(name), slip="non-finite")
            return dataclasses.replace(
                _placed(report, checked, row, tangent),
                values=best | {"differences": slope.value},
                error=slope.error,
                native_values=native,
                native_dtype=derivative.native.dtype.name,
            )
    return None


def _disagreement(
    checked: CheckedFunction, derivatives: dict[str, Derivative], evidence: Evidence
) -> Report | None:
    """A failure, if a derivative disagrees with the differences or with another."""
    wrong = [name for name in derivatives if evidence.refuted(name).any()]
    if wrong:
        first = wrong[0]
        culprit, reason = _blame(evidence, wrong)
        slip = recognise(evidence, first, derivatives[first].best.rows, checked)
        if slip.text:
            reason += f": {slip.text}"
        report = _report(checked, "fail", reason, culprit=culprit, slip=slip.kind)
        report = dataclasses.replace(report, factor=slip.factor)
        gaps = np.where(evidence.refuted(first), evidence.gap(first), 0)
        return _at_worst(report, checked, evidence, gaps)

    for first, second in itertools.combinations(derivatives, 2):
        apart = evidence.contradict(first, second)
        if apart.any():
            both = _titles([first, second])
            reason = f"{both} disagree, and differences cannot tell which is right"
            culprit = "gradient or autodiff" if first == "gradient" else "autodiff"
            gaps = np.where(apart, np.abs(evidence.values[first] - evidence.values[second]), 0)
            report = _report(checked, "fail", reason, culprit=culprit)
            return _at_worst(report, checked, evidence, gaps)
    return None


def _lost_to_rounding(checked: CheckedFunction, evidence: Evidence) -> Report | None:
    """A failure or a doubt, if the user's precision spoils a derivative."""
    doubt = None
    for name, dtype in evidence.native_dtypes.items():
        damage = rounding_damage(checked, evidence, name)
        gaps = np.abs(evidence.native_values[name] - evidence.values[name])
        if damage.total.any():
            reason = (
                f"{TITLES[name]} is wrong in {dtype}, though not in {evidence.dtypes[name]}: "
                "it is lost to cancellation, overflow or underflow, and needs a stabler formula"
            )
            report = _report(checked, "fail", reason, culprit=_culprit(name), slip="precision")
            return _at_worst(report, checked, evidence, np.where(damage.total, gaps, 0))
        if doubt is None and damage.more_than_small.any():
            reason = f"{TITLES[name]} loses many or all of its digits in {dtype}"
            report = _report(checked, "inconclusive", reason)
            doubt = _at_worst(report, checked, evidence, np.where(damage.more_than_small, gaps, 0))
    return doubt


def _agreement(checked: CheckedFunction, evidence: Evidence) -> Report:
    """A pass, unless the differences could not have shown a mistake."""
    names = list(evidence.values)
    unconfirmed = np.any([~evidence.confirmed(name) for name in names], axis=0)
    at_edge = np.isinf(evidence.slopes.error)
    on_stairs = unconfirmed & evidence.on_stairs
    saturated = unconfirmed & (evidence.slopes.hidden > 0)
    is_huge = np.array(checked.sizes)[:, None] * epsilon(checked.dtype) >= 1
    doubts = {
        "f has a kink here, so it has no derivative; check at another point": evidence.kinks,
        "f is not finite on both sides of params; check further inside its domain": at_edge,
        "f moves in jumps, as when it rounds inside, so differences cannot tell": on_stairs,
        "f is too large here for a step to change it; mask with an infinity": saturated & is_huge,
        "f is too flat here to tell; check where it is not saturated": saturated,
        "f has too much noise, or a jump, to tell": unconfirmed,
    }
    for reason, where in doubts.items():
        if where.any():
            return _at_worst(_report(checked, "inconclusive", reason), checked, evidence, where)

    strain = np.max([evidence.gap(name) / evidence.tolerance(name) for name in names], axis=0)
    verb = "agree" if len(names) > 1 else "agrees"
    report = _report(checked, "pass", f"{_titles(names)} {verb} with differences")
    return _at_worst(report, checked, evidence, np.nan_to_num(strain))


def _blame(evidence: Evidence, wrong: list[str]) -> tuple[str, str]:
    """The culprit and the reason."""
    right = [name for name in evidence.values if name not in wrong]
    verb = "disagree" if len(wrong) > 1 else "disagrees"
    reason = f"{_titles(wrong)} {verb} with {_titles(['differences', *right])}"
    if "gradient" not in wrong or len(wrong) == 1:
        return _culprit(wrong[0]), reason
    if right or evidence.contradict(*wrong[:2]).any():
        return "gradient and autodiff", reason
    return "differences", (
        "differences disagree with both the derivative given and autodiff, so these share a "
        "mistake, through a custom rule or a stop_gradient in f"
    )


def _culprit(name: str) -> str:
    return "gradient" if name == "gradient" else "autodiff"


def _titles(names: list[str]) -> str:
    titles = [TITLES.get(name, name) for name in names]
    if names[-2:] == ["reverse", "forward"]:
        titles[-2:] = ["both modes of autodiff"]
    return " and ".join(titles)


def _report(
    checked: CheckedFunction,
    verdict: str,
    reason: str,
    culprit: str | None = None,
    slip: str | None = None,
) -> Report:
    by_entries = len(checked.tangents) == checked.inputs.size
    return Report(
        verdict,
        reason,
        culprit,
        slip,
        dtype=checked.dtype.name,
        method="entries" if by_entries else "directions",
        notes=tuple(checked.notes),
        native_dtype=checked.native_dtype.name,
        argument=checked.inputs.name,
    )


def _at_worst(
    report: Report, checked: CheckedFunction, evidence: Evidence, badness: np.ndarray
) -> Report:
    """The report, with the numbers from the worst place: a single entry, if any is bad."""
    of_entries = np.where(evidence.are_entries, badness, 0)
    place = largest(of_entries if of_entries.any() else badness)
    tables = evidence.values | {"differences": np.asarray(evidence.slopes.value)}
    return dataclasses.replace(
        _placed(report, checked, place[0], evidence.tangents[place[1]]),
        values={name: float(table[place]) for name, table in tables.items()},
        error=float(np.asarray(evidence.slopes.error)[place]),
        native_values={name: float(x[place]) for name, x in evidence.native_values.items()},
        native_dtype=narrowest(*evidence.native_dtypes.values()).name,
    )


def _placed(report: Report, checked: CheckedFunction, row: int, tangent: Direction) -> Report:
    return dataclasses.replace(
        report,
        path=checked.inputs.paths[tangent.leaf],
        index=tangent.place(checked.inputs),
        part=tangent.part(checked.inputs),
        output=_output(checked, checked.cotangents[row]),
    )


def _output(checked: CheckedFunction, cotangent: Direction) -> str | None:
    outputs = checked.outputs
    if outputs.size == 1:
        return None
    text = f"f{outputs.paths[cotangent.leaf]}"
    index = cotangent.place(outputs)
    if index is None:
        return f"a random mix of {text}"
    if index:
        text += str(list(index))
    part = cotangent.part(outputs)
    return f"the {part} part of {text}" if part else text
