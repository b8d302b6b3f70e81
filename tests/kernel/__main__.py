"""python -m tests.kernel FOLDER [PYTEST_ARGUMENT...]: run these tests in the emulated machine."""

import os
import subprocess
import sys
from pathlib import Path


def main(folder, *arguments):
    emulator = Path(os.environ.get("ML2_PEERS", ""), "full-kernel")
    if not emulator.is_file():
        sys.exit("Set ML2_PEERS to the folder that has the script full-kernel")
    pytest = [Path(sys.executable).with_name("pytest"), "-m", "kernel", "tests/kernel", *arguments]
    # The machine compiles slowly and cannot keep the result, so compile here.
    subprocess.run([*pytest, "--collect-only", "-qq"], check=True)
    inside = ["env", "ML2_SLOWNESS=4", *pytest, "-v", "--timeout=1800", "-p", "no:cacheprovider"]
    os.environ.setdefault("FULL_KERNEL_SECONDS", str(6 * 3600))
    os.execv(emulator, [emulator, folder, "--", *inside])


if __name__ == "__main__":
    main(*sys.argv[1:])
