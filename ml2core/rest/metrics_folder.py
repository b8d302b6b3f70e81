"""The folder through which a server's workers share their counts: prometheus-client's own way."""

import atexit
import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_PREFIX = "ml2core-metrics-"


def create() -> None:
    """For the master, before prometheus_client is imported. The folder goes when it exits."""
    # The files are mapped into memory, so on a full disk a count would kill its worker.
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    _remove_abandoned(Path(parent))
    folder = os.environ[VARIABLE] = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    master = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == master:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """A killed server leaves its folder, but not its lock."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, handle)
            status = os.fstat(handle)
            # A new one may be just about to get its lock.
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > 60:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
