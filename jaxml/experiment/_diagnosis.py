"""What to try next, read from a learning curve."""

import dataclasses

import numpy as np

from jaxml.core.containers import STATIC, container
from jaxml.core.fit import stopped_short
from jaxml.core.inputs import as_option
from jaxml.core.types import ScalarLike
from jaxml.experiment._result import SweepResult

_REMEDIES: dict[str, tuple[str, ...]] = {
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
    metric: str = dataclasses.field(metadata=STATIC)
    verdict: str = dataclasses.field(metadata=STATIC)
    remedies: tuple[str, ...] = dataclasses.field(metadata=STATIC)

    def __repr__(self) -> str:
        figures = (
            f"{self.metric} is {self.train_score:.3g} in training and {self.score:.3g} +- "
            f"{self.standard_error:.2g} held out, against a target of {self.target:.3g}."
        )
        advice = f" Try {', '.join(self.remedies)}." if self.remedies else ""
        title = self.verdict.replace("neither", "neither high bias nor high variance")
        return f"{title.capitalize()}: {figures}{advice}"


def diagnose(curve: SweepResult, *, target: ScalarLike) -> Diagnosis:
    """Say why a model misses a ``target``, a scalar in the units of the curve's metric.

    ``curve`` is a learning curve, with scores of shape ``(sizes, folds)``.

    A target met to within a standard error is ``"neither"``. Otherwise the shortfall is split
    between bias and variance, and the larger part is the verdict.
    """
    is_learning_curve = isinstance(curve, SweepResult) and curve.names[-1:] == ("rows",)
    if not is_learning_curve or curve.scores[..., 0, 0].size != 1:
        raise ValueError("curve must come from learning_curve, for one setting of the options.")
    target = float(as_option("target", target, float))
    fold_scores = _at_largest_size(curve.scores)
    if curve.metric in curve.undefined:
        fold_scores = fold_scores[~curve.undefined[curve.metric]]
    score = float(fold_scores.mean())
    train_score = float(_at_largest_size(curve.train_scores).mean())
    if not np.isfinite([target, score, train_score]).all():
        raise ValueError(f"the target is {target} and the last score {score}: both must be finite.")
    standard_error = float(fold_scores.std() / max(len(fold_scores) - 1, 1) ** 0.5)

    if curve.higher_is_better:
        bias = target - train_score
        variance = train_score - score
    else:
        bias = train_score - target
        variance = score - train_score
    if bias + variance <= standard_error:
        verdict = "neither"
    elif bias > variance:
        verdict = "high bias"
    else:
        verdict = "high variance"

    remedies = _REMEDIES[verdict]
    unfinished = stopped_short(_at_largest_size(curve.status)).any()
    if unfinished and bias > 0 and verdict != "neither":
        remedies = ("more iterations", *remedies)
    return Diagnosis(
        target, train_score, score, standard_error, bias, variance, curve.metric, verdict, remedies
    )


def _at_largest_size(values: np.ndarray) -> np.ndarray:
    """One value for each fold."""
    return values.reshape(-1, values.shape[-1])[-1]
