import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxml
from jaxml import ConvergenceWarning, Status
from jaxml.models import q_learning
from tests.truth import assert_close, lane

KEY = jax.random.key(0)
LAKE = ["SFFF", "FHFH", "FFFH", "HFFG"]


def test_frozen_lake():
    table = gymnasium.make("FrozenLake-v1").unwrapped.P
    exact = np.zeros((16, 4))
    for _ in range(400):
        for s, a in np.ndindex(16, 4):
            exact[s, a] = sum(
                p * (r + 0.9 * exact[to].max() * (not end)) for p, to, r, end in table[s][a]
            )
    theirs, ours = q_learning.from_outcomes(table), q_learning.grid_world(LAKE, slip=2 / 3)
    assert_close(q_learning.value_iteration(theirs).params.q, exact, 1e-5)
    assert_close(
        q_learning.values(q_learning.value_iteration(ours).params), exact.max(axis=1), 1e-5
    )
    runs = jax.vmap(lambda key: q_learning.train(theirs, key=key, steps=150_000, epsilon=1))
    q = runs(jax.random.split(KEY, 4)).params.q
    assert np.abs(q - exact).max() < 0.06
    assert np.abs(q.mean(axis=0) - exact).mean() < 0.004


def test_dense_tables_solve_bellmans_equation(dtype, r):
    P = r.dirichlet(np.ones(6), (6, 3)) * (r.random((6, 3, 6)) < 0.5) + 0.1 * np.eye(6)[5]
    P, R = P / P.sum(axis=2, keepdims=True), r.normal(size=(6, 3, 6)).astype(dtype)
    legal = (r.random((6, 3)) < 0.7) | (np.arange(3) == 1)
    world = q_learning.world(P, R, terminal=[5], legal=legal)
    gammas = dtype([0, 0.9, 1, 1.5])
    fits = jax.vmap(lambda gamma: q_learning.value_iteration(world, gamma=gamma))(gammas)
    assert fits.status.tolist() == [Status.CONVERGED] * 3 + [Status.INVALID_INPUT]
    for q, gamma in zip(np.asarray(fits.params.q[:3]), gammas, strict=False):
        backed_up = (P * (R + gamma * np.r_[q[:5].max(axis=1), 0])).sum(axis=2)
        assert_close(q[:5][legal[:5]], backed_up[:5][legal[:5]], 50 * np.finfo(dtype).eps)
        assert (q[:5][~legal[:5]] == -np.inf).all()


def test_a_world_that_pays_for_ever_does_not_converge():
    with pytest.warns(ConvergenceWarning, match="MAX_ITER"):
        q_learning.value_iteration(q_learning.world([[0]], [[1]]), gamma=1, max_iter=50)


def test_exploration_has_the_stated_chances():
    bandit = q_learning.world(
        [[1] * 4] * 2, [[1, 2, 2, 9]] * 2, terminal=1, legal=[[1, 1, 1, 0]] * 2
    )
    for options, chances in [
        ({"epsilon": 0.3}, np.array([0.1, 0.45, 0.45, 0])),
        ({"temperature": 0.5}, np.exp([2, 4, 4, -np.inf]) / np.exp([2, 4, 4]).sum()),
    ]:
        run = q_learning.train(bandit, key=KEY, steps=20_001, alpha=1, **options)
        assert run.info["visits"].sum() == run.info["episodes"] == 20_001
        assert run.info["visits"][0, 3] == 0
        assert_close(run.info["visits"][0] / 20_001, chances, 0.03)
        assert_close(run.info["reward_history"].mean(), chances @ [1, 2, 2, 0], 0.01)


def test_runs_vmap_over_options_and_repeat_themselves():
    world = q_learning.grid_world(["S.#", "..G"], step_reward=-1)

    def run(gamma):
        return q_learning.train(world, key=KEY, steps=3000, gamma=gamma, alpha=1, epsilon=0.5)

    runs = jax.vmap(run)(np.array([0.5, 0.9, -1]))
    assert runs.status.tolist() == [Status.COMPLETED, Status.COMPLETED, Status.INVALID_INPUT]
    assert np.isnan(runs.params.q[2]).all()
    assert (runs.info["visits"][1] == run(0.9).info["visits"]).all()
    assert_close(q_learning.values(lane(runs.params, 0)), [-1.5, -1, 0, -1, 0, 0], 1e-6)
    assert q_learning.predict(lane(runs.params, 1), [1, 2, 4]).tolist() == [1, -1, 2]
    with pytest.raises(ValueError, match="gamma is -1"):
        run(-1)


def corridor_step(key, state, action):
    place = jnp.maximum(state["place"] + 2 * action - 1, 0)
    return {"place": place}, place == 3, place == 3


def test_the_users_own_functions():
    def corridor(states):
        return q_learning.Environment(
            lambda key: {"place": 0}, corridor_step, states, 2, observe=lambda x: x["place"]
        )

    run = q_learning.train(corridor(3), key=KEY, steps=2000, alpha=1, epsilon=1)
    assert_close(run.params.q, [[0.729, 0.81], [0.729, 0.9], [0.81, 1]], 1e-6)
    with pytest.raises(ValueError, match="a state that env gave is 2: states run from 0 to 1"):
        q_learning.train(corridor(2), key=KEY, steps=200)


def test_a_horizon_is_not_an_end():
    run = q_learning.train(q_learning.world([[0]], [[1]]), key=KEY, steps=300, alpha=1, horizon=3)
    assert run.info["episodes"] == 100
    assert_close(run.params.q, [[10]], 1e-5)


