"""Run packages of Tempest tests by hand: python -m tests.openstack neutron_tempest_plugin.api"""

import sys
import tempfile
from pathlib import Path

from .deployment import deployed
from .tempest import run_tempest

if not (packages := sys.argv[1:]):
    sys.exit(__doc__)
folder = Path(tempfile.mkdtemp(prefix="ml2-tempest-"))
with deployed(folder) as deployment:
    for package in packages:
        (place := folder / package).mkdir()
        outcome = run_tempest(deployment, place, package)
        (place / "report").write_text(outcome.report)
        print(f"{outcome.passed} passed, {outcome.failed} failed; see {place}/report", flush=True)
