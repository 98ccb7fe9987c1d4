"""Saving and loading any fit, parameters or sweep result. ``docs/saving.md`` has the format."""

import json
import os
import zipfile
import zlib

import numpy as np

from jaxml.core.types import PyTree
from jaxml.core.warn import warn
from jaxml.storage._encoding import Node, Reader, Writer
from jaxml.storage._replacing import replacing

__all__ = ["load", "save"]

FORMAT_VERSION = 1

_SIGNS_OF_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError)


def save(path: str | os.PathLike, tree: PyTree) -> None:
    """Write ``tree`` to one ``.npz`` file at exactly ``path``, bit for bit and without pickle.

    Its leaves may have any shape, so stacked fits are saved like single ones.

    The file is replaced in one step, so a crash leaves either the old one or the new. It keeps
    the old one's permissions.

    Args:
        path: Its folder must exist.
        tree: Any pytree of arrays, keys, numbers and text. Of a function only the name is kept, and
            of your own class only its name and children: :func:`load` then needs ``like``.
    """
    writer = Writer()
    manifest = {"format": "jaxml", "version": FORMAT_VERSION, "tree": writer.write(tree, "tree")}
    text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    # np.savez cannot be told to refuse pickle in NumPy 2.0.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {"manifest": text, **writer.arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike, like: PyTree = None) -> PyTree:
    """Read what :func:`save` wrote. No code in the file is run.

    Every array has the shape and dtype that it was saved with, and a fit its column names.

    With x64 off, JAX cannot hold 64-bit arrays, so they come back as NumPy's, with a warning.

    Args:
        path: The file.
        like: A tree of the same structure, which supplies what a file cannot hold: your own
            classes and functions. Its arrays are not used.
    """
    arrays = _read_archive(path)
    manifest = _read_manifest(path, arrays)
    reader = Reader(arrays)
    try:
        tree = reader.read(manifest["tree"], like, "tree")
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: its manifest does not match its contents.") from error
    if reader.kept_wide:
        warn(
            f"{path} holds 64-bit arrays, which stay NumPy's because x64 is off. To compute in "
            "float64, call jax.config.update('jax_enable_x64', True) first."
        )
    return tree


def _read_archive(path: str | os.PathLike) -> dict[str, np.ndarray]:
    # The file is opened apart, so that one that is missing is not called damaged.
    with open(path, "rb") as file:
        try:
            # NumPy believes an array's header, and a wrong one can stop it short of the checksum.
            if damaged := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(f"{damaged} does not match its checksum.")
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(f"{path} is damaged, cut short or not a jaxml file.") from error


def _read_manifest(path: str | os.PathLike, arrays: dict[str, np.ndarray]) -> Node:
    foreign = f"{path} is an archive, but not one that jaxml.save wrote."
    try:
        manifest = json.loads(bytes(arrays["manifest"]))
        is_ours = manifest["format"] == "jaxml"
        is_newer = manifest["version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(foreign) from error
    if not is_ours:
        raise ValueError(foreign)
    if is_newer:
        raise ValueError(
            f"{path} has format version {manifest['version']}, and this jaxml reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxml."
        )
    return manifest
