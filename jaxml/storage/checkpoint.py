"""Progress that outlives its process, and is refused to any other job."""

import os
import time
from pathlib import Path
from typing import Any

import jax

from jaxml.storage import load, save
from jaxml.storage.fingerprint import fingerprint

# Work goes on for this many times as long as the last write took, before the next.
_WORK_PER_WRITE = 20


class Checkpoint:
    """A context in which a job records its progress. With no path, it does nothing.

    Attributes:
        progress: The latest record, at first from the file; None if there is none.
    """

    def __init__(self, path: str | os.PathLike | None, **job: Any) -> None:
        """``job`` is everything that the result depends on, by the names that the user knows."""
        self.path, self.progress, self._unwritten, self._due = path, None, False, 0.0
        if path is None:
            return
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves([*job.values()])):
            raise ValueError("a checkpoint is written by the host, so not under jit, vmap or grad.")
        self._job = {name: fingerprint(value) for name, value in job.items()}
        if not Path(path).exists():
            self._write()  # A path that cannot be written should fail before the work does.
            return
        found = load(path)
        if not isinstance(found, dict) or found.keys() != {"job", "progress"}:
            raise ValueError(f"{path} holds something other than a checkpoint. Use another path.")
        names = {*self._job, *found["job"]}
        if changed := sorted(n for n in names if self._job.get(n) != found["job"].get(n)):
            raise self.refusal(", ".join(changed))
        self.progress = found["progress"]

    def refusal(self, changed: str) -> ValueError:
        """The error for a checkpoint of another job."""
        return ValueError(
            f"the checkpoint {self.path} is from a run that differs in: {changed}. Restore that, "
            "or delete the file or use another path to start afresh."
        )

    def record(self, progress: Any) -> None:
        """Note the progress. It is written when writing is cheap beside the work, and on exit."""
        if self.path is not None:
            self.progress, self._unwritten = progress, True
            if time.monotonic() >= self._due:
                self._write()

    def _write(self) -> None:
        assert self.path is not None
        start = time.monotonic()
        save(self.path, {"job": self._job, "progress": self.progress})
        self._unwritten = False
        self._due = start + (1 + _WORK_PER_WRITE) * (time.monotonic() - start)

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        if self._unwritten:
            self._write()


def named_leaves(tree: Any) -> dict[str, Any]:
    """A tree's leaves by their paths: a form that can be saved whatever its classes."""
    return {jax.tree_util.keystr(path): x for path, x in jax.tree.flatten_with_path(tree)[0]}


def with_leaves(like: Any, leaves: dict[str, Any]) -> Any:
    """The inverse of ``named_leaves``."""
    return jax.tree.map_with_path(lambda path, _: leaves[jax.tree_util.keystr(path)], like)
