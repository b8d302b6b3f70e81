"""Load ini files into oslo.config, and remember where each value was written."""

import contextlib
import glob
import locale
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from oslo_config import cfg

from ml2core.api import ConfigError

from . import ini
from .copies import Values, path_that_reads_as
from .ini import IniFile, Setting
from .options import COMMON_OPTIONS

#: `$$` and `\$` are a dollar sign; `$name`, `${name}` and `${section.name}` are another option.
REFERENCE = re.compile(r"[$\\]\$|\$(\{)?(?P<name>[_a-z][._a-z0-9]*)(?(1)\})", re.I | re.A)


@dataclass(repr=False)
class Loaded:
    """What oslo.config does not keep about a configuration."""

    files: list[IniFile] = field(default_factory=list)
    #: The paths given with --config-file and with --config-dir, made absolute.
    named: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    #: What oslo.config was given in their place.
    arguments: list[str] = field(default_factory=list)
    #: The options given to `register`, by section and name.
    options: dict[tuple[str, str], cfg.Opt] = field(default_factory=dict)
    #: Those of them that nobody had registered before, each with its section.
    added: list[tuple[str, cfg.Opt]] = field(default_factory=list)

    def settings(self) -> Iterator[Setting]:
        for file in self.files:
            for settings in file.sections.values():
                yield from settings

    def find(self, names: Sequence[tuple[str, str]]) -> Setting | None:
        """The line that counts: the last file wins, then the first of `names`, the last line."""
        for file in reversed(self.files):
            for section, name in names:
                for setting in reversed(file.sections.get(section, ())):
                    if setting.name == name:
                        return setting
        return None


def loaded(conf: cfg.ConfigOpts) -> Loaded:
    state: Loaded = vars(conf).setdefault("_ml2core", Loaded())
    return state


def names_of(section: str, opt: cfg.Opt) -> list[tuple[str, str]]:
    """The sections and names under which an option may be written, the current one first."""
    names = [(section, opt.dest)]
    names += [(old.group or section, old.name or opt.dest) for old in opt.deprecated_opts]
    return [(ini.fold_section(group), name.lower()) for group, name in names]


def environment_name(section: str, option: str) -> str:
    return f"OS_{section.upper()}__{option.upper()}"


def location(conf: cfg.ConfigOpts, section: str, option: str) -> str:
    """Where an option got its value, such as "ml2_conf.ini, line 12: [ml2] type_drivers"."""
    if (variable := environment_name(section, option)) in os.environ:
        return f"{variable} in the environment: [{section}] {option}"
    state = loaded(conf)
    opt = state.options.get((section, option))
    names = names_of(section, opt) if opt else [(ini.fold_section(section), option)]
    return str(state.find(names) or f"[{section}] {option}")


def locate(conf: cfg.ConfigOpts, message: str) -> str:
    """Add the file and line to a message that begins with "[section] option"."""
    return re.sub(r"^\[([^]]+)\] (\w+)", lambda name: location(conf, name[1], name[2]), message)


def find_file(conf: cfg.ConfigOpts, name: str) -> str | None:
    """The path of a file that an option names. A relative one is beside the ini files."""
    state = loaded(conf)
    folders = (*state.folders, *map(os.path.dirname, reversed(state.named)))
    paths = (os.path.join(folder, name) for folder in folders)
    return next(filter(os.path.exists, paths), None) or conf.find_file(name)


def sections(conf: cfg.ConfigOpts) -> dict[str, dict[str, str]]:
    """The files' text by section and option, declared or not. The last value wins."""
    merged: dict[str, dict[str, str]] = {}
    for file in loaded(conf).files:
        for section, settings in file.sections.items():
            merged.setdefault(section, {}).update({each.name: each.value for each in settings})
    return merged


