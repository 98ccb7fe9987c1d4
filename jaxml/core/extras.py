"""Optional dependencies."""

import importlib.util


def require(package: str, extra: str | None = None) -> None:
    """Say what to install, if ``package`` is absent."""
    if importlib.util.find_spec(package) is None:
        distribution = {"sklearn": "scikit-learn"}.get(package, package)
        or_else = f", or install jaxml from its clone with `pip install '.[{extra}]'`"
        remedy = f"Run `pip install {distribution}`{or_else if extra else ''}."
        raise ModuleNotFoundError(f"this needs {distribution}. {remedy}", name=package)
