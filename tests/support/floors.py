"""Prints the lowest version that pyproject.toml allows of each dependency, as an exact pin."""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for requirement in [*project["dependencies"], *project["optional-dependencies"]["sklearn"]]:
        assert ">=" in requirement, f"{requirement} states no lowest version"
        print(requirement.replace(">=", "=="))
