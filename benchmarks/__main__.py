"""Run the benchmarks, one after another.

    python -m benchmarks [the options of benchmarks.compare, such as --neutron URL]

Each also runs alone, as `python -m benchmarks.NAME`. `member` and `ovn` only run alone, since
they need more servers.
"""

import os
import subprocess
import sys

NAMES = ("compare", "breakdown", "growth", "costs", "backlog", "messaging", "fleet", "importing")
NEED_ROOT = ("l2_agent", "switch_restart", "firewall", "activation", "failover")


def run(name, *options):
    print(f"\n== {name}", flush=True)
    return subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode


def main(options):
    if {"-h", "--help"} & set(options):
        print(__doc__)
        return run("compare", "--help")
    for name in (*NAMES, *NEED_ROOT):
        if name in NEED_ROOT and os.geteuid() != 0:
            print(f"\n== {name}: not run, since it needs root")
        elif status := run(name, *(options if name == "compare" else ())):
            return status
    return 0


sys.exit(main(sys.argv[1:]))
