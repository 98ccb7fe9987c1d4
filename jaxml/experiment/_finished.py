"""The lanes of a group that have finished, and their record in a checkpoint."""

import re

import numpy as np
from jax import Array

from jaxml.experiment._lanes import Lanes
from jaxml.storage.checkpoint import Checkpoint, named_leaves, with_leaves

# A record is named for its group, and for its first setting and fold with how many follow.
_SPANS = r"(\d+)\+(\d+) (\d+)\+(\d+)"
# The paths of a chunk's leaves that have an axis of settings but none of folds.
_LAST_FIT = "[0].last_fit"
_TRUSTED = "[1]"


class Finished:
    """Results by setting and fold, so that a run can resume in chunks of another size.

    Attributes:
        done: Which lanes are known, shape ``(settings, folds)``.
        trusted: False once the model's ``fit_folds`` has disowned any of them.
    """

    def __init__(self, saved: Checkpoint, group: str, settings: int, folds: int) -> None:
        self.done = np.zeros((settings, folds), bool)
        self.trusted = True
        self._saved = saved
        self._group = group
        self._leaves: dict[str, np.ndarray] = {}
        for name, leaves in (saved.progress or {}).items():
            if match := re.fullmatch(f"{group} {_SPANS}", name):
                setting, height, fold, width = map(int, match.groups())
                self._fill(range(setting, setting + height), range(fold, fold + width), leaves)

    @property
    def is_pending(self) -> bool:
        """Whether there are lanes left to run."""
        return self.trusted and not self.done.all()

    def first_pending(self) -> tuple[int, int]:
        """The first setting that lacks a fold, and that fold."""
        return divmod(int(self.done.argmin()), self.done.shape[1])

    def add(self, settings: range, folds: range, chunk: tuple[Lanes, Array]) -> None:
        """Note a chunk, whose lanes past these ranges are padding."""
        leaves = named_leaves(chunk)
        self._fill(settings, folds, leaves)
        if self._saved.path is not None:
            name = f"{self._group} {settings.start}+{len(settings)} {folds.start}+{len(folds)}"
            self._saved.record({**(self._saved.progress or {}), name: leaves})

    def lanes(self, like: tuple[Lanes, Array]) -> Lanes:
        """All of them, in the structure of a chunk."""
        return with_leaves(like, self._leaves)[0]

    def _fill(self, settings: range, folds: range, leaves: dict[str, np.ndarray]) -> None:
        n_settings, n_folds = self.done.shape
        rows = slice(settings.start, min(settings.stop, n_settings))
        columns = slice(folds.start, min(folds.stop, n_folds))
        height, width = self.done[rows, columns].shape
        for path, leaf in leaves.items():
            if path != _TRUSTED and not path.startswith(_LAST_FIT):
                whole = self._array(path, (n_settings, n_folds, *leaf.shape[2:]), leaf.dtype)
                whole[rows, columns] = leaf[:height, :width]
            elif columns.stop == n_folds:
                whole = self._array(path, (n_settings, *leaf.shape[1:]), leaf.dtype)
                whole[rows] = leaf[:height]
        self.done[rows, columns] = True
        self.trusted &= bool(leaves[_TRUSTED][:height].all())

    def _array(self, path: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if path not in self._leaves:
            self._leaves[path] = np.empty(shape, dtype)
        return self._leaves[path]
