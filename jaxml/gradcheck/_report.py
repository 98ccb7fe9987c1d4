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
        slip: The mistake, if it is a usual one. In the numbers: ``"sign"``, ``"factor"``,
            ``"transposed"``, ``"conjugate"``, ``"leaf"``, ``"entry"``, ``"non-finite"`` or
            ``"precision"``. In how a derivative behaves: ``"raises"``, ``"missing"``,
            ``"unrepeatable"``, ``"value"``, ``"nonlinear"`` or ``"vmap"``.
        factor: For a sign or a factor, the derivative given divided by the true one.
        path: The worst entry's leaf, as ``jax.tree_util.keystr`` writes it.
        index: Its place in that leaf; None if the worst was a random direction.
        output: For a vector result, the part of it being differentiated there.
        values: The derivative there, in the best precision, by each of ``"gradient"``,
            ``"reverse"``, ``"forward"`` and ``"differences"`` that ran.
        error: The error bar of the differences there.
        order: The order of the derivative that this describes.
        dtype: The precision of the differences.
        method: ``"entries"`` or ``"directions"``.
        notes: What was skipped, held fixed or checked with fewer digits.
        native_values: ``values`` as you get them, in your own precision.
        native_dtype: That precision.
        part: For a complex entry, whether ``values`` are with respect to its ``"real"`` or its
            ``"imaginary"`` part.
        argument: What ``path`` starts from: ``"params"`` or, at order 2, the ``"cotangent"`` or
            ``"tangent"`` of the first derivative.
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
    native_values: dict[str, float] = dataclasses.field(default_factory=dict)
    native_dtype: str = "float64"
    part: str | None = None
    argument: str = "params"

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        which = " (second derivatives)" if self.order == 2 else ""
        lines = [f"{self.verdict}{which}: {self.reason}."]
        if self.values:
            lines.append(f"Worst at {self._place()}:")
            lines += map(self._row, self.values)
        how = "entry by entry" if self.method == "entries" else "along random directions"
        lines.append(f"Checked {how}, with differences in {self.dtype}.")
        lines += [f"Note: {note}." for note in self.notes]
        return "\n".join(lines)

    def _place(self) -> str:
        place = f"{self.argument}{self.path}"
        if self.index is None:
            place += " along a random direction"
        elif self.index:
            place += str(list(self.index))
        if self.part:
            place = f"the {self.part} part of {place}"
        if self.output:
            place += f", for {self.output}"
        return place

    def _row(self, name: str) -> str:
        if name == "differences":
            return f"  {name:<12}{self.values[name]: .9g} +- {self.error:.2g}"
        row = f"  {name:<12}{self.values[name]: .9g}"
        if name in self.native_values and self.native_dtype != self.dtype:
            return f"{row:<32}{self.native_values[name]: .7g} in {self.native_dtype}"
        return row
