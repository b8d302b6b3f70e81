"""The lab's daemons, as processes."""

import signal
import socket
import sys
from pathlib import Path

from ml2core.lab.layout import Site
from ml2core.lab.processes import Daemon, send
from tests.processes import eventually

# Its main thread ends before the other, as it can by chance in any process that is killed.
MAIN_THREAD_ENDS_FIRST = """
import ctypes, os, signal, threading, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
def end():
    signal.sigwait([signal.SIGTERM])
    time.sleep(0.5)
    os._exit(0)
threading.Thread(target=end).start()
ctypes.CDLL(None).pthread_exit(None)
"""


def test_a_daemon_has_stopped_only_when_its_last_thread_has_let_go_of_its_port(tmp_path):
    daemon = Daemon(Site(tmp_path), "host", "threads")
    daemon.log.parent.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        daemon.start([sys.executable, "-Sc", MAIN_THREAD_ENDS_FIRST], listener=listener)
    pid = daemon.pid
    try:
        eventually(lambda: "zombie" in Path(f"/proc/{pid}/status").read_text())
        assert daemon.state == "up"
        daemon.stop()
        socket.create_server(address).close()
        assert daemon.state == "stopped"
    finally:
        send([pid], signal.SIGKILL)
