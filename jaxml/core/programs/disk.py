"""The directory in which programs outlive their process.

An entry is a SHA-256 digest of its key and its contents, and then the contents. Whatever goes
wrong here costs a compilation, and no more.
"""

import contextlib
import functools
import hashlib
import os
import stat
import tempfile
import time
from pathlib import Path

import platformdirs

from jaxml.core.warn import warn

MOST_BYTES = 2**30

_SUFFIX = ".jaxml-program"
_UNFINISHED = ".jaxml-partial"
_DIGEST_BYTES = hashlib.sha256().digest_size
# An unfinished file of this age was left by a process that died.
_ABANDONED_SECONDS = 3600


def directory() -> Path | None:
    """Where programs are kept; None if ``JAXML_CACHE_DIR`` is empty."""
    chosen = os.environ.get("JAXML_CACHE_DIR")
    if chosen is None:
        return platformdirs.user_cache_path("jaxml", appauthor=False)
    return Path(chosen).expanduser() if chosen else None


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can write there. A program is a pickle, so loading it runs code."""
    if os.name != "posix":
        return True
    others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == os.geteuid() and not others_write


def usable_directory() -> Path | None:
    """The directory, made if need be; None if there is none that is safe to use."""
    folder = directory()
    if folder is None:
        return None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if is_private(folder.stat()):
            return folder
    except OSError:
        return None
    _warn_once(folder)
    return None


@functools.cache
def _warn_once(folder: Path) -> None:
    warn(
        f"others can write to {folder}, so compiled programs are not kept there. Make it yours "
        "alone with chmod 700, or set JAXML_CACHE_DIR to another directory."
    )


def read(folder: Path, key: str) -> bytes | None:
    """The contents last written under ``key``, if they are whole."""
    path = _path(folder, key)
    try:
        with path.open("rb") as file:
            if not is_private(os.fstat(file.fileno())):
                return None
            digest = file.read(_DIGEST_BYTES)
            contents = file.read()
    except OSError:
        return None
    if digest != _digest(key, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The time of modification orders the entries by use.
    return contents


def write(folder: Path, key: str, contents: bytes) -> None:
    """Replace the entry in one step, so that no process reads half of it."""
    with contextlib.suppress(OSError):
        descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, contents))
                file.write(contents)
            os.replace(unfinished, _path(folder, key))
        finally:
            Path(unfinished).unlink(missing_ok=True)
        _prune(folder)


def entries(folder: Path, suffix: str = _SUFFIX) -> dict[Path, os.stat_result]:
    """jaxml's own files in the directory, which may hold the user's too."""
    found = {}
    for path in folder.glob(f"*{suffix}"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning.
            found[path] = path.stat()
    return found


def clear(folder: Path) -> None:
    """Delete every entry."""
    for path in [*entries(folder), *entries(folder, _UNFINISHED)]:
        path.unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    for path, status in entries(folder, _UNFINISHED).items():
        if time.time() - status.st_mtime > _ABANDONED_SECONDS:
            path.unlink(missing_ok=True)
    found = entries(folder)
    total = sum(status.st_size for status in found.values())
    for path in sorted(found, key=lambda path: found[path].st_mtime_ns):
        if total <= MOST_BYTES:
            return
        path.unlink(missing_ok=True)
        total -= found[path].st_size


def _path(folder: Path, key: str) -> Path:
    return folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _digest(key: str, contents: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(contents)
    return digest.digest()
