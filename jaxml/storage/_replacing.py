"""Replacing a file in one step, without changing who may read it."""

import contextlib
import functools
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_OWNER_ONLY = 0o600
# What ``open`` asks for, before the umask.
_EVERYONE = 0o666
# Enough of a name for an error to be recognised, within any limit on its length.
_NAMED_LETTERS = 40


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """A new file to write, which takes the place of ``path`` if the block ends without an error."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name[:_NAMED_LETTERS]}.{uuid.uuid4().hex}.partial")
    exists = target.exists()
    # It starts private, since whoever opens a file can go on reading it after a chmod.
    create = functools.partial(os.open, mode=_OWNER_ONLY if exists else _EVERYONE)
    try:
        with open(partial, "xb", opener=create) as file:
            if exists:
                # Some file systems, such as FAT, have no permissions to set.
                with contextlib.suppress(PermissionError):
                    _copy_permissions(target, partial)
            yield file
            file.flush()
            # Otherwise a power cut could leave the new name on an empty file.
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    old = source.stat()
    new = destination.stat()
    if old.st_uid != new.st_uid:
        # Only root may give a file away.
        with contextlib.suppress(OSError):
            os.chown(destination, old.st_uid, -1)
    if old.st_gid != new.st_gid:
        with contextlib.suppress(OSError):
            os.chown(destination, -1, old.st_gid)

    if destination.stat().st_gid == old.st_gid:
        # Unlike copymode, it takes Linux's access lists along. Writing renews the time it copies.
        shutil.copystat(source, destination)
        return
    # The group's rights were meant for another group, so only what everyone had is passed on.
    shared = old.st_mode & (old.st_mode >> 3) & stat.S_IRWXO
    destination.chmod((old.st_mode & stat.S_IRWXU) | (shared << 3) | shared)
