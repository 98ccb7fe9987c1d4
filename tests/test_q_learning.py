import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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


# State 1 ends the episode. State 2 leads to it, but met the time limit: its value is 0.9 * 10.
STEPS = {"reward": [-1, 10, 0], "next_state": [1, 0, 1], "state": [0, 1, 2], "action": [0, 0, 0]}
TERMINATED, TRUNCATED, EITHER = [False, True, False], [False, False, True], [False, True, True]
ARRAY = np.c_[STEPS["state"], STEPS["action"], STEPS["reward"], STEPS["next_state"]]


def fit_steps(log):
    return q_learning.fit(log, n_states=3, n_actions=1, alpha=1)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "flags",
    [
        {"terminated": TERMINATED},
        {"truncated": TRUNCATED, "terminated": TERMINATED},
        {"terminated": TERMINATED, "truncated": EITHER},
        {"done": EITHER, "terminated": TERMINATED},
        {"done": EITHER, "truncated": TRUNCATED},
        {"done": EITHER, "truncated": [None, None, True]},
        {"done": TERMINATED, "truncated": EITHER},
        {"done": EITHER, "terminated": TERMINATED, "truncated": EITHER},
        {"done": EITHER, "terminated": [False] * 3, "truncated": TRUNCATED},
        {"terminal": TERMINATED, "episode": ["a", "a", "b"]},
        {"is_done": EITHER, "truncated": TRUNCATED},
    ],
    ids="+".join,
)
def test_an_end_has_no_future_and_a_time_limit_has(table, flags):
    log = table(flags | STEPS)
    fit = fit_steps(log)
    assert_close(q_learning.values(fit), [8, 10, 9], 1e-6)
    assert q_learning.loss(fit, log) < 1e-10
    assert q_learning.loss(fit, table(STEPS | {"done": TERMINATED})) < 1e-10
    ordered = q_learning.SPEC.cells.in_standard_order(log)
    np.testing.assert_array_equal(np.asarray(ordered), np.c_[ARRAY, TERMINATED])


def test_a_sweep_reads_a_log_by_its_names():
    log = pd.concat([pd.DataFrame(STEPS | {"truncated": TRUNCATED, "done": EITHER})] * 10)
    options = {"n_states": 3, "n_actions": 1}
    found = jaxml.sweep(q_learning, log, grid={"alpha": [0.001, 1]}, options=options, cv=2)
    assert found.scores[1].max() < 1e-10
    assert_close(q_learning.values(found.fit), [8, 10, 9], 1e-6)
    assert q_learning.loss(found.fit, log) < 1e-10


def test_six_unnamed_columns_end_with_terminated_and_truncated():
    log = np.c_[ARRAY, TERMINATED, TRUNCATED]
    assert_close(q_learning.values(fit_steps(log)), [8, 10, 9], 1e-6)
    assert q_learning.loss(jax.jit(fit_steps)(log), log) < 1e-10
    with pytest.warns(UserWarning, match="every truncated row is terminated too"):
        fit_steps(np.c_[ARRAY, EITHER, TRUNCATED])
    with pytest.raises(ValueError, match=r"X is 0\.5 in row 0, column 5"):
        fit_steps(np.c_[ARRAY, TERMINATED, [0.5, 1, 1]])


@pytest.mark.parametrize("name", ["discount", "weight", "terminal", "timeout", "truncated"])
def test_a_column_that_is_not_read_is_named_once(name):
    log = pd.DataFrame(STEPS | {"done": TERMINATED, name: [0.5, 1, 1]})
    with pytest.warns(UserWarning, match=rf"\['{name}'\] are not read") as caught:
        fit = fit_steps(log)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match=rf"\['{name}'\] are not read"):
        assert q_learning.loss(fit, log) < 1e-10


def test_a_name_that_belies_its_position_and_a_bad_flag_are_named():
    names = ["obs", "action", "reward", "next_obs", "truncated"]
    with pytest.warns(UserWarning, match="by position: 'truncated' as terminated"):
        fit_steps(pd.DataFrame(np.c_[ARRAY, TRUNCATED], columns=names))
    with pytest.raises(ValueError, match=r"X is 2 in row 1, column 4 \('done'\)"):
        fit_steps(pd.DataFrame(STEPS | {"done": [0, 2, 1], "truncated": TRUNCATED}))


