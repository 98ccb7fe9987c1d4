"""Running settings x folds as compiled chunks of lanes, within a memory budget."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.devices import Devices, map_lanes, on_cpu
from jaxml.core.fit import Fit
from jaxml.experiment._contract import Model
from jaxml.experiment._grid import Group, Static
from jaxml.experiment._scoring import Scorer
from jaxml.experiment._splits import Folds
from jaxml.storage.checkpoint import Checkpoint, named_leaves, with_leaves

# Up to this many folds stay together in every chunk, which lets a model's hook see them all.
_FEW_FOLDS = 32
# Asking XLA takes 10 ms, a fifth of a quick sweep.
_BYTES_BY_PROGRAM: dict[bytes | None, int] = {}


def most_lanes() -> int:
    """The lanes in a chunk, beyond which more bring no speed."""
    return 512 if on_cpu() else 16384


@dataclasses.dataclass(frozen=True)
class Task:
    """What every lane does. ``keep_last_fit`` returns the whole fit of the last fold."""

    model: Model
    scorer: Scorer
    keep_params: bool
    keep_last_fit: bool
    devices: Devices


class Lanes(NamedTuple):
    """Results with the leading axes ``(settings, folds)``; ``last_fit`` has only the first."""

    score: Any
    train_score: Any
    status: Any
    params: Any
    last_fit: Any


class Inputs(NamedTuple):
    """One chunk's arguments. ``repeat`` picks each setting's key, when there are several."""

    X: Array
    y: Any
    keys: Any
    shared: dict[str, Any]
    varying: dict[str, Any]
    repeat: Any
    train: Any
    test: Any
    members: Any


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(task: Task, static: Static, inputs: Inputs) -> tuple[Lanes, Array]:
    """The lanes, and for each setting whether the model's hook stands by them."""

    def setting(lane: tuple[dict[str, Any], Array], inputs: Inputs) -> tuple[Lanes, Array]:
        model, X, y, (varying, repeat) = task.model, inputs.X, inputs.y, lane
        options = dict(static) | inputs.shared | varying
        if inputs.keys is not None:
            options["key"] = inputs.keys[repeat] if inputs.keys.ndim else inputs.keys

        def scores(params: Any, *weights: Array) -> Array:
            # As two lanes, the training and test scores share their predictions.
            score = functools.partial(task.scorer, params, X, y)
            return jax.vmap(score)(jnp.stack(weights))

        # In one function, rows that a model keeps stay one array for all the folds.
        def scored_fit(train: Array, test: Array) -> tuple[Fit, Array]:
            fit = model.fit(X, *model.targets(y), weights=train, **options)
            return fit, scores(fit.params, train, test)

        together, folds = None, (inputs.train, inputs.test, inputs.members)
        if model.fit_folds and inputs.members is not None:
            together = model.fit_folds(X, *model.targets(y), *folds, **options)
        if not together:
            fits, (train_score, score) = jax.vmap(scored_fit, out_axes=(0, 1))(*folds[:2])
        elif task.scorer.metric == "loss":
            fits, train_score, score = together[:3]
        else:
            fits = together[0]
            train_score, score = jax.vmap(scores)(fits.params, *folds[:2]).T
        last_fit = jax.tree.map(lambda x: x[-1], fits) if task.keep_last_fit else None
        params = fits.params if task.keep_params else None
        trusted = together[3].all() if together else jnp.array(True)
        return Lanes(score, train_score, fits.status, params, last_fit), trusted

    shared = inputs._replace(varying={}, repeat=None)
    return map_lanes(setting, (inputs.varying, inputs.repeat), shared, task.devices)