def parse(sources: Sequence[str], conf: cfg.ConfigOpts) -> None:
    """Read the files that `--config-file=` and `--config-dir=` arguments name. Check no value."""
    named: list[str] = []
    folders: list[str] = []
    files, complaints = [], []
    for flag, path in _split(sources):
        try:
            files += _read_source(flag, path)
        except ConfigError as error:
            complaints.append(str(error))
        (folders if flag == "--config-dir" else named).append(os.path.abspath(path))
    if complaints:
        raise ConfigError("\n".join(complaints))
    # oslo.config reads files in the locale's encoding, which may lack some of their letters.
    if locale.getpreferredencoding(False).lower() != "utf-8":
        with contextlib.suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    state = loaded(conf)
    state.files, state.named, state.folders = files, named, folders
    paths = _paths_for_oslo(files, lambda setting: _expand(state, setting))
    state.arguments = [f"--config-file={path}" for path in paths]
    try:
        conf(state.arguments, project="ml2core", default_config_files=[], default_config_dirs=[])
    except cfg.Error as error:
        raise ConfigError(str(error)) from None
    # Drivers such as networking-generic-switch parse the files that these options name again.
    paths = _paths_for_oslo(files, lambda setting: setting.value)
    if paths != [os.path.abspath(file.path) for file in files]:
        named, folders = paths, []
    conf.set_override("config_file", named)
    conf.set_override("config_dir", folders)


def _split(sources: Sequence[str]) -> Iterator[tuple[str, str]]:
    if not sources:
        # Deployment tools hand Neutron's API server its files in this way.
        folder = os.environ.get("OS_NEUTRON_CONFIG_DIR", "/etc/neutron").strip()
        for name in os.environ.get("OS_NEUTRON_CONFIG_FILES", "").split(";"):
            if name.strip():
                yield "--config-file", os.path.join(folder, name.strip())
    arguments = iter(sources)
    for argument in arguments:
        flag, equals, path = argument.partition("=")
        if flag not in ("--config-file", "--config-dir"):
            raise ConfigError(f"{flag} is neither --config-file nor --config-dir.")
        if not (path := path if equals else next(arguments, "")):
            raise ConfigError(f"{flag} needs a path.")
        yield flag, os.path.expanduser(path)


def _read_source(flag: str, path: str) -> list[IniFile]:
    is_folder = flag == "--config-dir"
    absolute = os.path.abspath(path)
    if "$" in absolute or (is_folder and glob.escape(absolute) != absolute):
        raise ConfigError(
            f"{flag} {absolute}: oslo.config would expand a $ in a path, and *, ? or [ in a "
            "folder's. Rename it."
        )
    try:
        if not is_folder:
            return [ini.read(path)]
        names = sorted(name for name in os.listdir(path) if re.fullmatch(r"[^.].*\.conf", name))
        return [ini.read(os.path.join(path, name)) for name in names]
    except OSError as error:
        cures: Mapping[type, str] = {
            IsADirectoryError: "Only --config-dir takes a folder, and it reads no subfolder.",
            NotADirectoryError: "A file goes with --config-file, and a folder with --config-dir.",
            PermissionError: "Let this user read it.",
        }
        cure = cures.get(type(error), "Check the path.")
        raise ConfigError(
            f"cannot read {error.filename or path}: {error.strerror}. {cure}"
        ) from None


def _paths_for_oslo(files: Sequence[IniFile], value_of: Callable[[Setting], str]) -> list[str]:
    paths = []
    for file in files:
        values: Values = {section: {} for section in file.sections}
        for section, settings in file.sections.items():
            for setting in settings:
                values[section].setdefault(setting.name, []).append(value_of(setting))
                # A driver may declare a name with capitals. A device gets its options as one dict.
                if setting.spelling != setting.name and ":" not in section:
                    values[section].setdefault(setting.spelling, []).append(value_of(setting))
        paths.append(path_that_reads_as(file, values))
    return paths


def _expand(state: Loaded, setting: Setting, outer: tuple[Setting, ...] = ()) -> str:
    """Fill in the `$name`s that the files define. oslo.config knows only declared options."""
    always_declared = {opt.dest for opt in COMMON_OPTIONS["DEFAULT"]}
    chain = (*outer, setting)

    def fill(reference: re.Match[str]) -> str:
        section, _, name = (reference["name"] or "").rpartition(".")
        section = ini.fold_section(section)
        target = state.find([(section or setting.section, name)])
        if not target and not section:
            target = state.find([("DEFAULT", name)])
        if (
            not target
            or target in chain
            or (target.section == "DEFAULT" and name in always_declared)
            or environment_name(target.section, name) in os.environ
        ):
            return reference[0]
        return _expand(state, target, chain)

    return REFERENCE.sub(fill, setting.value)
