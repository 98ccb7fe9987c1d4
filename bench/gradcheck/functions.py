"""Functions with gradients derived by hand, and the slips that people make in deriving them.

Each takes ``(xp, p, data, slip)``, where ``xp`` is NumPy or ``jax.numpy``, and returns its value
and gradient. A slip changes only the gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ROWS = 30
COLUMNS = 4
LAM = 1.5


def draw_data(rng):
    X = rng.normal(size=(ROWS, COLUMNS))
    return {
        "X": X,
        "target": X @ rng.normal(size=COLUMNS) + rng.normal(size=ROWS),
        "label": (X[:, 0] + rng.normal(size=ROWS) > 0) * 1.0,
        "one_hot": np.eye(COLUMNS)[rng.integers(COLUMNS, size=ROWS)],
    }


def sigmoid(xp, z):
    return 1 / (1 + xp.exp(-z))


def _penalty(xp, theta, slip):
    """The L2 penalty on all but the bias, which is ``theta[0]``."""
    kept = xp.concatenate([0 * theta[:1], theta[1:]])
    strength = LAM if slip == "lam without 1/m" else LAM / ROWS
    return LAM / (2 * ROWS) * kept @ kept, strength * (theta if slip == "penalised bias" else kept)


def _with_ones(xp, X):
    return xp.concatenate([xp.ones_like(X[:, :1]), X], axis=1)


def ridge(xp, p, data, slip):
    X = _with_ones(xp, data["X"])
    error = X @ p["theta"] - data["target"]
    penalty, pull = _penalty(xp, p["theta"], slip)
    slope = X.T @ error / (1 if slip == "missing 1/m" else ROWS)
    return error @ error / (2 * ROWS) + penalty, {"theta": slope + pull}


def ridge_minimum(rng, data):
    X = _with_ones(np, data["X"])
    penalty = LAM * np.diag([0] + [1] * COLUMNS)
    return {"theta": np.linalg.solve(X.T @ X + penalty, X.T @ data["target"])}


def logistic(xp, p, data, slip):
    X = _with_ones(xp, data["X"])
    y = data["label"]
    z = X @ p["theta"]
    h = sigmoid(xp, -z if slip == "sign in the sigmoid" else z)
    penalty, pull = _penalty(xp, p["theta"], slip)
    return xp.mean(xp.logaddexp(0, z) - y * z) + penalty, {"theta": X.T @ (h - y) / ROWS + pull}


def softmax(xp, p, data, slip):
    z = data["X"] @ p["W"] + p["b"]
    total = xp.exp(z).sum(axis=1, keepdims=True)
    divisor = xp.exp(z).sum(axis=0) if slip == "softmax over rows" else total
    delta = (xp.exp(z) / divisor - data["one_hot"]) / ROWS
    W = delta.T @ data["X"] if slip == "transposed" else data["X"].T @ delta
    b = delta.mean(axis=0) if slip == "1/m twice in the bias" else delta.sum(axis=0)
    return xp.sum(data["one_hot"] * (xp.log(total) - z)) / ROWS, {"W": W, "b": b}


def gaussian_kernel(xp, p, data, slip):
    offset = data["X"] - p["centre"]
    squared = (offset**2).sum(axis=1) / (2 * p["width"] ** 2)
    k = xp.exp(squared if slip == "sign in the Gaussian kernel" else -squared) * data["target"]
    centre = k @ offset / p["width"] ** (1 if slip == "width not squared" else 2)
    gradient = {"centre": centre, "width": 2 * k @ squared / p["width"]}
    return xp.exp(-squared) @ data["target"], gradient


def network(xp, p, data, slip):
    z = data["X"] @ p["W"] + p["b"]
    a = sigmoid(xp, z)
    error = (a @ p["v"] - data["target"]) / ROWS
    again = sigmoid(xp, a) if slip == "sigmoid applied twice" else a
    delta = xp.outer(error, p["v"]) * (1 if slip == "no chain rule" else again * (1 - again))
    b = delta.sum(axis=0) + (LAM / ROWS * p["b"] if slip == "penalised bias" else 0)
    value = ROWS * error @ error / 2 + LAM / (2 * ROWS) * xp.sum(p["W"] ** 2)
    return value, {"W": data["X"].T @ delta + LAM / ROWS * p["W"], "b": b, "v": a.T @ error}


def rosenbrock(xp, p, data, slip):
    x = p["x"]
    gap = x[1:] - x[:-1] ** 2
    zero = 0 * x[:1]
    own = -400 * x[:-1] * gap - (0 if slip == "small term dropped" else 2 * (1 - x[:-1]))
    gradient = xp.concatenate([own, zero]) + xp.concatenate([zero, 200 * gap])
    return xp.sum(100 * gap**2 + (1 - x[:-1]) ** 2), {"x": gradient}


def waves(xp, p, data, slip):
    x = p["x"]
    second = 0 if slip == "half the product rule" else xp.sin(40 * x)
    return xp.sum(x * xp.sin(40 * x)), {"x": 40 * x * xp.cos(40 * x) + second}


def entropy(xp, p, data, slip):
    x = p["x"]
    return -xp.sum(x * xp.log(x)), {"x": -xp.log(x) - (0 if slip == "constant dropped" else 1)}


def log_likelihood(xp, p, data, slip):
    z = (data["X"] - p["mean"]) / p["sd"]
    normaliser = 0 if slip == "normaliser dropped" else ROWS
    gradient = {"mean": -z.sum(axis=0) / p["sd"], "sd": (normaliser - (z**2).sum(axis=0)) / p["sd"]}
    return xp.sum(z**2 / 2 + xp.log(p["sd"])), gradient


def cosine(xp, p, data, slip):
    x = p["x"]
    u = data["X"][0]
    norm = xp.sqrt(x @ x)
    radial = 0 if slip == "norm held constant" else x * (x @ u) / norm**3
    return x @ u / norm, {"x": u / norm - radial}


def offset_bowl(xp, p, data, slip):
    return 1000 + xp.sum(xp.cosh(p["x"])), {"x": xp.sinh(p["x"])}


def factorisation(xp, p, data, slip):
    error = p["U"] @ p["V"].T - data["X"]
    U = error @ p["V"]
    U = U.T.reshape(U.shape) if slip == "unrolled in the wrong order" else U
    return xp.sum(error**2) / 2, {"U": U, "V": error.T @ p["U"]}


def huber(xp, p, data, slip):
    error = data["X"] @ p["x"] - data["target"]
    clipped = xp.clip(error, -1, 1)
    pull = xp.sign(error) if slip == "no quadratic part" else clipped
    return xp.mean(clipped * (error - clipped / 2)), {"x": data["X"].T @ pull / ROWS}


def hinge(xp, p, data, slip):
    sign = 2 * data["label"] - 1
    margin = sign * (data["X"] @ p["x"])
    active = margin > 1 if slip == "mask reversed" else margin < 1
    return xp.maximum(1 - margin, 0).mean(), {"x": -data["X"].T @ (sign * active) / ROWS}


def lasso(xp, p, data, slip):
    error = data["X"] @ p["x"] - data["target"]
    value = error @ error / (2 * ROWS) + xp.abs(p["x"]).sum()
    return value, {"x": data["X"].T @ error / ROWS + xp.sign(p["x"])}


class Family(NamedTuple):
    """``point(rng, data)`` draws parameters. No bug is planted where ``slips`` is None."""

    name: str
    function: Callable
    point: Callable
    slips: tuple | None = ()


def _normal(**shapes):
    return lambda rng, data: {name: rng.normal(size=shape) for name, shape in shapes.items()}


def _kernel_point(rng, data):
    return {"centre": rng.normal(size=COLUMNS), "width": rng.uniform(1, 2)}


def _likelihood_point(rng, data):
    return {"mean": rng.normal(size=COLUMNS), "sd": rng.uniform(0.3, 3, COLUMNS)}


def _sparse_point(rng, data):
    return {"x": rng.normal(size=COLUMNS) * [1, 0, 1, 0]}


_THETA = _normal(theta=COLUMNS + 1)
_X = _normal(x=COLUMNS)
_PENALTY_SLIPS = ("penalised bias", "lam without 1/m")

FAMILIES = [
    Family("ridge", ridge, _THETA, (*_PENALTY_SLIPS, "missing 1/m")),
    Family("logistic", logistic, _THETA, (*_PENALTY_SLIPS, "sign in the sigmoid")),
    Family(
        "softmax",
        softmax,
        _normal(W=(COLUMNS, COLUMNS), b=COLUMNS),
        ("softmax over rows", "transposed", "1/m twice in the bias"),
    ),
    Family(
        "Gaussian kernel",
        gaussian_kernel,
        _kernel_point,
        ("sign in the Gaussian kernel", "width not squared"),
    ),
    Family(
        "network",
        network,
        _normal(W=(COLUMNS, 3), b=3, v=3),
        ("sigmoid applied twice", "no chain rule", "penalised bias"),
    ),
    Family("Rosenbrock", rosenbrock, _X, ("small term dropped",)),
    Family("waves", waves, _X, ("half the product rule",)),
    Family(
        "entropy",
        entropy,
        lambda rng, data: {"x": 10 ** rng.uniform(-4, 0, 6)},
        ("constant dropped",),
    ),
    Family("likelihood", log_likelihood, _likelihood_point, ("normaliser dropped",)),
    Family("cosine", cosine, _X, ("norm held constant",)),
    Family("offset bowl", offset_bowl, _X),
    Family(
        "factorisation",
        factorisation,
        _normal(U=(ROWS, 20), V=(COLUMNS, 20)),
        ("unrolled in the wrong order",),
    ),
    Family("Huber", huber, _X, ("no quadratic part",)),
    Family("hinge", hinge, _X, ("mask reversed",)),
    Family("ridge at its minimum", ridge, ridge_minimum, None),
    Family("Rosenbrock at its minimum", rosenbrock, lambda rng, data: {"x": np.ones(4)}, None),
    Family("logistic at zero", logistic, lambda rng, data: {"theta": np.zeros(COLUMNS + 1)}),
    Family("lasso on a kink", lasso, _sparse_point, None),
]
