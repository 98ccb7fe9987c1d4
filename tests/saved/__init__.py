"""What each file here holds. The files stand for those that users have, and are never rewritten."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxml
from jaxml.core.kernels import Kernel
from jaxml.models import (
    bernoulli_nb,
    categorical_nb,
    cbr,
    disjunction,
    find_s,
    gaussian_nb,
    glm,
    ica,
    kmeans,
    knn,
    landmarks,
    linear,
    logistic,
    lwr,
    mixed_nb,
    mixture,
    mlp,
    multinomial_nb,
    pca,
    q_learning,
    recommender,
    svm,
    tree,
    version_space,
)
from jaxml.models._bayes.counting import Tally
from jaxml.models.cbr._similarity import Function
from jaxml.preprocessing import impute, intervals, one_hot, polynomial, scale, tfidf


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
    fields = {"a": cbr.Near(ramp()), "b": cbr.Equal(), "c": cbr.Lookup(ramp(2, 2))}
    similarity = cbr.Weighted(fields | {"d": Function(None)}, {"a": ramp()})
    return fit(cbr.Params(dict.fromkeys("abcd", ramp(2)), ramp(2), ramp(2), similarity, None, 2))


def whole(*shape):
    return (8 * ramp(*shape)).astype(jnp.int32)


def decision_tree():
    links = [whole(3) + i for i in range(6)]
    return fit(tree.Params(whole(3), ramp(3), *links, ramp(3, 2), ramp(3), ramp(3), (0, 2), 2))


def concepts():
    yes, counts = jnp.array(True), (2, 3)
    return [
        fit(find_s.Params(whole(2), yes, counts)),
        fit(disjunction.Params(whole(2, 3) > 2, yes, counts)),
        fit(version_space.Params(whole(2), whole(4, 2), ~yes, yes, yes, counts)),
    ]


def naive_bayes():
    normal, counted = gaussian_nb.Recipe(ramp()), categorical_nb.Recipe(ramp(), ramp(3), (3,))
    pairs = [
        (gaussian_nb.Params(ramp(2), ramp(1, 2), ramp(1, 2)), normal),
        (categorical_nb.Params(ramp(2), ramp(3, 2), (3,)), counted),
        (multinomial_nb.Params(ramp(2), ramp(3, 2)), multinomial_nb.Recipe(ramp())),
        (bernoulli_nb.Params(ramp(2), ramp(2, 3, 2)), bernoulli_nb.Recipe(ramp())),
        (
            mixed_nb.Params(ramp(2), None, None, ramp(3, 2), (3,)),
            mixed_nb.Recipe(None, counted, (3,)),
        ),
    ]
    sums = ramp(2), ramp(3, 2)
    fits = [fit(params, tally=Tally(*sums, sums, None, recipe, None)) for params, recipe in pairs]
    return [*fits, jaxml.bayes.Posterior(ramp(3), ramp(), whole(), whole())]


def agent():
    outcomes = ramp(2, 2, 1), whole(2, 2, 1), ramp(2, 2, 1), whole(2, 2, 1) > 3
    return [
        fit(q_learning.Params(ramp(2, 2), ramp())),
        q_learning.World(*outcomes, whole(2, 2) > 1, whole(1)),
        q_learning.Environment(None, None, 2, 2),
    ]


def chained():
    steps = {
        "impute": impute.Params(ramp(2), (0, 3)),
        "intervals": intervals.Params(ramp(2), ramp(2), ramp(2, 3), (0, 3)),
        "one_hot": one_hot.Params((4, 3), True),
        "polynomial": polynomial.Params(5, 2, True, False),
        "scale": scale.Params(ramp(2), ramp(2), (0, 3)),
    }
    encoder = jaxml.preprocessing.TableEncoder(("a",), (("S", "M"),), ordinal=("a",))
    return fit(jaxml.experiment.PipelineParams(steps, encoder))


def study():
    encoder = jaxml.preprocessing.TableEncoder(("a",), (("S", "M"),), ("no", "yes"))
    scores = {"f1": np.float32([0.5, np.nan])}
    undefined = {"f1": np.array([False, True])}
    inner = dataclasses.replace(sweep(), other_scores=scores, undefined=undefined)
    return (
        jaxml.pipeline(encoder, one_hot, last=(logistic, {"lam": 2.0})),
        jaxml.experiment.NestedResult(scores, np.int32([0, 0]), (inner,), "f1"),
        jaxml.experiment.split(4, shares=(0.5, 0.5), shuffle=False),
    )


def counts():
    path = jaxml.experiment.L1Path(
        np.ones(1), np.ones((1, 2)), np.ones(1), np.int32([0]), ("a", "b")
    )
    return fit(glm.Params(ramp(2), ramp(), "tweedie", 1.5)), path


def inferences():
    stacked = jax.tree.map(lambda x: np.asarray(x)[None], fit(linear.Params(ramp(2), ramp())))
    columns = np.arange(5.0)[:, None]
    return (
        jaxml.Summary(*columns, 9.0, 2.5, 7.0, ("a",), "linear", "HC0", 0.95, ("a note",)),
        jaxml.experiment.BootstrapResult(np.ones(1), columns, columns[:2], np.int32([0] * 5)),
        jaxml.experiment.PermutationResult(np.float32([1, 2]), np.int32([0, 0]), "loss", False),
        jaxml.experiment.GroupFits(np.array([7]), np.array([3]), stacked, linear, ("a", "b")),
    )


def findings():
    interval, figures = jaxml.metrics.Interval(*ramp(3)), [0.5, 0.25, 1.0, 0.125, -0.25, 0.75]
    return [
        jaxml.metrics.Comparison(interval, ramp()),
        jaxml.experiment.Partition(*np.eye(3, dtype=bool)),
        jaxml.experiment.Diagnosis(*figures, "loss", "high variance", ("more rows",)),
        jaxml.experiment.Elbow(np.int32([1, 2]), np.float32([4, 5]), np.array([False, True]), None),
    ]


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
    "tree": decision_tree,
    "concepts": concepts,
    "naive_bayes": naive_bayes,
    "q_learning": agent,
    "pipeline": chained,
    "findings": findings,
    "study": study,
    "glm": counts,
    "mixture": lambda: (
        fit(mixture.Params(ramp(2), ramp(2, 3), ramp(2, 3), "diag")),
        mixture.Threshold(-9.5, 0.875),
    ),
    "recommender": lambda: (
        fit(recommender.Params(ramp(2, 1), ramp(3, 1), ramp(2), ramp(3), ramp())),
        recommender.Ranking(np.int32([[2]]), np.float32([[4.5]])),
    ),
    "ica": lambda: fit(ica.Params(ramp(2, 3), ramp(3, 2), ramp(3), ramp(2))),
    "tfidf": lambda: fit(tfidf.Params(ramp(3), "l1", True)),
    "inferences": inferences,
    "encoder": lambda: jaxml.preprocessing.TableEncoder(
        ("a", 1), (("é", 2), None), (False, True), ("?",)
    ),
}
