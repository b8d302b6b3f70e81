"""One network's dnsmasq: its arguments, its files and its leases."""

import os
import signal
import stat
from ipaddress import ip_network
from pathlib import Path

from oslo_config import cfg

from ml2core.api.commands import Commands
from ml2core.api.datapath import Address

from ..dnsmasq import DnsmasqProcess
from . import files
from .network import Network, Subnet

# The most that dnsmasq allows is set when it starts, and only counts.
_MOST_LEASES = 1_000_000


def is_open_to_all(folder: Path) -> bool:
    """Whether dnsmasq can still read its files there once it has given up root."""
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))


class Dnsmasq(DnsmasqProcess):
    def __init__(self, conf: cfg.ConfigOpts, commands: Commands, folder: Path) -> None:
        super().__init__(commands, folder)
        self._conf, self._folder = conf, folder
        # What an earlier agent wrote, it may not have lived to announce.
        self._has_read_files = False

    def converge(self, network: Network, texts: dict[str, str]) -> None:
        """It is restarted only for what it cannot read from its files."""
        arguments = self._arguments(network)
        stale = {name: text for name, text in texts.items() if self._read(name) != text}
        if "hosts" in stale:
            self._end_leases(files.owners(stale["hosts"]) - files.owners(self._read("hosts")))
        for name, text in stale.items():
            self._has_read_files = False
            self._write(name, text)
        if (pid := self.pid_with(arguments)) is None:
            self.stop()
            for name in texts.keys() - stale.keys():
                self._write(name, texts[name])
            self.start(arguments)
        elif not self._has_read_files:
            os.kill(pid, signal.SIGHUP)
        self._has_read_files = True

    def _end_leases(self, given: set[tuple[str, str]]) -> None:
        """dnsmasq refuses an address to its new port while the former port's lease lasts."""
        addresses = {address for address, _ in given}

        def lasting() -> list[str]:
            lines = self._read("leases").splitlines(keepends=True)
            return [line for line in lines if addresses.isdisjoint(line.split()[2:3])]

        if "".join(lasting()) != self._read("leases"):
            self.stop()
            self._write("leases", "".join(lasting()))

    def _arguments(self, network: Network) -> list[str]:
        conf, folder = self._conf, self._folder
        lease = "infinite" if conf.dhcp_lease_duration < 0 else conf.dhcp_lease_duration
        own = network.served(network.ports[network.port_id])
        ranges = sorted({f"{_range(subnet, address)},{lease}" for subnet, address in own})
        return [
            f"--conf-file={conf.dnsmasq_config_file or os.devnull}",
            f"--user={'nobody' if is_open_to_all(folder) else 'root'}",
            "--no-hosts",
            "--no-resolv",
            "--local-service",
            *(f"--server={address}" for address in conf.dnsmasq_dns_servers),
            *([f"--domain={network.domain}"] if network.domain else []),
            f"--addn-hosts={folder / 'names'}",
            f"--dhcp-hostsfile={folder / 'hosts'}",
            f"--dhcp-optsfile={folder / 'options'}",
            f"--dhcp-leasefile={folder / 'leases'}",
            f"--dhcp-lease-max={_MOST_LEASES}",
            # It renews leases that it did not give, as after a network has moved here.
            "--dhcp-authoritative",
            # A VM's boot loader and its system send different ids from one MAC.
            "--dhcp-ignore-clid",
            "--dhcp-match=set:ipxe,175",
            "--dhcp-userclass=set:ipxe6,iPXE",
            *(f"--dhcp-range={each}" for each in ranges),
            # Not in the hosts file: dnsmasq 2.90 crashes on SIGHUP after using a tag set there.
            *sorted(f"--dhcp-mac=set:{p.id},{p.mac}" for p in network.ports.values() if p.options),
        ]

    def _read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""

    def _write(self, name: str, text: str) -> None:
        draft = self._folder / f"{name}.new"
        draft.write_text(text, encoding="utf-8")
        draft.chmod(0o644)
        draft.replace(self._folder / name)


def _range(subnet: Subnet, own: Address) -> str:
    prefix = subnet.prefix
    if prefix.version == 4:
        return f"set:{subnet.id},{prefix.network_address},static,{prefix.netmask}"
    # Of a larger prefix, dnsmasq serves only the /64 that its own address is in.
    prefix = ip_network((own, max(prefix.prefixlen, 64)), strict=False)
    return f"set:{subnet.id},{prefix.network_address},static,{prefix.prefixlen}"
