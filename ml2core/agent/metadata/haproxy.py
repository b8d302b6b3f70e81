"""The configuration of one namespace's haproxy."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oslo_config import cfg

from ml2core.api.datapath import Address

from . import meeting


@dataclass(frozen=True)
class Door:
    """Where one network's guests come in. The device decides the network, and the guest cannot."""

    device: str
    #: A socket is tied to the device's index, so a new device needs a new socket.
    index: int
    address: Address
    network_id: str


def render(conf: cfg.ConfigOpts, doors: Sequence[Door]) -> str:
    socket, user = meeting.socket_path(conf), meeting.proxy_user(conf)
    limits = conf.metadata_rate_limiting
    sections = {
        "global": [
            # If the folder is created again, this changes, and the process leaves the old one.
            f"# inode {socket.parent.stat().st_ino}",
            f"chroot {shlex.quote(str(socket.parent))}",
            f"uid {user.pw_uid}",
            f"gid {user.pw_gid}",
            "nbthread 1",
            "maxconn 1024",
            "hard-stop-after 1m",
        ],
        "defaults": [
            "mode http",
            "option http-buffer-request",
            "option http-server-close",
            "timeout connect 5s",
            "timeout http-request 10s",
            "timeout client 30s",
            "timeout queue 30s",
            "timeout server 50s",
            "retries 5",
        ],
        # The limit keeps one namespace's guests from taking up the agent.
        "backend agent": [f"server agent {shlex.quote(f'unix@/{socket.name}')} maxconn 16"],
    }
    for window in ("base", "burst") if limits.rate_limit_enabled else ():
        seconds = f"{limits[f'{window}_window_duration']}s"
        sections[f"backend {window}"] = [
            f"stick-table type ipv6 size 10k expire {seconds} store http_req_rate({seconds})"
        ]
    for door in doors:
        name = f"frontend {door.device}-index{door.index}-ipv{door.address.version}"
        sections[name] = list(_frontend(conf, door))
    return "".join(
        f"{name}\n" + "".join(f"    {line}\n" for line in lines) for name, lines in sections.items()
    )


def _frontend(conf: cfg.ConfigOpts, door: Door) -> Iterator[str]:
    yield f"bind {door.address}:80 interface {door.device}"
    limits = conf.metadata_rate_limiting
    if limits.rate_limit_enabled and door.address.version in limits.ip_versions:
        for counter, window in enumerate(("base", "burst")):
            too_many = f"sc{counter}_http_req_rate gt {limits[f'{window}_query_rate_limit']}"
            yield f"http-request track-sc{counter} src table {window}"
            yield f"http-request deny deny_status 429 if {{ {too_many} }}"
    yield "http-request del-header x- -m beg"
    yield f"http-request set-header {meeting.ADDRESS_HEADER} %[src]"
    yield f"http-request set-header {meeting.NETWORK_HEADER} {door.network_id}"
    yield "default_backend agent"