def run_group(
    task: Task,
    group: Group,
    data: tuple[Array, Any, Any],
    folds: Folds,
    budget: float,
    saved: Checkpoint,
    advance: Callable[[int], object],
    use_hook: bool = True,
) -> Lanes:
    """Every lane of a group, on the host, with the leading axes ``(settings, repeats, folds)``."""
    keys = data[2]
    repeats = len(keys) if keys is not None and keys.ndim else 1
    n_settings, n_folds = len(group.settings) * repeats, folds.count + task.keep_last_fit
    use_hook &= task.model.fit_folds is not None and n_folds <= _FEW_FOLDS
    members = folds.members() if use_hook else None

    def inputs(settings: np.ndarray, which: np.ndarray) -> Inputs:
        setting, repeat = np.divmod(settings.astype(np.int32), repeats)
        varying = jax.tree.map(lambda x: x[setting], group.varying)
        whole = members if len(which) == n_folds else None
        return Inputs(*data, group.shared, varying, repeat, *folds.weights_of(which), whole)

    def shape(lanes: int) -> tuple[int, int]:
        most_folds = max(int(budget // (4 * folds.weights.nbytes)), 1)
        if n_folds <= min(_FEW_FOLDS, lanes, most_folds):
            return _even(n_settings, lanes // n_folds), n_folds
        settings = _even(n_settings, lanes)
        return settings, _even(n_folds, min(lanes // settings, most_folds))

    def compiled(lanes: int) -> Any:
        return _run.lower(task, group.static, inputs(*map(np.arange, shape(lanes)))).compile()

    most = most_lanes() * max(len(task.devices), 1)
    lanes, program = _within_budget(compiled, min(n_settings * n_folds, most), budget)
    height, width = shape(lanes)

    def chunk(settings: np.ndarray, which: np.ndarray) -> tuple[Lanes, np.ndarray]:
        name = f"{group.settings[0]} {use_hook} {settings[0]}+{height} {which[0]}+{width}"
        finished = saved.progress or {}
        if name in finished:
            return with_leaves(program.out_info, finished[name])
        result = jax.device_get(program(inputs(settings, which)))
        saved.record(finished | {name: named_leaves(result)})
        return result

    strips = []
    for settings, tall in _spans(n_settings, height):
        parts = []
        for which, wide in _spans(n_folds, width):
            part, trusted = chunk(settings, which)
            if not trusted.all():
                advance(-settings[0] * folds.count)
                return run_group(task, group, data, folds, budget, saved, advance, use_hook=False)
            parts.append(jax.tree.map(lambda x, at=np.s_[:tall, :wide]: x[at], part[:-1]))
            advance(tall * (min(which[0] + wide, folds.count) - which[0]))
        last_fit = jax.tree.map(lambda x, tall=tall: x[:tall], part.last_fit)
        strip = jax.tree.map(lambda *x: np.concatenate(x, axis=1)[:, : folds.count], *parts)
        strips.append(Lanes._make((*strip, last_fit)))
    whole = jax.tree.map(lambda *x: np.concatenate(x), *strips)
    return jax.tree.map(lambda x: x.reshape(len(group.settings), repeats, *x.shape[1:]), whole)


def _even(count: int, most: int) -> int:
    """The size of equal chunks, of at most ``most``, that cover ``count`` with least padding."""
    return -(-count // -(-count // most))


def _spans(count: int, size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Chunks of indices, the last padded by repetition, with how many are real."""
    for start in range(0, count, size):
        yield np.minimum(np.arange(start, start + size), count - 1), min(size, count - start)


def _working_bytes(program: Any) -> int:
    name = program.runtime_executable().fingerprint
    if not name or name not in _BYTES_BY_PROGRAM:
        memory = program.memory_analysis()
        _BYTES_BY_PROGRAM[name] = memory.temp_size_in_bytes + memory.output_size_in_bytes
    return _BYTES_BY_PROGRAM[name]


def _within_budget(compiled: Callable[[int], Any], lanes: int, budget: float) -> tuple[int, Any]:
    """The most lanes that need at most ``budget`` bytes more than one does, by XLA's own count."""
    program = compiled(lanes)
    if _working_bytes(program) <= budget:
        return lanes, program
    one_lane = _working_bytes(compiled(1))
    while lanes > 1 and (extra := _working_bytes(program) - one_lane) > budget:
        lanes = max(int(lanes * 0.8 * budget / extra), 1)
        program = compiled(lanes)
    return lanes, program
