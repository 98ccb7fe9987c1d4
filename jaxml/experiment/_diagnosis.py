"""What to try next, read from a learning curve."""

import dataclasses
from typing import Any

import numpy as np

from jaxml.core.containers import container
from jaxml.core.fit import stopped_short
from jaxml.core.inputs import as_option
from jaxml.experiment._result import SweepResult

_STATIC = {"static": True}
_REMEDIES = {
    "high bias": ("more features", "a lower lam"),
    "high variance": ("more rows", "fewer features", "a higher lam"),
    "neither": (),
}


@container("Diagnosis")
@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis:
    """A verdict, and the figures behind it, at the curve's largest size.

    Attributes:
        target, train_score, score: In the metric's units; ``score`` is the held-out one.
        standard_error: Of ``score``, over the folds; 0 if there is one.
        bias: How far even the training score falls short of the target.
        variance: How far the held-out score falls short of the training score.
        verdict: ``"high bias"``, ``"high variance"`` or ``"neither"``.
        remedies: What to try, first things first.
    """

    target: float
    train_score: float
    score: float
    standard_error: float
    bias: float
    variance: float
    metric: str = dataclasses.field(metadata=_STATIC)
    verdict: str = dataclasses.field(metadata=_STATIC)
    remedies: tuple[str, ...] = dataclasses.field(metadata=_STATIC)

    def __repr__(self) -> str:
        figures = (
            f"{self.metric} is {self.train_score:.3g} in training and {self.score:.3g} +- "
            f"{self.standard_error:.2g} held out, against a target of {self.target:.3g}."
        )
        advice = f" Try {', '.join(self.remedies)}." if self.remedies else ""
        title = self.verdict.replace("neither", "neither high bias nor high variance")
        return f"{title.capitalize()}: {figures}{advice}"


def diagnose(curve: SweepResult, *, target: Any) -> Diagnosis:
    """Say why a model misses a ``target``, a scalar in the units of the curve's metric.

    ``curve`` is a learning curve, with scores of shape ``(sizes, folds)``.

    A target met to within a standard error is ``"neither"``. Otherwise the shortfall is split
    between bias and variance, and the larger part is the verdict.
    """
    if getattr(curve, "names", ())[-1:] != ("rows",) or curve.scores[..., 0, 0].size != 1:
        raise ValueError("curve must come from learning_curve, for one setting of the options.")
    target = float(as_option("target", target, float))
    held_out, train, status = (
        x.reshape(-1, x.shape[-1])[-1] for x in (curve.scores, curve.train_scores, curve.status)
    )
    score, train_score = float(held_out.mean()), float(train.mean())
    if not np.isfinite([target, score, train_score]).all():
        raise ValueError(f"the target is {target} and the last score {score}: both must be finite.")
    worse = -1 if curve.higher_is_better else 1
    bias, variance = worse * (train_score - target), worse * (score - train_score)
    error = float(held_out.std() / max(len(held_out) - 1, 1) ** 0.5)
    verdict = "high bias" if bias > variance else "high variance"
    verdict = "neither" if bias + variance <= error else verdict
    unfinished = bool(stopped_short(status).any()) and bias > 0 and verdict != "neither"
    remedies = ("more iterations",) * unfinished + _REMEDIES[verdict]
    return Diagnosis(
        target, train_score, score, error, bias, variance, curve.metric, verdict, remedies
    )
