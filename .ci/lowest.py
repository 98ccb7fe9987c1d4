"""Print a pin for the lowest version that pyproject.toml allows of each of a user's packages."""

import re
import tomllib
from pathlib import Path

EXTRAS = ("plot", "sklearn")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
optional = [each for extra in EXTRAS for each in project["optional-dependencies"][extra]]
for requirement in [*project["dependencies"], *optional]:
    bound = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
    if bound is None:
        raise SystemExit(f"{requirement} states no lowest version. Write it as name>=version.")
    name, version = bound.groups()
    print(f"{name}=={version}")
