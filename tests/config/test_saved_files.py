"""The samples in etc/, as people and editors save them, load the same or name the cause."""

import codecs
import re

import pytest
from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError
from ml2core.config.installed import owners
from ml2core.config.loading import find_file

from .conftest import ETC

SAMPLES = [(ETC / name).read_text() for name in ("ml2core.conf", "ml2_conf.ini")]
SETTING = r"(?m)^(\w+) = (.*)$"


def settings(replacement):
    return lambda text: re.sub(SETTING, replacement, text)


def headers(replacement):
    return lambda text: re.sub(r"(?m)^\[(\w+)\]$", replacement, text)


SAME = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-16 big-endian with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "latin-1 comment": lambda text: ("# Zürich\n" + text).encode("latin-1"),
    "cp1252 comment": lambda text: ("# \u201c5 €\u201d\u2026 x = 1\n" + text).encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "crlf converted twice": lambda text: text.replace("\n", "\r\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "dos end of file": lambda text: text + "\x1a",
    "two marked files joined": lambda text: f"\ufeff{text}\ufeff{text}",
    "all indented": lambda text: re.sub(r"(?m)^", "    ", text),
    "settings indented": settings(r"\t\1 = \2"),
    "ragged indentation": settings(lambda line: " " * (len(line[0]) % 7) + line[0]),
    "indented comments": settings(r"\1 = \2\n    # a note"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "no spaces": settings(r"\1=\2"),
    "tabs": settings(r"\1\t=\t\2"),
    "colons": settings(r"\1: \2"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").replace(",", ",\xa0"),
    "zero-width spaces": settings("\u200b\\1\u200b = \\2\u200b"),
    "semicolon comments": lambda text: text.replace("#", ";"),
    "double quotes": settings(r'\1 = "\2"'),
    "single quotes": settings(r"\1 = '\2'"),
    "smart quotes": settings("\\1 = \u201c\\2\u201d"),
    "german quotes": settings("\\1 = \u201e\\2\u201c"),
    "spaces in lists": lambda text: text.replace(",", " , "),
    "empty items": lambda text: text.replace(",", ",,"),
    "an item a line": settings(lambda line: line[0].replace(",", ",\n    ")),
    "values on the next line": settings(r"\1 =\n    \2"),
    "upper-case sections": headers(lambda header: header[0].upper()),
    "lower-case sections": headers(lambda header: header[0].lower()),
    "title-case sections": headers(lambda header: header[0].title()),
    "spaces in headers": headers(r"[ \1 ]"),
    "comments after headers": headers(r"[\1]  # a note"),
    "upper-case names": settings(lambda line: f"{line[1].upper()} = {line[2]}"),
    "hyphens in names": settings(lambda line: f"{line[1].replace('_', '-')} = {line[2]}"),
}

REFUSED = {
    "comments after values": (settings(r"\1 = \2  # a note"), "a line of its own"),
    "semicolons after values": (settings(r"\1 = \2 ; a note"), "a line of its own"),
    "a title": (lambda text: "My settings\n" + text, "Start a comment with #"),
    "slashes for comments": (lambda text: text.replace("#", "//"), "Start a comment with #"),
    "no headers": (headers(""), "Put [DEFAULT] above it"),
    "an open bracket": (headers(r"[\1"), "name in brackets"),
    "an open quote": (settings(r'\1 = "\2'), "no closing one"),
    "quoted items": (lambda text: text.replace("flat,vlan", '"flat","vlan"'), "whole list"),
    "spaces for commas": (lambda text: text.replace(",", " "), "separated by commas"),
    "semicolons for commas": (lambda text: text.replace(",", ";"), "separated by commas"),
    "lines for commas": (settings(lambda line: line[0].replace(",", "\n ")), "by commas"),
    "backslashes": (settings(lambda line: line[0].replace(",", ",\\\n ")), "by commas"),
    "brackets round a list": (lambda text: text.replace("= public", "= [public]"), "by commas"),
    "wide commas": (lambda text: text.replace(",", "\uff0c"), "typographic"),
    "a list wrapped by mail": (lambda text: text.replace("199,", "199,\n"), "indent a line"),
    "cp1252 outside comments": (lambda text: text.replace(" ", "\xa0").encode("cp1252"), "UTF-8"),
    "a zero-width space inside": (lambda text: text.replace(",", ",\u200b"), "invisible"),
}


def values(sources):
    conf = config.load(sources)
    found = {}
    for owner in owners(light=True):
        config.register(conf, owner.options)
        for section, opts in owner.options.items():
            group = conf if section == "DEFAULT" else conf[section]
            found |= {(section, opt.dest): group[opt.dest] for opt in opts}
    return found


@pytest.mark.parametrize("form", SAME)
def test_loads_the_same(write, form):
    expected = values(write(*SAMPLES))
    assert expected["DEFAULT", "api_workers"] == 2
    assert expected["ml2", "project_network_types"] == ["vxlan", "vlan"]
    assert values(write(*map(SAME[form], SAMPLES))) == expected


@pytest.mark.parametrize("form", REFUSED)
def test_is_refused_with_the_place_and_the_cause(write, form):
    save, cause = REFUSED[form]
    with pytest.raises(ConfigError, match=rf"\d\.ini, line \d+: .*{re.escape(cause)}"):
        values(write(*map(save, SAMPLES)))


@pytest.mark.parametrize(
    "form",
    ["utf-8 with a mark", "utf-16", "ragged indentation", "smart quotes", "upper-case names"],
)
def test_a_driver_that_parses_the_files_again_reads_the_same(write, form):
    conf = config.load(write(SAME[form]("[Switch:Leaf-1]\nip = 203.0.113.1\npassword = a$b #c\n")))
    found = {}
    for path in conf.config_file:
        cfg.ConfigParser(path, found).parse()
    assert found == {"switch:Leaf-1": {"ip": ["203.0.113.1"], "password": ["a$b #c"]}}


def test_a_driver_that_parses_a_folder_again_reads_the_same(tmp_path):
    (tmp_path / "a.conf").write_text("[switch:a]\nports = 1,\n  2\n", "utf-16")
    (tmp_path / "policy.yaml").touch()
    conf, found = config.load([f"--config-dir={tmp_path}"]), {}
    for path in (*conf.config_file, *(f"{folder}/a.conf" for folder in conf.config_dir)):
        cfg.ConfigParser(path, found).parse()
    assert found == {"switch:a": {"ports": ["1,\n2"]}}
    assert find_file(conf, "policy.yaml") == str(tmp_path / "policy.yaml")


def test_oslo_config_is_left_as_it_is(load):
    load("[ml2]\n".encode("utf-16"))
    with pytest.raises(UnicodeError):
        cfg.ConfigParser("1.ini", {}).parse()


@pytest.mark.parametrize("value", ["\xe9", "Z\xfcrich\u20ac", "\u4e00\u5317", "'\"a"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_value_keeps_its_letters(load, encoding, value):
    legacy = "# Z\xfcrich\n".encode("latin-1") if encoding == "utf-8" else b""
    text = f'[DEFAULT]\nlog_file = "{value}"\n'
    assert load(legacy + text.encode(encoding)).log_file == value


@pytest.mark.parametrize(
    "content", [b"PK\x03\x04\x14\0\0\0", "[ml2]\n".encode("utf-16") + b"x", b"[ml2]\n\0\0\0"]
)
def test_a_file_that_is_not_text(refusal, content):
    assert refusal(content).startswith("1.ini is not text")
