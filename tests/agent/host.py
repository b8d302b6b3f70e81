import subprocess
from dataclasses import dataclass
from pathlib import Path

from ml2core.api.commands import Commands


@dataclass(frozen=True)
class Host(Commands):
    """Runs tools beside a process that has a network, and a /run/netns, of its own."""

    pid: int = 0

    @classmethod
    def start(cls, cleanup):
        Path("/run/netns").mkdir(exist_ok=True)
        script = "mount -t tmpfs none /run/netns && echo && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", script], **pipes)
        assert cleanup.enter_context(holder).stdout.readline()
        return cls(pid=holder.pid)

    def _argv(self, words):
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", *super()._argv(words)]

    def device_indexes(self):
        return {link["ifname"]: link["ifindex"] for link in self.json("ip", "-json", "link")}

    def taps(self):
        return [d["ifname"] for d in self.json("ip", "-j", "link") if d["ifname"].startswith("tap")]
