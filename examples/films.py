"""Recommend films from made-up ratings, and place a newcomer without fitting again."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxml
from jaxml.models import recommender

rng = np.random.default_rng(0)
GENRES = ["comedy", "horror", "romance"]
genre_of_film = np.arange(120) % 3
liking = rng.normal(size=(400, 3))
pairs = np.argwhere(rng.random((400, 120)) < 0.15)
users, films = pairs.T
stars = 3 + liking[users, genre_of_film[films]] + rng.normal(0, 0.4, len(pairs))
stars = stars.round().clip(1, 5)

found = jaxml.sweep(
    recommender,
    pairs,
    stars,
    grid={"lam": [1, 3, 10, 30]},
    options={"n_users": 400, "n_items": 120, "k": 2},
    key=jax.random.key(0),
    metric="root_mean_squared_error",
)
print(found)

seen, their_stars = [0, 1, 2, 4], [1, 5, 2, 5]
params = recommender.add_user(found.fit, seen, their_stars, lam=found.best["lam"])
[picks] = recommender.recommend(params, 400, rated=[[400, film] for film in seen], n=10).items
print(
    f"A newcomer loved two horror films: {np.sum(genre_of_film[picks] == 1)} of 10 picks are too."
)

for genre, name in enumerate(GENRES):
    plt.scatter(*params.item_factors[genre_of_film == genre].T, label=name)
plt.gca().set(xlabel="factor 0", ylabel="factor 1", title="Films, placed by their ratings alone")
plt.legend()
plt.savefig("films.png")
print("The picture is in films.png.")
