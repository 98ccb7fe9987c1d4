"""Cutting settings x folds into chunks of lanes that suit a memory budget, and running them."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxml.core import padding, programs
from jaxml.core.devices import on_cpu
from jaxml.experiment._class_weights import ClassWeights
from jaxml.experiment._finished import Finished
from jaxml.experiment._grid import Group
from jaxml.experiment._lanes import ChunkProgram, Inputs, Lanes, Measure, Task, fit_lanes
from jaxml.experiment._lookahead import Lookahead
from jaxml.experiment._pace import Pace
from jaxml.experiment._splits import FoldRows, Scheme
from jaxml.storage.checkpoint import Checkpoint

# Up to this many folds stay together in every chunk, which lets a model's hook see them all.
_FEW_FOLDS = 32
# While lanes x cells stay under this, spare settings may double a chunk. The sizes avoid the round
# counts that people choose, so that one more value rarely compiles.
_TINY_JOB = 2**21
_COARSE_SETTINGS = (7, 14, 28, 56, 112)
# Otherwise they add at most this share.
_SPARE_SHARE = 0.05
_MOST_RESULT_BYTES = 2**33


def most_lanes() -> int:
    """The lanes in a chunk, beyond which more bring no speed."""
    return 512 if on_cpu() else 16384


class _Chunk(NamedTuple):
    """A program, and the settings and folds that it takes at once."""

    program: ChunkProgram
    height: int
    width: int


@dataclasses.dataclass(frozen=True)
class GroupRun:
    """The lanes that share one program. Each repeat of a setting counts as a setting here.

    Attributes:
        prefix: Tells its records in a checkpoint from those of the run's other schemes.
        use_hook: Whether to try the model's ``fit_folds``.
    """

    task: Task
    measure: Measure | None
    group: Group
    X: Array | None
    y: Array | None
    keys: Array | None
    folds: Scheme
    class_weights: ClassWeights | None
    prefix: str = ""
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
        # The hook's folds share one weight for each row, and balanced classes would not.
        has_hook = self.task.model.fit_folds is not None and self.class_weights is None
        return self.use_hook and has_hook and self.n_folds <= _FEW_FOLDS

    def results(self, budget: float, saved: Checkpoint, advance: Callable[[int], object]) -> Lanes:
        """Every lane, on the host, with the leading axes ``(settings, repeats, folds)``."""
        name = f"{self.prefix}{self.group.settings[0]} {self.hooked}"
        finished = Finished(saved, name, self.n_settings, self.n_folds)
        shown = 0

        def show_progress() -> None:
            nonlocal shown
            done = int(finished.done[:, : self.folds.count].sum())
            advance(done - shown)
            shown = done

        program = self._finish(finished, budget, saved.path is not None, show_progress)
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
        chunks = [self._example(1, width) for width in sorted(widths)]
        on_host = [
            chunk._replace(X=jax.device_get(chunk.X), y=jax.device_get(chunk.y)) for chunk in chunks
        ]
        return [programs.traced_as(fit_lanes, task, self.measure, chunk) for chunk in on_host]

    def _finish(
        self, finished: Finished, budget: float, paced: bool, show_progress: Callable[[], None]
    ) -> ChunkProgram:
        """Run the lanes that are left, and give one of the programs that did."""
        most = min(self.n_settings * self.n_folds, most_lanes() * max(len(self.task.devices), 1))
        lanes = most
        pace = None
        if paced and finished.is_pending:
            pace, lanes = self._trial(finished, budget, most)
        chunk = self._chunk(lanes, budget)
        if self.task.whole_fits:
            self._refuse_huge_results(chunk.program)
        source = Lookahead(self.folds) if self.n_settings == 1 else self.folds
        while finished.is_pending:
            settings, folds, result, seconds = self._run_next(finished, chunk, source)
            finished.add(settings, folds, result)
            show_progress()
            if pace and finished.is_pending:
                ran = chunk.height * chunk.width
                wanted = pace.after(ran, seconds)
                if wanted != ran and min(wanted, most) != lanes:
                    lanes = min(wanted, most)
                    chunk = self._chunk(lanes, budget)
        return chunk.program

    def _refuse_huge_results(self, program: ChunkProgram) -> None:
        leaves = jax.tree.leaves(program.result_shapes[0])
        lane_bytes = sum(math.prod(leaf.shape[2:]) * leaf.dtype.itemsize for leaf in leaves)
        total = lane_bytes * self.n_settings * self.n_folds
        if total > _MOST_RESULT_BYTES:
            raise ValueError(
                f"what is kept of {self.n_folds:,} fits would take {total / 2**30:,.0f} GiB; the "
                f"limit is {_MOST_RESULT_BYTES // 2**30}. Make fewer fits, or keep less of each."
            )

    def _trial(self, finished: Finished, budget: float, most: int) -> tuple[Pace | None, int]:
        """Time the smallest chunk. It gives the pace if the run is slow, and the lanes to run."""
        least = self.n_folds if self.hooked else 1
        if least >= most:
            return None, most
        chunk = self._chunk(least, budget)
        settings, folds, result, seconds = self._run_next(finished, chunk, self.folds)
        pace = Pace(chunk.height * chunk.width, seconds)
        if pace.is_quick_for(most):
            # Dropping the trial leaves the very chunks, and so the bits, of a run with no clock.
            return pace, most
        finished.add(settings, folds, result)
        return pace, min(pace.affordable(), most)

    def _run_next(
        self, finished: Finished, chunk: _Chunk, source: Scheme | Lookahead
    ) -> tuple[range, range, tuple[Lanes, Array], float]:
        """The settings and folds of the next chunk, its result, and the seconds that it took."""
        setting, fold = finished.first_pending()
        # Folds that fit in one chunk stay together, for the model's hook.
        fold = 0 if chunk.width == self.n_folds else fold
        settings = range(setting, min(setting + chunk.height, self.n_settings))
        folds = range(fold, min(fold + chunk.width, self.n_folds))
        inputs = self._inputs(settings, source.rows_of(folds), chunk.height, chunk.width)
        start = time.monotonic()
        result = chunk.program(inputs)
        return settings, folds, result, time.monotonic() - start

    def _inputs(self, settings: range, folds: FoldRows, height: int, width: int) -> Inputs:
        """A chunk of this height and width, filled out with its last setting and fold."""
        setting, repeat = np.divmod(_filled(settings, height), self.repeats)
        varying = jax.tree.map(lambda values: values[setting], self.group.varying)
        if self.task.model.spec and self.task.model.lanes_take_turns:
            # An invalid lane takes no step, so its turn is short.
            for values in filter(lambda x: x.dtype.kind == "f", jax.tree.leaves(varying)):
                values[len(settings) :] = np.nan
        rows = padding.pad(folds, width)
        weighed = self.class_weights and np.stack(list(map(self.class_weights.applied, rows.train)))
        return Inputs(
            X=self.X,
            y=self.y,
            keys=self.keys,
            shared=self.group.shared,
            varying=varying,
            repeat=repeat,
            folds=rows,
            weighed=weighed,
            members=self.folds.members if self.hooked and width == self.n_folds else None,
        )

    def _example(self, height: int, width: int) -> Inputs:
        """Inputs with the shapes of such a chunk's."""
        settings = range(min(height, self.n_settings))
        return self._inputs(settings, self.folds.rows_of(range(1)), height, width)

    def _chunk(self, lanes: int, budget: float) -> _Chunk:
        """The largest, up to ``lanes``, that needs at most ``budget`` bytes more than one lane."""

        def sized(height: int, width: int) -> _Chunk:
            example = self._example(height, width)
            return _Chunk(ChunkProgram(self.task, self.measure, example), height, width)

        height, width = self._shape(lanes, budget)
        chunk = sized(self._with_spares(height, width), self.folds.with_spares(width))
        if chunk.program.working_bytes <= budget:
            return chunk
        one_lane = sized(1, 1).program.working_bytes
        while (size := chunk.height * chunk.width) > 1:
            extra = chunk.program.working_bytes - one_lane
            if extra <= budget:
                break
            chunk = sized(*self._shape(max(int(size * 0.8 * budget / extra), 1), budget))
        return chunk

    def _shape(self, lanes: int, budget: float) -> tuple[int, int]:
        """The settings and folds in a chunk of at most this many lanes."""
        most_folds = self.folds.most_at_once(budget)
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
        assert self.X is not None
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


def _filled(span: range, size: int) -> np.ndarray:
    return np.minimum(np.arange(span.start, span.start + size, dtype=np.int32), span.stop - 1)
