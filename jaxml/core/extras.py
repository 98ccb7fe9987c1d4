"""Optional dependencies."""

import importlib.util


def require(package: str, extra: str) -> None:
    """Say what to install, if ``package`` is absent."""
    if importlib.util.find_spec(package) is None:
        distribution = {"sklearn": "scikit-learn"}.get(package, package)
        raise ModuleNotFoundError(
            f"this needs {distribution}. Run `pip install {distribution}`, or install jaxml from "
            f"its clone with `pip install '.[{extra}]'`.",
            name=package,
        )
