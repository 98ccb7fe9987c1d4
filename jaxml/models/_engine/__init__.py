"""One solver for every generalised linear model: a likelihood x a penalty, over a ``Design``.

``linear`` uses it for the lasso, ``logistic`` and ``glm`` for everything.

- ``design``: the passes over the table.
- ``penalty``: L2, L1 and a sign, with the conditions for an optimum.
- ``problem``: the objective, in centred coordinates.
- ``solver``: which steps to take, and when to stop.
- ``proximal``, ``quadratic``: the steps under an L1 penalty, and the small problem inside each.
- ``conjugate``: the steps on a sparse table, without that penalty.
- ``derivative``: the optimum as a smooth function of the inputs.
"""
