import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    arguments = ["run", "--policy", "random", "--clusters", "category", "--out", "out"]
    program = f"import replay.cli; print(replay.__file__); replay.cli.main({arguments})"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert output.startswith(str(tmp_path / "site")) and (tmp_path / "out/report.html").exists()


def test_imports_run_one_way():
    for package, forbidden in (("bandits", "replay|clustering"), ("clustering", "replay|bandits")):
        for path in (ROOT / package).rglob("*.py"):
            names = "replay" if path.parent.name == "personal" else forbidden
            assert not re.search(rf"^\s*(from|import) ({names})\b", path.read_text(), re.MULTILINE), path
