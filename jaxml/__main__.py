"""``python -m jaxml``: the versions and devices in use, and any GPU that JAX cannot use."""

import importlib.metadata
import platform
import shutil
import subprocess

import jax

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


def main() -> None:
    """Print the report."""
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in PACKAGES:
        print(package, _version(package))
    print("float64 is", "on" if jax.config.read("jax_enable_x64") else "off")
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
