"""A call of every kind. As a script it makes them on fewer rows, and lists what was compiled."""

import dataclasses
import json
import sys

import jax
import numpy as np

import jaxml
from jaxml import experiment, metrics
from jaxml.models import linear, logistic
from jaxml.preprocessing import impute, polynomial, scale
from tests.cases import CASES, NAMED


def every_call(case, *data, value=None):
    fit = case.fit(*data, value=value)
    scores = [scorer(fit, *data) for scorer in case.scorers()]
    return fit.params, fit.loss, case.apply(fit, data[0]), scores


def resized(case, rows):
    return dataclasses.replace(case, shape=(rows, case.shape[1]))


def calls(fewer):
    """Make each call on ``fewer`` rows than usual, and yield its name."""
    for case in CASES:
        every_call(case, *resized(case, case.shape[0] - fewer).data())
        yield case.name
    X, y = resized(NAMED["logistic"], 60 - fewer).data()
    jaxml.sweep(logistic, X, y, grid={"lam": np.arange(1, 4 + fewer)}, metric="roc_auc")
    yield "sweep"
    chain = jaxml.pipeline(impute, polynomial, scale, linear)
    chain.predict(jaxml.sweep(chain, X, y, grid={"linear.lam": [0.1, 1]}).fit, X)
    yield "pipeline"
    experiment.learning_curve(linear, X, y, options={"lam": 1.0})
    yield "learning curve"
    metrics.f1_score(y, X[:, 0] > 1)
    metrics.r2_score(X[:, 0], X[:, 1])
    metrics.roc_curve(y, X[:, 0])
    metrics.silhouette_score(X, y)
    yield "metrics"


if __name__ == "__main__":
    for name, value in json.loads(sys.argv[1]).items():
        jax.config.update(name, value)
    jax.random.key(0)  # The caller's own compilation.
    compiled = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    for name in calls(fewer=2):
        print(name, *compiled, sep="\t")
        compiled.clear()
