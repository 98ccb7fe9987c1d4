"""Cutting settings x folds into chunks of lanes that suit a memory budget, and running them."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax import Array

from jaxml.core import programs
from jaxml.core.devices import on_cpu
from jaxml.experiment._finished import Finished
from jaxml.experiment._grid import Group
from jaxml.experiment._lanes import ChunkProgram, Inputs, Lanes, Task, fit_lanes
from jaxml.experiment._scoring import Scorer
from jaxml.experiment._splits import Folds
from jaxml.storage.checkpoint import Checkpoint

# Up to this many folds stay together in every chunk, which lets a model's hook see them all.
_FEW_FOLDS = 32
# While lanes x cells stay under this, spare settings may double a chunk. The sizes avoid the round
# counts that people choose, so that one more value rarely compiles.
_TINY_JOB = 2**21
_COARSE_SETTINGS = (7, 14, 28, 56, 112)
# Otherwise they add at most this share.
_SPARE_SHARE = 0.05


def most_lanes() -> int:
    """The lanes in a chunk, beyond which more bring no speed."""
    return 512 if on_cpu() else 16384


@dataclasses.dataclass(frozen=True)
class GroupRun:
    """The lanes that share one program. Each repeat of a setting counts as a setting here.

    Attributes:
        use_hook: Whether to try the model's ``fit_folds``.
    """

    task: Task
    scorer: Scorer
    group: Group
    X: Array
    y: Array | None
    keys: Array | None
    folds: Folds
    use_hook: bool = True

    @property
    def repeats(self) -> int:
        return len(self.keys) if self.keys is not None and self.keys.ndim else 1

    @property
    def n_settings(self) -> int:
        return len(self.group.settings) * self.repeats

    @property
    def n_folds(self) -> int:
        """The refit, if it runs alongside, is one more fold."""
        return self.folds.count + 1 if self.task.keep_last_fit else self.folds.count

    @property
    def hooked(self) -> bool:
        has_hook = self.task.model.fit_folds is not None
        return self.use_hook and has_hook and self.n_folds <= _FEW_FOLDS

    def results(self, budget: float, saved: Checkpoint, advance: Callable[[int], object]) -> Lanes:
        """Every lane, on the host, with the leading axes ``(settings, repeats, folds)``."""
        program, height, width = self._program(budget)
        name = f"{self.group.settings[0]} {self.hooked}"
        finished = Finished(saved, name, self.n_settings, self.n_folds)
        shown = 0
        for settings, folds in self._pending(finished, height, width):
            if not finished.trusted:
                break
            finished.add(settings, folds, program(self._inputs(settings, folds, height, width)))
            done = int(finished.done[:, : self.folds.count].sum())
            advance(done - shown)
            shown = done
        if not finished.trusted:
            advance(-shown)
            return dataclasses.replace(self, use_hook=False).results(budget, saved, advance)
        advance(self.n_settings * self.folds.count - shown)

        lanes = finished.lanes(program.result_shapes)
        by_fold = lanes._replace(last_fit=None)
        by_fold = jax.tree.map(lambda leaf: leaf[:, : self.folds.count], by_fold)
        lanes = by_fold._replace(last_fit=lanes.last_fit)
        by_repeat = (len(self.group.settings), self.repeats)
        return jax.tree.map(lambda leaf: leaf.reshape(*by_repeat, *leaf.shape[1:]), lanes)

    def trace_digests(self) -> list[programs.Digest | None]:
        """What any code of the user's computes now, in terms that no chunk's size affects."""
        task = dataclasses.replace(self.task, devices=())
        widths = {1, self.n_folds} if self.hooked else {1}
        chunks = [self._inputs(range(1), range(width), 1, width) for width in sorted(widths)]
        on_host = [
            chunk._replace(X=jax.device_get(chunk.X), y=jax.device_get(chunk.y)) for chunk in chunks
        ]
        return [programs.traced_as(fit_lanes, task, self.scorer, chunk) for chunk in on_host]

    def _pending(
        self, finished: Finished, height: int, width: int
    ) -> Iterator[tuple[range, range]]:
        complete = finished.done.all(axis=1)
        first = self.n_settings if complete.all() else int(complete.argmin())
        for settings in _spans(first, self.n_settings, height):
            for folds in _spans(0, self.n_folds, width):
                if not finished.done[np.ix_(settings, folds)].all():
                    yield settings, folds

    def _inputs(self, settings: range, folds: range, height: int, width: int) -> Inputs:
        """A chunk of this height and width, filled out with its last setting and fold."""
        setting, repeat = np.divmod(_filled(settings, height), self.repeats)
        varying = jax.tree.map(lambda values: values[setting], self.group.varying)
        if self.task.model.spec and self.task.model.lanes_take_turns:
            # An invalid lane takes no step, so its turn is short.
            for values in filter(lambda x: x.dtype.kind == "f", jax.tree.leaves(varying)):
                values[len(settings) :] = np.nan
        train, test = self.folds.weights_of(_filled(folds, width))
        members = self.folds.members if self.hooked and width == self.n_folds else None
        return Inputs(
            self.X, self.y, self.keys, self.group.shared, varying, repeat, train, test, members
        )

    def _program(self, budget: float) -> tuple[ChunkProgram, int, int]:
        """The largest chunk that needs at most ``budget`` bytes more than one lane does."""

        def sized(height: int, width: int) -> tuple[ChunkProgram, int, int]:
            example = self._inputs(range(min(height, self.n_settings)), range(width), height, width)
            return ChunkProgram(self.task, self.scorer, example), height, width

        most = most_lanes() * max(len(self.task.devices), 1)
        height, width = self._shape(min(self.n_settings * self.n_folds, most), budget)
        program, height, width = sized(self._with_spares(height, width), width)
        if program.working_bytes <= budget:
            return program, height, width
        one_lane = sized(1, 1)[0].working_bytes
        while height * width > 1 and (extra := program.working_bytes - one_lane) > budget:
            lanes = max(int(height * width * 0.8 * budget / extra), 1)
            program, height, width = sized(*self._shape(lanes, budget))
        return program, height, width

    def _shape(self, lanes: int, budget: float) -> tuple[int, int]:
        """The settings and folds in a chunk of at most this many lanes."""
        # Each fold's weights exist about four times over, outside XLA's count.
        most_folds = max(int(budget // (4 * self.folds.weights.nbytes)), 1)
        if self.n_folds <= min(_FEW_FOLDS, lanes, most_folds):
            return _even(self.n_settings, lanes // self.n_folds), self.n_folds
        height = _even(self.n_settings, lanes)
        return height, _even(self.n_folds, min(lanes // height, most_folds))

    def _with_spares(self, height: int, width: int) -> int:
        """A chunk's settings, rounded up to a bucket."""
        if height == 1 or not all(self.task.model.specs):
            return height
        if self.task.devices:
            # More spares would leave the last devices with no real lane.
            return height + -height % len(self.task.devices)
        for size in _COARSE_SETTINGS:
            if height <= size and size * width * self.X.size <= _TINY_JOB:
                return size
        size = 1
        while size < height:
            size = int((size + 1) * (1 + _SPARE_SHARE))
        return size


def _even(count: int, most: int) -> int:
    """The size of equal chunks, of at most ``most``, that cover ``count`` with least padding."""
    chunks = math.ceil(count / most)
    return math.ceil(count / chunks)


def _spans(start: int, stop: int, size: int) -> Iterator[range]:
    return (range(first, min(first + size, stop)) for first in range(start, stop, size))


def _filled(span: range, size: int) -> np.ndarray:
    return np.minimum(np.arange(span.start, span.start + size, dtype=np.int32), span.stop - 1)
