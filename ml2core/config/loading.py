"""Load ini files into oslo.config, and remember where each value was written."""

import contextvars
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from oslo_config import cfg

from ml2core.api import ConfigError

from . import ini
from .ini import IniFile, Setting
from .options import COMMON_OPTIONS

#: `$$` and `\$` are a dollar sign; `$name`, `${name}` and `${section.name}` are another option.
REFERENCE = re.compile(r"[$\\]\$|\$(\{)?(?P<name>[_a-z][._a-z0-9]*)(?(1)\})", re.I | re.A)


@dataclass(repr=False)
class Loaded:
    """What oslo.config does not keep about a configuration."""

    files: list[IniFile] = field(default_factory=list)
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


_being_loaded: contextvars.ContextVar[Loaded | None] = contextvars.ContextVar("files", default=None)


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
    return conf.find_file(name)


def sections(conf: cfg.ConfigOpts) -> dict[str, dict[str, str]]:
    """The files' text by section and option, declared or not. The last value wins."""
    merged: dict[str, dict[str, str]] = {}
    for file in loaded(conf).files:
        for section, settings in file.sections.items():
            merged.setdefault(section, {}).update({each.name: each.value for each in settings})
    return merged


def parse(sources: Sequence[str], conf: cfg.ConfigOpts) -> None:
    """Read the files that `--config-file=` and `--config-dir=` arguments name. Check no value."""
    arguments, folders, files, complaints = [], [], [], []
    for flag, path in _split(sources):
        try:
            files += _read_source(flag, path)
        except ConfigError as error:
            complaints.append(str(error))
        arguments.append(f"{flag}={os.path.abspath(path)}")
        if flag == "--config-dir":
            folders.append(os.path.abspath(path))
    if complaints:
        raise ConfigError("\n".join(complaints))
    loaded(conf).files = files
    # Drivers such as networking-generic-switch parse the files again with this class. Replacing
    # its method is the only way for them, too, to read what the operator meant.
    cfg.ConfigParser.parse = _parse_for_oslo  # type: ignore[method-assign,assignment]
    token = _being_loaded.set(loaded(conf))
    try:
        conf(arguments, project="ml2core", default_config_files=[], default_config_dirs=[])
    except cfg.Error as error:
        raise ConfigError(str(error)) from None
    finally:
        _being_loaded.reset(token)
    # By itself oslo.config remembers only the last folder.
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


def _parse_for_oslo(parser: cfg.ConfigParser) -> None:
    # While loading, no file is read twice: it may be a pipe.
    state = _being_loaded.get()
    known = {os.path.abspath(file.path): file for file in state.files} if state else {}
    file = known.get(parser.filename) or ini.read(parser.filename)
    for section, settings in file.sections.items():
        parser.new_section(section)
        for setting in settings:
            value = _expand(state, setting) if state else setting.value
            parser.assignment(setting.name, [value])
            # A driver may declare a name with capitals. A device's options go to it as one dict.
            if setting.spelling != setting.name and ":" not in section:
                parser.assignment(setting.spelling, [value])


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
