import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def imported_packages():
    for folder in ("analysis", "gametheory", "simulate", "study"):
        for file in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


def test_every_package_that_we_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [
        line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines
    ]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"] + extras}
    providers = packages_distributions()
    undeclared = {
        package
        for package in set(imported_packages()) - sys.stdlib_module_names - {"byzgame"}
        if declared.isdisjoint(name.lower() for name in providers.get(package, []))
    }
    assert undeclared == set()


def test_the_stated_versions_admit_the_tested_ones_and_no_pyarrow_without_string_views():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    stated = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    tested = dict(re.findall(r"(\S+)==(\S+)", (ROOT / "constraints.txt").read_text("utf-8").lower()))
    assert [name for name, versions in stated.items() if tested[name] not in versions] == []
    # Every table's columns go through `pyarrow.types.is_string_view`, which came with 16.
    assert list(stated["pyarrow"].filter(["15.0.2", "16.0.0"])) == ["16.0.0"]
