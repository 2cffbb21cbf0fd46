"""Print pip constraints that hold each dependency of the product at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

TOOLS = ("dev", "notebooks", "peers")  # extras for developers, which stay at their newest

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [needs for extra, needs in project["optional-dependencies"].items() if extra not in TOOLS]
for requirement in sum(extras, project["dependencies"]):
    if bound := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
    elif not requirement.startswith(f"{project['name']}["):
        raise SystemExit(f"pyproject.toml gives no lowest version for {requirement}")
