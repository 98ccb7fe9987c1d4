"""jaxml works as installed, away from its source and with no extra."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SWEEP = """
import jaxml, numpy as np
X = np.random.default_rng(0).normal(size=(50, 3))
found = jaxml.sweep(jaxml.models.linear, X, X[:, 0], grid={"lam": [0.1, 10]})
"""


def run(*command, cwd, status=0, **variables):
    environment = os.environ | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.sampled(2)
def test_a_fresh_installation(source, tmp_path):
    run(sys.executable, "-m", "venv", "fresh", cwd=tmp_path)
    python, package = tmp_path / "fresh" / "bin" / "python", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "install", "--no-compile", package, cwd=tmp_path)

    needs_pandas = run(python, "-uc", f"{SWEEP}found.to_dataframe()", cwd=tmp_path, status=1)
    assert "`pip install pandas`" in needs_pandas
    for extra in ("plot", "sklearn"):
        advice = run(python, "-c", f"import jaxml.{extra}", cwd=tmp_path, status=1)
        assert f"pip install '.[{extra}]'" in advice
    files = run(python, "-m", "pip", "show", "--files", "jaxml", cwd=tmp_path)
    assert "jaxml/py.typed" in files
    assert "LICENSE" in files
    assert "scikit-learn not installed" in run(python, "-m", "jaxml", cwd=tmp_path)


def test_the_report_names_a_gpu_that_jax_cannot_use(tmp_path):
    def report(platform="cpu"):
        settings = {"PATH": str(tmp_path), "JAX_PLATFORMS": platform}
        return run(sys.executable, "-m", "jaxml", cwd=tmp_path, **settings)

    assert report().endswith("device 0: cpu\n")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Some Card\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "GPU is present (Some Card), but JAX cannot use it" in report()
    assert "JAX found no device" in report("misspelt")
