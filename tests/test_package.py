import ast
import graphlib
import importlib.util
import os
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]
PACKAGES = ("bandits", "clustering", "replay", "tlbandit")


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    arguments = ["run", "--policy", "random", "--clusters", "category", "--out", "out"]
    program = f"import replay.cli; print(replay.__file__); replay.cli.main({arguments})"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert output.startswith(str(tmp_path / "site")) and (tmp_path / "out/report.html").exists()


def test_the_serving_wheel_is_the_same_from_its_sdist_as_from_a_clone(tmp_path):
    def files_in_wheel(project):
        (wheel,) = WheelBuilder(str(project)).build(directory=str(tmp_path), versions=["standard"])
        with zipfile.ZipFile(wheel) as archive:
            return set(archive.namelist())

    (sdist,) = SdistBuilder(str(ROOT / "serving")).build(directory=str(tmp_path), versions=["standard"])
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    (project,) = (tmp_path / "unpacked").iterdir()
    assert (
        files_in_wheel(project)
        == files_in_wheel(ROOT / "serving")
        > {"bandits/bandit.py", "bandits/service/status.html"}
    )


def imports():
    """Each module's imports of the project's others, wherever in the file they stand."""
    paths = [path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    modules = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    for module, path in modules.items():
        for node in ast.walk(ast.parse((ROOT / path).read_text())):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                name = alias.name
                if isinstance(node, ast.ImportFrom):
                    base = importlib.util.resolve_name(
                        "." * node.level + (node.module or ""), ".".join(path.parts[:-1])
                    )
                    name = f"{base}.{name}" if f"{base}.{name}" in modules else base
                if name in modules:
                    yield module, name


@pytest.mark.parametrize("depth", [2, 9], ids=["folders", "files"])
def test_imports_have_no_circles(depth):
    graph = graphlib.TopologicalSorter()
    for pair in imports():
        importer, imported = (".".join(name.split(".")[:depth]) for name in pair)
        if importer != imported:
            graph.add(importer, imported)
    order = [".".join(name.split(".")[:2]) for name in graph.static_order()]
    assert order.index("bandits.kernels") < order.index("bandits.policies") < order.index("bandits.engine")


def test_imports_between_packages_run_one_way():
    def part_of(module):
        folder = ".".join(module.split(".")[:2])
        return folder if folder in ("bandits.personal", "tlbandit.commands") else module.partition(".")[0]

    crossing = {(part_of(importer), imported.partition(".")[0]) for importer, imported in imports()}
    crossing = {pair for pair in crossing if pair[1] not in ("tlbandit", pair[0].partition(".")[0])}
    assert crossing == {
        ("bandits.personal", "clustering"),
        ("replay", "bandits"),
        ("replay", "clustering"),
        ("tlbandit.commands", "bandits"),
    }


def test_the_serving_install_is_a_part_of_the_whole():
    whole, part = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in ("", "serving")
    )
    assert set(part["dependencies"]) < set(whole["dependencies"])
    assert part["version"] == whole["version"]
    assert part["optional-dependencies"].items() <= whole["optional-dependencies"].items()
