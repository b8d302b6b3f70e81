"""The examination of a mechanism driver."""

from pathlib import Path

from ml2core.managers.loading import implements

from .. import rules
from ..report import Report
from ..settings import MechanismSettings
from . import backend, scenes, tour
from .bench import FURTHER_KINDS, MechanismBench
from .guide import Guide
from .neighbours import Fallback, Rival
from .stage import Stage


def examine(contract: MechanismSettings, report: Report, directory: Path) -> None:
    rival, fallback = Rival(), Fallback()
    first, last = {"kit_rival": rival}, {"kit_fallback": fallback}
    with MechanismBench(contract, report, directory, first, last) as bench:
        if not implements(bench.subject, "bind_port"):
            for rule in (rules.OFFERED, rules.VIF, rules.CHAIN, rules.AGENT, rules.DYNAMIC):
                report.explain(rule, rules.DECLINES.idle)
        stage = Stage(contract, bench, rival)
        cases = list(scenes.usual_cases(stage))
        for case in cases:
            scenes.life(stage, case)
        scenes.described_ports(stage, cases)
        # The longer scenes play on an overlay, on a VLAN, and on what the driver binds.
        chosen = ([case for case in cases if case in stage.accepted] or cases)[
            : len(contract.networks) + 2
        ]
        for case in chosen:
            scenes.oddities(stage, case)
        described = [case for case in stage.own if case.port in contract.ports]
        own = described or stage.own[:1]
        chosen = own + [case for case in chosen if case not in own]
        scenes.transparency(stage, chosen[0])
        for case in own or chosen[:1]:
            scenes.shared_host(stage, case)
        for case in chosen:
            if case in stage.own:
                scenes.unfit_agents(stage, case)
            scenes.rollbacks(stage, case)
            scenes.unseen(stage, case, "port")
            scenes.unseen(stage, case, "network", "subnet", "port")
            scenes.delay(stage, case)
        if stage.kinds & FURTHER_KINDS.keys() and not stage.has_backend:
            tour.services(Guide(stage, chosen[0]))
            scenes.further_kinds(stage, chosen[0])
        if own:
            # So that `expected_backend` can tell the driver's ports by their VIF type.
            rival.vif_type = fallback.vif_type = "foreign"
        if stage.has_backend:
            backend.examine(stage, own or chosen, [c for c in cases if c in stage.accepted])
        elif stage.kinds:
            tour.layer_2(Guide(stage, chosen[0]))
        scenes.placement(stage, chosen[0])
        scenes.restart(stage, chosen[0])
        for rule in rules.MECHANISM_RULES if bench.refusal and not stage.accepted else ():
            report.explain(rule, f"the driver refused the kit's resources: {bench.refusal}")