@pytest.mark.parametrize(("alpha", "decay"), [(0.3, None), (1, 1), (None, None)])
def test_a_log_is_replayed_by_the_rule(alpha, decay, r):
    log = np.c_[
        r.integers([4, 2], size=(80, 2)), r.normal(size=80), r.integers([4, 2], size=(80, 2))
    ]
    q, visits = np.full((4, 2), 0.5), np.zeros((4, 2))
    for s, a, reward, after, done in np.r_[log, log]:
        at = int(s), int(a)
        visits[at] += 1
        rate = visits[at] ** -0.6 if alpha is None else alpha / visits[at] ** (decay or 0)
        q[at] += rate * (reward + 0.9 * q[int(after)].max() * (1 - done) - q[at])
    frame = pd.DataFrame(log, columns=["state", "action", "reward", "next_state", "done"])
    options = {"n_states": 4, "n_actions": 2, "alpha": alpha, "decay": decay, "init": 0.5}
    assert_close(q_learning.fit(frame.iloc[:, ::-1], max_iter=2, **options).params.q, q, 1e-5)


def test_ids_that_float32_would_merge_are_two_states():
    big = 2**24
    log = np.array([[big, 0, 3, 0], [big + 1, 1, 5, big]])
    fit = q_learning.fit(log, n_states=big + 2, n_actions=2, gamma=0.5, alpha=1, max_iter=1)
    assert np.asarray(fit.params.q)[big:].tolist() == [[3, -np.inf], [-np.inf, 6.5]]
    assert q_learning.predict(fit, [big, big + 1]).tolist() == [0, 1]
    assert q_learning.loss(fit, log) == 0


def test_a_log_is_read_by_its_names():
    log = pd.DataFrame(
        {"reward": [-1, 10], "state": [0, 1], "action": 0, "next_state": [1, 0]},
    ).assign(terminated=[False, True], truncated=False)
    options = {"n_states": 2, "n_actions": 1, "alpha": 1}
    fit = q_learning.fit(log, **options)
    assert_close(q_learning.values(fit), [8, 10], 1e-6)
    with pytest.raises(ValueError, match=r"X is 7 in row 1, column 0 \('state'\)"):
        q_learning.loss(fit, log.assign(state=[0, 7]))
    with pytest.warns(UserWarning, match="no row ends an episode.*'is_last'"):
        q_learning.fit(log.rename(columns={"terminated": "is_last"}), **options)

    own = log[["state", "action", "reward", "next_state", "terminated"]].add_prefix("my_")
    assert q_learning.loss(q_learning.fit(own, **options), own.iloc[:, ::-1]) < 1e-10


def test_padding_is_not_replayed_and_new_sizes_share_programs(r, compilations):
    log = np.c_[r.integers([4, 2], size=(99, 2)), r.normal(size=99), r.integers(4, size=99)]

    def fit(log):
        return q_learning.fit(log, n_states=4, n_actions=2, max_iter=2)

    def use(log):
        found = fit(log)
        states = np.asarray(log)[:, 0]
        return found, q_learning.loss(found, log), q_learning.predict(found, states)

    padded, _, actions = use(log)
    assert actions.shape == (99,)
    assert padded.info["visits"].sum() == 2 * 99
    assert_close(padded.params.q, jax.jit(fit)(log).params.q, 1e-6)
    with compilations() as seen:
        use(log[:70])
        use(jax.device_put(np.float32(log[:80])))
    assert seen == []


def test_a_change_in_what_an_environment_reads_is_seen():
    pay = {"reward": 1.0}
    env = q_learning.Environment(lambda key: 0, lambda key, s, a: (s, pay["reward"], True), 1, 1)
    first = q_learning.train(env, key=KEY, steps=5, alpha=1)
    pay["reward"] = 2.0
    second = q_learning.train(env, key=KEY, steps=5, alpha=1, init=first)
    assert (first.params.q, second.params.q) == (1, 2)


def test_a_sweep_prefers_a_small_rate_for_noisy_rewards(r):
    log = np.c_[np.zeros((400, 2)), r.normal(size=400), np.zeros(400), np.ones(400)]
    options = {"n_states": 1, "n_actions": 1, "max_iter": 1}
    assert jaxml.sweep(q_learning, log, grid={"alpha": [1, 0.01]}, options=options).best == {
        "alpha": 0.01
    }


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: q_learning.world([[2], [0]], [0, 1]), "transitions is 2 in entry 0"),
        (lambda: q_learning.world([[[0.5]]], [0]), "state 0, action 0, probabilities"),
        (lambda: q_learning.world([[0]], [np.nan]), "rewards must be finite"),
        (lambda: q_learning.world([[0], [0]], [0, 1], terminal=1, start=1), "must start in"),
        (lambda: q_learning.from_outcomes({"a": {0: [(1, 0, 0, 0)]}}), "numbered from 0"),
        (lambda: q_learning.grid_world(["S?"]), r"layout has '\?'"),
        (lambda: q_learning.grid_world(["S", ".."]), "all of one length"),
        (lambda: q_learning.fit([[0, 0, 1]], n_states=1, n_actions=1), "X has 3 columns"),
        (lambda: q_learning.fit([[0, 0, 1, 1]], n_states=1, n_actions=1), "1 in row 0, column 3"),
        (lambda: q_learning.fit([[0, 0, 1, 0]], n_states=1, n_actions=1, legal=[[0]]), "not legal"),
        (lambda: q_learning.predict(q_learning.Params(jnp.ones((2, 1)), 1.0), [2]), "states is 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
