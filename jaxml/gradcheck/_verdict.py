"""Gathering the evidence on one derivative, and weighing it."""

import itertools
from typing import Any

import numpy as np

from jaxml.gradcheck import _ways
from jaxml.gradcheck._differences import Slope
from jaxml.gradcheck._evidence import Evidence
from jaxml.gradcheck._layout import Probe, entry
from jaxml.gradcheck._report import Report
from jaxml.gradcheck._slips import recognise
from jaxml.gradcheck._subject import Subject
from jaxml.gradcheck._ways import Contestant, Way

_TITLES = {
    "gradient": "the derivative given",
    "reverse": "reverse-mode autodiff",
    "forward": "forward-mode autodiff",
}


def judge(subject: Subject, gradient: Any, rng: np.random.Generator) -> Report:
    """Check the first derivative of a subject."""
    if not all(np.isfinite(value).all() for value in subject.outputs.values):
        reason = "f itself is NaN or infinite at params"
        return _report(subject, "fail", reason, culprit="function", slip="non-finite")
    try:
        found = _ways.contestants(subject, gradient)
    except _ways.Transposed as slip:
        path = subject.inputs.paths[slip.args[0]]
        reason = f"the derivative given for params{path} has the transposed shape"
        return _report(subject, "fail", reason, culprit="gradient", slip="transposed", path=path)
    with np.errstate(all="ignore"):
        if (report := _non_finite(subject, found)) is not None:
            return report
        return _weigh(subject, found, _gather(subject, found, rng))


def _gather(subject: Subject, found: dict[str, Contestant], rng: np.random.Generator) -> Evidence:
    slopes: list[list[Slope]] = []

    def evidence_for(probes: list[Probe]) -> Evidence:
        slopes.extend(map(subject.slopes, probes[len(slopes) :]))
        table = np.array(slopes).T
        fields: dict[str, Any] = dict(zip(Slope._fields, table, strict=True))
        fields |= {flag: fields[flag].astype(bool) for flag in ("kink", "rough")}
        return Evidence(
            probes,
            Slope(**fields),
            {name: each.best.values(probes) for name, each in found.items()},
            {name: each.best.dtype for name, each in found.items()},
            _ways.rounding(subject, found, probes, rng),
            subject.dtype,
        )

    evidence = evidence_for(subject.probes + _disputed_entries(subject, found))
    for name, each in found.items():
        wrong = evidence.refuted(name)
        if wrong.any() and not (wrong & [probe.is_entry for probe in evidence.probes]).any():
            view, place = _largest(wrong * evidence.gap(name))
            step = np.asarray(evidence.slopes.step)[view, place]
            culprit = _bisect(subject, each.best, evidence.probes[place], view, step)
            return evidence_for([*evidence.probes, culprit])
    return evidence


def _disputed_entries(subject: Subject, found: dict[str, Contestant]) -> list[Probe]:
    """In each leaf that is seen by directions, where the two whole gradients differ most."""
    gradients = [each.best.here for each in found.values() if each.best.here]
    leaves = sorted({probe.leaf for probe in subject.probes if not probe.is_entry})
    probes = []
    for leaf in leaves if len(gradients) == 2 else []:
        a, b = (np.array([view[leaf].ravel() for view in each]) for each in gradients)
        gaps = np.abs(a - b) - 1e-6 * np.abs(b)
        if gaps.max() > 1e-12 * np.abs(b).max():
            probes.append(entry(subject.inputs, leaf, _largest(gaps)[1]))
    return probes


def _bisect(subject: Subject, way: Way, probe: Probe, view: int, step: float) -> Probe:
    """Narrow a failed direction to one entry, by keeping the worse half."""

    def gap(part: Probe) -> float:
        return abs(way.values([part])[view, 0] - subject.slope_at_step(part, view, step))

    while not probe.is_entry:
        probe = max(probe.halves(), key=gap)
    return entry(subject.inputs, probe.leaf, probe.first)


def _non_finite(subject: Subject, found: dict[str, Contestant]) -> Report | None:
    for name, each in found.items():
        for way in (each.native, each.best):
            probes = subject.probes
            bad = ~np.isfinite(way.values(probes))
            if not bad.any():
                continue
            view, place = _largest(bad)
            probe = probes[place]
            if way.here:
                first = np.isfinite(way.here[view][probe.leaf]).argmin()
                probe = entry(subject.inputs, probe.leaf, int(first))
            slope = subject.slopes(probe)[view]
            values = {n: float(x.native.values([probe])[view, 0]) for n, x in found.items()}
            return _report(
                subject,
                "fail",
                f"{_TITLES[name]} is NaN or infinite in {way.dtype}",
                culprit="gradient" if name == "gradient" else "autodiff",
                slip="non-finite",
                values=values | {"differences": slope.value},
                error=slope.error,
                **_place(subject, view, probe),
            )
    return None


