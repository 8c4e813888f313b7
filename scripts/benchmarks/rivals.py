"""Installs other libraries, each in an environment of its own under .venv, and times them there."""

import json
import subprocess
import sys
from pathlib import Path

from .common import ROOT, catalogue

# One pip command each. obp's bandits need none of its other dependencies, such as PyTorch.
INSTALLS = {
    "SMPyBandits": [["SMPyBandits", "scipy<1.14", "setuptools"]],
    "river": [["river"]],
    "obp": [["scikit-learn", "pandas", "pyyaml"], ["--no-deps", "--ignore-requires-python", "obp==0.5.7"]],
}


def interpreter(library: str, installs: list[list[str]]) -> Path | None:
    folder = ROOT / ".venv" / "rivals" / library
    if not (folder / "installed").exists():
        print(f"Installing {library} ...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for arguments in installs:
            if subprocess.run([folder / "bin/pip", "install", *arguments], capture_output=True).returncode:
                print(f"{library} did not install, and is left out.", file=sys.stderr)
                return None
        (folder / "installed").touch()
    return folder / "bin/python"


def fastest(policies: list[str]) -> dict[str, tuple[float, str]]:
    """For each policy that another library has: the best steps a second, and whose they are."""
    best: dict[str, tuple[float, str]] = {}
    request = json.dumps({"rates": catalogue()[0].tolist(), "policies": policies})
    for library, installs in INSTALLS.items():
        if python := interpreter(library, installs):
            command = [python, "-P", Path(__file__).with_name("rival_loop.py"), library]
            output = subprocess.run(command, input=request, capture_output=True, text=True, check=True).stdout
            version, speeds = json.loads(output.splitlines()[-1])
            for policy, speed in speeds.items():
                best[policy] = max(best.get(policy, (0, "")), (speed, f"{library} {version}"))
    return best
