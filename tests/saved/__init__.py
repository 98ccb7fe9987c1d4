"""What each file here holds. The files stand for those that users have, and are never rewritten."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxml
from jaxml.core.kernels import Kernel
from jaxml.models import cbr, kmeans, knn, landmarks, linear, logistic, lwr, mlp, pca, svm
from jaxml.models.cbr._similarity import Function


def ramp(*shape):
    return jnp.asarray(np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape) / 8)


def fit(params, **info):
    return jaxml.Fit(params, ramp(), jnp.int32(7), jnp.int32(0), info)


def sweep():
    scores = np.float32([[0.5, 0.25], [np.nan, 1]])
    status, best = np.int32([[0, 0], [4, 0]]), fit(linear.Params(ramp(2), ramp()))
    params = np.fromiter([linear.Params(np.ones(d), np.zeros(())) for d in (1, 2)], object)
    values = ([0.1, np.ones(2)],)
    return jaxml.SweepResult(
        scores, scores / 2, status, best, params, values, ("lam",), "loss", False
    )


def case_base():
    fields = {"a": cbr.Near(ramp()), "b": cbr.Equal(), "c": cbr.Table(ramp(2, 2))}
    similarity = cbr.Weighted(fields | {"d": Function(None)}, {"a": ramp()})
    return fit(cbr.Params(dict.fromkeys("abcd", ramp(2)), ramp(2), ramp(2), similarity, None, 2))


def plain():
    numbers = [2**70, -0.0, 0.1, float("inf"), True, None, np.float64(0.1), jaxml.Status.STALLED]
    keys = [jax.random.key(1), jax.random.key(2, impl="rbg")]
    arrays = (np.array(["é", "<b>"]), ramp(2).astype(jnp.bfloat16), np.zeros((0, 2), np.int64))
    return {"numbers": numbers, "keys": keys, "arrays": arrays, "text": {(1, 2): "naïve\n"}}


VERSION_1 = {
    "linear": lambda: fit(linear.Params(ramp(3, 2), ramp(2)), used_qr=jnp.array(False)),
    "logistic": lambda: fit(logistic.Params(ramp(2, 3), ramp(3), "one-vs-all")),
    "kmeans": lambda: fit(kmeans.Params(ramp(2, 3), "cosine"), n_clusters=jnp.int32(2)),
    "mlp": lambda: fit(mlp.Params((mlp.Layer(ramp(3, 2), ramp(2)),), "relu", "sigmoid")),
    "svm": lambda: fit(svm.Params(ramp(2), ramp(), Kernel("poly", ramp(), ramp(), 2), ramp(2, 3))),
    "knn": lambda: fit(
        knn.Params(ramp(2, 3), ramp(2), ramp(2), ramp(), 1, None, "cosine", "uniform")
    ),
    "lwr": lambda: fit(lwr.Params(ramp(2, 3), ramp(2), ramp(2), ramp(), None, 2)),
    "pca": lambda: fit(pca.Params(ramp(2, 3), ramp(3), ramp(2), True)),
    "landmarks": lambda: fit(landmarks.Params(ramp(2, 3), ramp(), ramp(2))),
    "cbr": case_base,
    "sgd": lambda: jaxml.sgd.init(linear.Params(ramp(2), 0), learning_rate=0.5, method="adam"),
    "sweep": sweep,
    "splits": lambda: jaxml.Splits(np.eye(2), 1 - np.eye(2)),
    "plain": plain,
}
