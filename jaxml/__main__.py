"""``python -m jaxml``: the versions and devices in use, and where programs are kept."""

import argparse
import importlib.metadata
import platform
import shutil
import subprocess

import jax

from jaxml.core.programs import disk

PACKAGES = ("jaxml", "jax", "jaxlib", "optax", "numpy", "scikit-learn", "matplotlib")


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _nvidia_cards() -> list[str]:
    if (program := shutil.which("nvidia-smi")) is None:
        return []
    query = [program, "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.splitlines() if answer.returncode == 0 else ["its driver does not answer"]


def _cache_report() -> str:
    folder = disk.directory()
    if folder is None:
        return "compiled programs are not kept, since JAXML_CACHE_DIR is empty"
    if folder.is_dir() and not disk.is_private(folder.stat()):
        return f"compiled programs are not kept, since others can write to {folder}"
    sizes = [status.st_size for status in disk.entries(folder).values()]
    return (
        f"compiled programs are kept in {folder}: {len(sizes)} of them, "
        f"{sum(sizes) / 2**20:.1f} MiB of at most {disk.MOST_BYTES / 2**20:,.0f}"
    )


def main() -> None:
    """Print the report, or clear the cache."""
    parser = argparse.ArgumentParser(
        prog="python -m jaxml", description="Show how jaxml is set up."
    )
    parser.add_argument("--clear-cache", action="store_true", help="delete the compiled programs")
    if parser.parse_args().clear_cache:
        if folder := disk.directory():
            disk.clear(folder)
            print(f"cleared {folder}")
        print(_cache_report())
        return

    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in PACKAGES:
        print(package, _version(package))
    print("float64 is", "on" if jax.config.read("jax_enable_x64") else "off")
    print(_cache_report())
    try:
        devices = jax.devices()
    except RuntimeError as error:
        devices = []
        print(f"JAX found no device: {error}")
    for device in devices:
        print(f"device {device.id}: {device.device_kind}")
    if (cards := _nvidia_cards()) and not any(device.platform == "gpu" for device in devices):
        print(
            f"An NVIDIA GPU is present ({', '.join(cards)}), but JAX cannot use it. Install "
            "jaxml from its clone with `pip install '.[cuda]'`, and check the driver's version, "
            "JAX_PLATFORMS and CUDA_VISIBLE_DEVICES."
        )


if __name__ == "__main__":
    main()