def _weigh(subject: Subject, found: dict[str, Contestant], evidence: Evidence) -> Report:
    if np.any(evidence.slopes.rough):
        subject.notes.append("f is noisier than its dtype, so error bars are wider")

    def at_worst(verdict: str, reason: str, badness: np.ndarray, **fields: Any) -> Report:
        entries = badness * [probe.is_entry for probe in evidence.probes]
        view, place = _largest(entries if entries.any() else badness)
        every = evidence.values | {"differences": evidence.slopes.value}
        return _report(
            subject,
            verdict,
            reason,
            values={name: float(np.asarray(x)[view, place]) for name, x in every.items()},
            error=float(np.asarray(evidence.slopes.error)[view, place]),
            **_place(subject, view, evidence.probes[place]),
            **fields,
        )

    if wrong := [name for name in found if evidence.refuted(name).any()]:
        culprit, reason = _blame(evidence, wrong)
        slip = recognise(evidence, wrong[0], found[wrong[0]].best.here, subject.inputs)
        reason += f": {slip.text}" * bool(slip.text)
        badness = evidence.refuted(wrong[0]) * evidence.gap(wrong[0])
        return at_worst(
            "fail", reason, badness, culprit=culprit, slip=slip.kind, factor=slip.factor
        )
    for first, second in itertools.combinations(found, 2):
        if (apart := evidence.contradict(first, second)).any():
            reason = (
                f"{_titles([first, second])} disagree, and differences cannot tell which is right"
            )
            culprit = "gradient or autodiff" if first == "gradient" else "autodiff"
            badness = apart * np.abs(evidence.values[first] - evidence.values[second])
            return at_worst("fail", reason, badness, culprit=culprit)
    if evidence.kinks.any():
        reason = "f has a kink here, so it has no derivative; check at another point"
        return at_worst("inconclusive", reason, evidence.kinks)
    if np.isinf(evidence.slopes.error).any():
        reason = "f is not finite on both sides of params; check further inside its domain"
        return at_worst("inconclusive", reason, np.isinf(evidence.slopes.error))
    doubtful = np.any([~evidence.confirmed(name) for name in found], axis=0)
    if doubtful.any():
        return at_worst("inconclusive", "f has too much noise, or a jump, to tell", doubtful)
    strain = np.max([evidence.gap(name) / evidence.tolerance(name) for name in found], axis=0)
    reason = f"{_titles(list(found))} {'agree' if len(found) > 1 else 'agrees'} with differences"
    return at_worst("pass", reason, np.nan_to_num(strain))


def _blame(evidence: Evidence, wrong: list[str]) -> tuple[str, str]:
    right = [name for name in evidence.values if name not in wrong]
    reason = f"{_titles(wrong)} {'disagree' if len(wrong) > 1 else 'disagrees'} with "
    reason += _titles(["differences", *right])
    if "gradient" not in wrong or len(wrong) == 1:
        return "gradient" if wrong == ["gradient"] else "autodiff", reason
    if right or evidence.contradict(*wrong[:2]).any():
        return "gradient and autodiff", reason
    return "differences", (
        "differences disagree with both the derivative given and autodiff, so these share a "
        "mistake, through a custom rule or a stop_gradient in f"
    )


def _titles(names: list[str]) -> str:
    titles = [_TITLES.get(name, name) for name in names]
    if names[-2:] == ["reverse", "forward"] and len(names) > 1:
        titles[-2:] = ["both modes of autodiff"]
    return " and ".join(titles)


def _largest(values: np.ndarray) -> tuple[int, int]:
    row, column = np.unravel_index(np.nan_to_num(values).argmax(), values.shape)
    return int(row), int(column)


def _place(subject: Subject, view: int, probe: Probe) -> dict[str, Any]:
    seen, output = subject.views[view], None
    if subject.outputs.size > 1:
        index, output = seen.place(subject.outputs), f"f{subject.outputs.paths[seen.leaf]}"
        output = f"a random mix of {output}" if index is None else output + str(list(index) or "")
    path, index = subject.inputs.paths[probe.leaf], probe.place(subject.inputs)
    return {"path": path, "index": index, "output": output}


def _report(subject: Subject, verdict: str, reason: str, **fields: Any) -> Report:
    method = "entries" if len(subject.probes) == subject.inputs.size else "directions"
    notes = tuple(subject.notes)
    return Report(verdict, reason, dtype=subject.dtype.name, method=method, notes=notes, **fields)
