"""MovieLens 100K (GroupLens; Harper and Konstan, 2015), as in exercise 8 of Andrew Ng's course.

Its licence keeps it out of this repository. Without it, ratings of the same shape are made up.
"""

import sys
from pathlib import Path

import jax
import joblib
import numpy as np
import pandas as pd
import surprise
from scipy.io import loadmat

import jaxml
from bench.workload import Contender, Workload, in_each_layout
from jaxml.models import recommender

MOVIES = Path(__file__).parents[3] / "shared" / "reference" / "coursera" / "ex8_movies.mat"
SIZES = {"n_users": 943, "n_items": 1682, "k": 10}
FOLDS = 5
LAMS = np.geomspace(4, 40, 8)
# Surprise's penalty is for each rating, so this is its own useful range.
THEIR_LAMS = np.geomspace(0.02, 0.2, 8)


def make(scale):
    rng = np.random.default_rng(0)
    if MOVIES.exists():
        stars = loadmat(MOVIES)["Y"].T
    else:
        print(f"{MOVIES} is missing, so the ratings are made up.", file=sys.stderr)
        tastes = rng.normal(size=(943, 3)) @ rng.normal(size=(3, 1682)) / 3
        stars = np.clip(np.round(3.5 + tastes + rng.normal(0, 0.8, tastes.shape)), 1, 5)
        stars *= rng.random(stars.shape) < 0.063
    pairs = rng.permutation(np.argwhere(stars))[: int(100_000 * scale)]
    return pairs, np.float32(stars[*pairs.T]), np.arange(len(pairs)) % FOLDS


def ours(data, seed):
    pairs, stars, folds = data
    found = jaxml.sweep(
        recommender,
        pairs,
        stars,
        grid={"lam": LAMS},
        cv=folds,
        options=SIZES,
        key=jax.random.key(seed),
        metric="root_mean_squared_error",
        refit=False,
    )
    return found.mean_scores


def their_fold(data, fold):
    pairs, stars, folds = data
    table = pd.DataFrame({"user": pairs[:, 0], "item": pairs[:, 1], "stars": stars})
    reader = surprise.Reader(rating_scale=(1, 5))
    train = surprise.Dataset.load_from_df(table[folds != fold], reader).build_full_trainset()
    test = list(table[folds == fold].itertuples(index=False))
    models = (surprise.SVD(SIZES["k"], reg_all=lam, random_state=0) for lam in THEIR_LAMS)
    return [surprise.accuracy.rmse(model.fit(train).test(test), verbose=False) for model in models]


def theirs(data, jobs):
    by_fold = joblib.Parallel(jobs)(joblib.delayed(their_fold)(data, i) for i in range(FOLDS))
    return np.mean(by_fold, axis=0)


SWEEP = Workload(
    "MovieLens 100K, 8 lam x 5 folds, k = 10",
    make,
    [Contender("jaxml", "sweep", ours), *in_each_layout("Surprise's SVD", theirs)[1:]],
    "least held-out RMSE",
    lambda _, errors: np.min(errors),
    good_enough=0.925,
    required=3,
)
