"""Time the FDB query and the heartbeats against `ml2 serve` and a private RabbitMQ.

Run it from the repository's root, as `python -m benchmarks.messaging`.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ml2core import config
from ml2core.api import RequestContext, ServiceUnavailable
from ml2core.rpc import MessageBus, PluginClient
from ml2core.rpc.callbacks import ConsumerRegistry
from ml2core.rpc.l2pop import L2populationRpcQueryMixin
from ml2core.testing import Cloud
from tests.processes import ServerProcess, eventually
from tests.rabbitmq import Broker
from tests.statements import counting

from .measuring import cpu_seconds, worker_megabytes

PORTS_A_HOST = 20


def heartbeat(bus, number):
    configurations = {
        "tunnel_types": ["vxlan"],
        "tunneling_ip": f"198.18.{number // 250}.{number % 250 + 1}",
        "bridge_mappings": {"physnet1": "br-physnet1"},
        "devices": PORTS_A_HOST,
    }
    state = {"agent_type": "Open vSwitch agent", "binary": "bench", "topic": "N/A"}
    state |= {"host": f"h{number}", "configurations": configurations}
    state["resource_versions"] = ConsumerRegistry(bus).resource_versions
    return PluginClient(bus, state["host"]).report_state(state)


def fill(folder, agents, hosts):
    """Returns the id of a network whose ports are all ACTIVE."""
    with Cloud(folder, "[DEFAULT]\nagent_down_time = 3600") as cloud:
        cloud.subnet(network := cloud.network(), "10.0.0.0/16")
        for number in range(agents):
            heartbeat(cloud.core.bus, number)
        for number in range(hosts):
            port = {"network_id": network["id"], "binding:host_id": f"h{number}"}
            ports = cloud.call("POST", "ports", {"ports": [port] * PORTS_A_HOST})
            PluginClient(cloud.core.bus, f"h{number}").update_device_list(p["id"] for p in ports)
        driver, clock = cloud.core.get_mechanism_driver("l2population"), time.process_time()
        with counting(cloud) as statements:
            driver.get_fdb_entries(RequestContext(), [network["id"]])
        print(
            f"FDB query: {len(statements)} statements, {time.process_time() - clock:.3f} s of CPU"
        )
        return network["id"]


def time_heartbeats(server, bus, agents, interval):
    cpu = cpu_seconds(server)
    time.sleep(idle := interval / 3)
    print(f"idle: {(cpu_seconds(server) - cpu) / idle:.1%} of a core in the server")
    cpu, started = cpu_seconds(server), time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        replies = []
        for number in range(agents):
            time.sleep(max(0, started + number * interval / agents - time.monotonic()))
            replies.append(pool.submit(heartbeat, bus, number))
    assert {reply.result() for reply in replies} == {"alive"}
    share = (cpu_seconds(server) - cpu) / (time.monotonic() - started)
    print(f"{agents} agents reporting every {interval:g} s: {share:.1%} of a core in the server")
    print(f"worker's memory: {worker_megabytes(server):.0f} MB")


def time_query(server, bus, network_id, hosts):
    ports = hosts * PORTS_A_HOST
    asker, seconds = L2populationRpcQueryMixin(), []
    asker.bus = bus
    for _ in range(9):
        started = time.monotonic()
        table = asker.get_fdb_entries(None, [network_id])[network_id]["ports"]
        seconds.append(time.monotonic() - started)
        assert (len(table), sum(map(len, table.values()))) == (hosts, ports + hosts)
    median = statistics.median(seconds)
    print(f"FDB query over RabbitMQ, {ports} ports on {hosts} hosts: {median:.3f} s (median)")
    print(f"worker's memory: {worker_megabytes(server):.0f} MB")


def answers(bus):
    with contextlib.suppress(ServiceUnavailable):
        return heartbeat(bus, 0)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000, help="half of them have ports")
    parser.add_argument("--interval", type=float, default=30, help="seconds between heartbeats")
    args = parser.parse_args(arguments)
    hosts = (args.agents + 1) // 2
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        network_id = fill(folder, args.agents, hosts)
        broker = stack.enter_context(contextlib.closing(Broker(folder)))
        ini = f"transport_url = {broker.url}\nagent_down_time = 3600"
        started = time.monotonic()
        server = stack.enter_context(ServerProcess(folder, ini))
        print(f"first answer with the broker down: {time.monotonic() - started:.2f} s")
        broker.start()
        conf = config.load([f"--config-file={server.ini}"])
        bus = stack.enter_context(contextlib.closing(MessageBus(conf)))
        eventually(lambda: answers(bus))
        time_heartbeats(server, bus, args.agents, args.interval)
        time_query(server, bus, network_id, hosts)


if __name__ == "__main__":
    main()
