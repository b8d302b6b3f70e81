"""An agent that knows nothing of ml2core: plain_agent.py URL HOST VERSION.

It reports that version of Policy, and prints a line of JSON for each push.
"""

import json
import sys
import time

import oslo_messaging
from oslo_config import cfg

url, host, version = sys.argv[1:]


class Endpoint:
    target = oslo_messaging.Target(version="1.1")

    def push(self, context, resource_list, event_type):
        for primitive in resource_list:
            # One write, since pushes arrive in several threads.
            print(json.dumps(primitive) + "\n", end="", flush=True)


cfg.CONF([], default_config_files=[], default_config_dirs=[])
oslo_messaging.set_transport_defaults("neutron")
transport = oslo_messaging.get_rpc_transport(cfg.CONF, url)
pushes = oslo_messaging.Target(topic=f"neutron-vo-Policy-{version}", server=host)
oslo_messaging.get_rpc_server(transport, pushes, [Endpoint()]).start()
reports = oslo_messaging.Target(topic="q-reports-plugin", version="1.4")
client = oslo_messaging.get_rpc_client(transport, reports)
state = {"agent_type": "plain", "binary": "plain", "host": host, "topic": "N/A"}
while True:
    report = {"agent_state": state | {"resource_versions": {"Policy": version}}}
    client.cast({}, "report_state", agent_state=report, time="2026-01-31T12:00:00.000000")
    time.sleep(0.3)
