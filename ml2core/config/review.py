"""Say what in the files has no effect, and what was probably meant."""

import difflib
import glob
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from oslo_config import cfg

from . import foreign
from .ini import Setting, fold_section
from .installed import Owner, owners
from .loading import REFERENCE, loaded, names_of
from .values import COMMENT, is_secret

LOG = logging.getLogger(__name__)


@dataclass
class Report:
    #: The errors that keep the server from starting.
    errors: list[str] = field(default_factory=list)
    #: What is probably a mistake, or makes a difference by being ignored.
    warnings: list[str] = field(default_factory=list)
    #: What ml2core has no use for.
    ignored: list[str] = field(default_factory=list)
    #: Sections that a driver or a library reads for itself.
    unchecked: list[str] = field(default_factory=list)


def log_warnings(conf: cfg.ConfigOpts) -> None:
    """Log the warnings of `ml2 config check`. Call it once the drivers' options are registered."""
    report = review(conf, [])
    # Plugins that are turned off are imported only if they may account for something.
    if report.ignored:
        report = review(conf, list(owners(light=True)))
    for warning in report.warnings:
        LOG.warning("%s", warning)
    if report.ignored:
        LOG.info("Ignored settings: %d. `ml2 config check` lists them.", len(report.ignored))


def review(conf: cfg.ConfigOpts, declared: Sequence[Owner]) -> Report:
    report, known = Report(), _Known(conf, declared)
    for file in loaded(conf).files:
        for section, settings in file.sections.items():
            if not settings:
                continue
            where = f"{file.path}, line {settings[0].line}: [{section}]"
            if ":" in section or section in foreign.LIBRARY_SECTIONS:
                reader = "its driver, if that is on" if ":" in section else "its library"
                report.unchecked.append(f"{where} is left to {reader}.")
            elif meant := known.section_like(section, {each.name for each in settings}):
                report.warnings.append(f"{where} is ignored. Did you mean [{meant}]?")
                report.ignored += map(str, settings)
                continue
            for setting in settings:
                _review_setting(setting, known, report)
    if (log_dir := loaded(conf).find([("DEFAULT", "log_dir")])) and log_dir.value:
        log_file = loaded(conf).find([("DEFAULT", "log_file")])
        if not (log_file and log_file.value) and "OS_DEFAULT__LOG_FILE" not in os.environ:
            report.warnings.append(
                f"{log_dir} has no effect without log_file: logs go to standard error."
            )
    for folder in loaded(conf).folders:
        for path in sorted(glob.glob(os.path.join(folder, "*.ini"))):
            if not any(os.path.abspath(file.path) == path for file in loaded(conf).files):
                report.warnings.append(
                    f"{path} is not read, as --config-dir takes only *.conf files. Rename it, "
                    "or name it with --config-file."
                )
    return report


def _review_setting(setting: Setting, known: "_Known", report: Report) -> None:
    key = (setting.section, setting.name)
    effect = foreign.consequence(setting)
    # An option may be unused even though a library has registered it.
    if known.in_use.get(key) or (key in known.in_use and not effect):
        if doubt := _doubt(setting, known.in_use[key]):
            report.warnings.append(f"{setting}: {doubt}")
    elif key in known.turned_off:
        report.ignored.append(f"{setting}: {known.turned_off[key]}")
    elif ":" in setting.section or setting.section in foreign.LIBRARY_SECTIONS:
        # A setting added at the end of a file lands in whichever section is last.
        if homes := known.homes(setting):
            report.warnings.append(f"{setting} has no effect here. It belongs in {homes}.")
    else:
        report.ignored.append(str(setting))
        if advice := effect or known.advice(setting):
            report.warnings.append(f"{setting} is ignored{advice}")