def test_a_log_of_gymnasiums_own_steps_gives_the_exact_values():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False, max_episode_steps=12)
    env.action_space.seed(0)
    state, _ = env.reset(seed=0)
    rows = []
    for _ in range(20_000):
        action = env.action_space.sample()
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((state, action, reward, after, terminated or truncated, terminated, truncated))
        state = env.reset()[0] if terminated or truncated else after
    names = ["state", "action", "reward", "next_state", "done", "terminated", "truncated"]
    fit = q_learning.fit(pd.DataFrame(rows, columns=names), n_states=16, n_actions=4, alpha=1)
    # The goal is six moves from the start, and pays 1.
    assert_close(q_learning.values(fit)[0], 0.9**5, 1e-6)
    exact = q_learning.value_iteration(q_learning.from_outcomes(env.unwrapped.P))
    assert_close(q_learning.values(fit), q_learning.values(exact), 1e-6)


def first_states(world, steps):
    run = q_learning.train(world, key=KEY, steps=steps, horizon=1)
    return np.asarray(run.info["visits"]).sum(axis=1)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_episodes_start_where_gymnasiums_do(name):
    env = gymnasium.make(name).unwrapped
    world = q_learning.from_outcomes(env.P, start=env.initial_state_distrib)
    env.reset(seed=0)
    theirs = {env.reset()[0] for _ in range(5000)}
    assert set(np.flatnonzero(first_states(world, 5000))) == theirs


def test_starts_have_the_stated_chances_and_are_saved(dtype, tmp_path):
    chances = [0.7, 0, 0.1, 0.2]
    world = q_learning.world([[0]] * 4, np.zeros(4, dtype), start=chances)
    jaxml.save(tmp_path / "world.npz", world)
    counts = first_states(jaxml.load(tmp_path / "world.npz"), 20_000)
    assert counts[1] == 0
    np.testing.assert_allclose(counts / 20_000, chances, atol=0.01)


def test_a_list_of_states_is_no_distribution():
    def starts(n_states, start, **options):
        world = q_learning.world([[0]] * n_states, [0] * n_states, start=start, **options)
        return world.start.tolist()

    assert starts(3, [0.0, 1.0]) == starts(2, [0, 1]) == [0, 1]
    assert starts(3, np.arange(3.0)) == [0, 1, 2]
    assert starts(2, [1.0, 0.0], terminal=1) == [0]
    for start in ([0, 0, 1], [1.0, 0.0, 1.0], [0.0, 1.0]):
        with pytest.warns(UserWarning, match="start has a 0 or a 1 for each state"):
            assert starts(len(start), start) == start
    with pytest.warns(UserWarning, match="terminal has a 0 or a 1 for each state"):
        assert starts(3, None, terminal=[0, 0, 1]) == [2]


@pytest.mark.parametrize(
    ("layout", "visits"),
    [(["S.H", "..G"], [133, 63, 0, 68, 36, 0]), (["S.H", "SSG"], [102, 50, 0, 88, 60, 0])],
)
def test_a_key_gives_the_run_that_it_gave_in_the_release(layout, visits):
    run = q_learning.train(q_learning.grid_world(layout, slip=0.5), key=KEY, steps=300, epsilon=1)
    assert run.info["visits"].sum(axis=1).tolist() == visits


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
        (lambda: q_learning.world([[0], [0]], [0, 1], start=[0.5, 0.4]), "sum to 0.9"),
        (lambda: q_learning.world([[0], [0]], [0, 1], start=[1.5, -0.5]), "-0.5 in entry 1"),
        (lambda: q_learning.world([[0], [0]], [0, 1], start=[np.nan, 1]), "nan in entry 0"),
        (lambda: q_learning.world([[0]], [0], start=[0.5, 0.5]), "probability for each of the 1"),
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
