"""What a gradient check found."""

import dataclasses


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The outcome of :func:`jaxml.check_gradient`. It is true only on a pass, and prints as prose.

    Attributes:
        verdict: ``"pass"``, ``"fail"`` or ``"inconclusive"``.
        reason: Why, in a sentence.
        culprit: On a failure, the one that disagrees: ``"gradient"``, ``"autodiff"``,
            ``"gradient and autodiff"``, ``"gradient or autodiff"``, ``"differences"`` (the other
            two agree with each other), or ``"function"`` (its own value is not finite).
        slip: The mistake, if it is a usual one: ``"sign"``, ``"factor"``, ``"transposed"``,
            ``"leaf"``, ``"entry"`` or ``"non-finite"``.
        factor: For a sign or a factor, the derivative given divided by the true one.
        path: The worst entry's leaf, as ``jax.tree_util.keystr`` writes it.
        index: Its place in that leaf; None if the worst was a random direction.
        output: For a vector result, the part of it being differentiated there.
        values: The derivative there by each way that ran: ``"gradient"``, ``"reverse"``,
            ``"forward"`` and ``"differences"``.
        error: The error bar of the differences there.
        order: The order of the derivative that this describes.
        dtype: The precision of the differences.
        method: ``"entries"`` or ``"directions"``.
        notes: What was skipped, held fixed or checked with fewer digits.
    """

    verdict: str
    reason: str
    culprit: str | None = None
    slip: str | None = None
    factor: float | None = None
    path: str | None = None
    index: tuple[int, ...] | None = None
    output: str | None = None
    values: dict[str, float] = dataclasses.field(default_factory=dict)
    error: float | None = None
    order: int = 1
    dtype: str = "float64"
    method: str = "entries"
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        which = " (second derivatives)" if self.order == 2 else ""
        lines = [f"{self.verdict}{which}: {self.reason}."]
        if self.values:
            place = " along a random direction" if self.index is None else ""
            place += str(list(self.index)) if self.index else ""
            place += f", for {self.output}" if self.output else ""
            lines.append(f"Worst at params{self.path}{place}:")
            lines += [
                f"  {name:<12}{value: .9g}" + f" +- {self.error:.2g}" * (name == "differences")
                for name, value in self.values.items()
            ]
        how = "entry by entry" if self.method == "entries" else "along random directions"
        lines.append(f"Checked {how}, with differences in {self.dtype}.")
        return "\n".join(lines + [f"Note: {note}." for note in self.notes])
