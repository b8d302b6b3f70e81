"""Other projects' programs, installed once in a cache that outlives the run."""

import fcntl
import hashlib
import os
import shutil
import sys
from pathlib import Path

from tests.processes import run


def from_pypi(*packages):
    """The folder of a virtual environment that has them."""

    def install(folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        # Most of their modules are never imported, so compiling them all would only take time.
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        run(*pip, "install", "--no-compile", *packages)

    return _cached(packages, install)


def from_conda_forge(*packages):
    def install(folder):
        assert shutil.which("micromamba"), f"installing {packages[0]} needs micromamba on PATH"
        channel = ["--override-channels", "--channel=conda-forge"]
        run("micromamba", "create", "--yes", "--prefix", folder, *channel, *packages)

    return _cached(packages, install)


def _cached(packages, install):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ml2core-tests"
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / hashlib.sha256(repr((sys.version, packages)).encode()).hexdigest()[:12]
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / "complete").write_text("\n".join(packages))
    return folder