def _doubt(setting: Setting, opt: cfg.Opt | None) -> str | None:
    """What loads, but perhaps not as its writer thinks."""
    if opt is None:
        return None
    if setting.spelling not in (setting.name, opt.dest):
        return f"read as {setting.name}. Write it so, since Neutron would ignore this spelling."
    if not is_secret(opt, setting.value):
        return None
    if COMMENT.search(setting.value) and not setting.quoted:
        return (
            "the # or ; and what follows are part of the value. Quote the value if that is meant."
        )
    password = setting.value
    if "://" in password:
        password = password.rpartition("@")[0]
    # A whole password that is a reference is plainly meant as one.
    for match in REFERENCE.finditer(password):
        if match["name"] and match.start() > 0 and password[match.start() - 1] not in ":/":
            return "a $name in it is replaced by that option's value. Write $$ for a dollar sign."
    return None


class _Known:
    """Every section and name under which some option may be written."""

    def __init__(self, conf: cfg.ConfigOpts, declared: Sequence[Owner]) -> None:
        #: The option is None where a driver registered it with oslo.config directly.
        self.in_use: dict[tuple[str, str], cfg.Opt | None] = {}
        self.turned_off: dict[tuple[str, str], str] = {}
        for name in conf:
            try:
                group = conf[name]
            except (cfg.Error, ValueError):
                group = None
            if isinstance(group, cfg.ConfigOpts.GroupAttr):
                self.in_use |= {(fold_section(name), each.lower()): None for each in group}
            else:
                self.in_use["DEFAULT", name.lower()] = None
        for (section, _), opt in loaded(conf).options.items():
            self.in_use |= dict.fromkeys(names_of(section, opt), opt)
        for owner in declared:
            for section, opts in owner.options.items():
                for opt in opts:
                    if owner.switch and not owner.is_on(conf):
                        reason = "{} is not in [{}] {}.".format(owner.name, *owner.switch)
                        self.turned_off |= dict.fromkeys(names_of(section, opt), reason)
                    else:
                        self.in_use |= dict.fromkeys(names_of(section, opt), opt)
        self._sections: dict[str, set[str]] = {}
        for section, name in (*self.in_use, *self.turned_off):
            self._sections.setdefault(section, set()).add(name)

    def section_like(self, section: str, names: set[str]) -> str | None:
        """The section that was meant by one that nothing reads."""
        if section in self._sections or foreign.is_section(section):
            return None
        # Accept a weaker match of the section's name if its options match too.
        fitting = [each for each, declared in self._sections.items() if names & declared]
        return _closest(section, fitting, 0.6) or _closest(section, self._sections, 0.85)

    def homes(self, setting: Setting) -> str:
        """The sections in which this name would count.

        Many sections have a `host` or a `password`, so for an unknown section only ML2's are
        suggested.
        """
        ours = setting.section in self._sections and setting.section not in foreign.LIBRARY_SECTIONS
        return " or ".join(
            f"[{section}]"
            for section, names in sorted(self._sections.items())
            if setting.name in names and (ours or section == "journal" or _is_of_ml2(section))
        )

    def advice(self, setting: Setting) -> str | None:
        if foreign.is_option(setting):
            return None
        if homes := self.homes(setting):
            return f" here. It belongs in {homes}."
        # ML2's own sections seldom hold a third party's option, so accept a weaker match.
        cutoff = 0.6 if setting.section.startswith("ml2") else 0.76
        if meant := _closest(setting.name, self._sections.get(setting.section, ()), cutoff):
            return f". Did you mean {meant}?"
        for section, names in sorted(self._sections.items()):
            if _is_of_ml2(section) and (meant := _closest(setting.name, names, 0.9)):
                return f". Did you mean {meant}, in [{section}]?"
        return None


def _is_of_ml2(section: str) -> bool:
    """A backend's section, such as [ml2_odl], is not: its names are too common."""
    return section == "ml2" or section.startswith("ml2_type_")


def _closest(word: str, candidates: Iterable[str], cutoff: float) -> str | None:
    spellings = {each.lower(): each for each in candidates}
    # Two swapped letters cost a short word too much of its likeness.
    matches = [each for each in spellings if sorted(each) == sorted(word)]
    matches += difflib.get_close_matches(word, spellings, 1, cutoff)
    return spellings[matches[0]] if matches else None
