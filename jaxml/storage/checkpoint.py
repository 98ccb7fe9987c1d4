"""Progress that outlives its process, and is refused to any other job."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxml.core.devices import on_cpu
from jaxml.core.programs import Digest
from jaxml.core.programs.environment import SOFTWARE
from jaxml.core.types import PyTree
from jaxml.core.warn import warn
from jaxml.storage import load, save
from jaxml.storage.fingerprint import fingerprint

# Work goes on for this many times as long as the last write took, before the next.
_WORK_PER_WRITE = 20
# But a record is not held back for longer than this.
_MOST_SECONDS_UNWRITTEN = 20
_TRACE = "trace by "


def _trace_entry() -> str:
    """Traces compare only under the same software, and a checkpoint must outlive an upgrade."""
    return f"{_TRACE}{SOFTWARE} for {'a CPU' if on_cpu() else 'an accelerator'}"


class Checkpoint:
    """A context in which a job records its progress. With no path, it does nothing.

    Attributes:
        progress: The latest record, at first from the file; None if there is none.
    """

    def __init__(
        self, path: str | os.PathLike | None, traces: Sequence[Digest | None] = (), /, **job: PyTree
    ) -> None:
        """``job`` is everything that the result depends on, by the names that the user knows.

        ``traces`` are from ``programs.traced_as``, for whatever code of the user's takes part.
        """
        self.path = path
        self.progress: PyTree = None
        self._unwritten = False
        self._due = 0.0
        if path is None:
            return
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves([*job.values()])):
            raise ValueError("a checkpoint is written by the host, so not under jit, vmap or grad.")
        self._job = {name: fingerprint(value) for name, value in job.items()}
        digests = [trace for trace in traces if trace]
        if digests:
            self._job[_trace_entry()] = fingerprint([digest.text for digest in digests])
        if not Path(path).exists():
            self._write()  # A path that cannot be written should fail before the work does.
            return
        found = load(path)
        if not isinstance(found, dict) or found.keys() != {"job", "progress"}:
            raise ValueError(f"{path} holds something other than a checkpoint. Use another path.")
        self._refuse_another_job(found["job"])
        self.progress = found["progress"]
        if self.progress is not None and any(digest.objects for digest in digests):
            warn(
                f"resuming from {path}, but your code calls back into Python, and a change in "
                "what a callback reads cannot be seen. If there was one, delete the file."
            )

    def _refuse_another_job(self, earlier: dict[str, str]) -> None:
        names = [name for name in {*self._job, *earlier} if not name.startswith(_TRACE)]
        if changed := sorted(name for name in names if self._job.get(name) != earlier.get(name)):
            raise self.refusal(", ".join(changed))
        entry = _trace_entry()
        if entry in earlier and earlier[entry] != self._job.get(entry):
            raise self.refusal("something that your own code reads or calls")

    def refusal(self, changed: str) -> ValueError:
        """The error for a checkpoint of another job."""
        return ValueError(
            f"the checkpoint {self.path} is from a run that differs in: {changed}. Restore that, "
            "or delete the file or use another path to start afresh."
        )

    def record(self, progress: PyTree) -> None:
        """Note the progress. It is written when writing is cheap beside the work, and on exit."""
        if self.path is not None:
            self.progress = progress
            self._unwritten = True
            if time.monotonic() >= self._due:
                self._write()

    def _write(self) -> None:
        assert self.path is not None
        start = time.monotonic()
        save(self.path, {"job": self._job, "progress": self.progress})
        self._unwritten = False
        end = time.monotonic()
        self._due = end + min(_WORK_PER_WRITE * (end - start), _MOST_SECONDS_UNWRITTEN)

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        if self._unwritten:
            self._write()


def named_leaves(tree: PyTree) -> dict[str, PyTree]:
    """A tree's leaves by their paths: a form that can be saved whatever its classes."""
    return {jax.tree_util.keystr(path): x for path, x in jax.tree.flatten_with_path(tree)[0]}


def with_leaves(like: PyTree, leaves: dict[str, PyTree]) -> PyTree:
    """The inverse of ``named_leaves``."""
    return jax.tree.map_with_path(lambda path, _: leaves[jax.tree_util.keystr(path)], like)
