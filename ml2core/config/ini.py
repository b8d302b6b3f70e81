"""Read one ini file as people and editors save it.

The syntax is oslo.config's. Its own parser refuses a byte-order mark, takes an indented setting
for the end of the previous value, keeps no line numbers, and quotes bad lines, passwords and all.
"""

import contextlib
import json
import re
from dataclasses import dataclass, field, replace

from ml2core.api import ConfigError

QUOTES = "\"'\u201c\u201d\u201e\u2018\u2019\u201a\u00ab\u00bb"

_MAX_BYTES = 16 * 2**20
_MAX_COMPLAINTS = 10
# Marks left inside a file by `cat`, zero-width characters from web pages, and DOS's end of file.
_BLANK = r"[\s\ufeff\u200b-\u200f\u2060\x1a]"
_LINE = re.compile(rf"({_BLANK}*)(.*(?!{_BLANK}).)?{_BLANK}*")
_HEADER = re.compile(r"\[\s*([^\[\]\s][^\[\]]*?)\s*\]\s*(?:[#;].*)?")
_SETTING = re.compile(rf"([\w./@*+-]+){_BLANK}*(=|:(?!//))({_BLANK}*)(.*)")


@dataclass(frozen=True)
class Setting:
    path: str
    line: int
    section: str
    #: The option's name as it was written.
    spelling: str
    #: Everything after the equals sign, continuation lines included.
    text: str

    @property
    def name(self) -> str:
        return self.spelling.lower().replace("-", "_")

    @property
    def quoted(self) -> bool:
        text = self.text
        if len(text) < 2 or text[0] not in QUOTES or text[-1] not in QUOTES:
            return False
        return text[0] == text[-1] or not (text[0].isascii() or text[-1].isascii())

    @property
    def value(self) -> str:
        return self.text[1:-1] if self.quoted else self.text

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}: [{self.section}] {self.spelling}"


@dataclass(frozen=True, repr=False)
class IniFile:
    path: str
    #: Every section, even an empty one, with its settings in order.
    sections: dict[str, list[Setting]] = field(default_factory=dict)


def fold_section(name: str) -> str:
    """The one spelling of a section. A device's name, after a colon, keeps its case."""
    kind, colon, device = name.partition(":")
    return "DEFAULT" if name.lower() == "default" else kind.lower() + colon + device


def read(path: str) -> IniFile:
    """Raises `OSError` or `ConfigError`. No message quotes a line, which may hold a secret."""
    with open(path, "rb") as stream:
        data = stream.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is over 16 MiB, so it is no ini file. Check the path.")
    parser = _Parser(IniFile(path))
    complaints = []
    for number, line in enumerate(re.split(r"\r*\n|[\r\x85\u2028\u2029]", _decode(path, data)), 1):
        try:
            parser.feed(number, line)
        except ValueError as error:
            complaints.append(f"{path}, line {number}: {error}")
    if complaints:
        raise ConfigError("\n".join(complaints[:_MAX_COMPLAINTS]))
    return parser.file


def _decode(path: str, data: bytes) -> str:
    # Like JSON, an ini file begins with ASCII, which tells UTF-8, -16 and -32 apart for certain.
    # Bytes of a legacy encoding do no harm in a comment; elsewhere the parser refuses them.
    with contextlib.suppress(UnicodeDecodeError):
        text = data.decode(json.detect_encoding(data), "surrogateescape")
        if "\0" not in text:
            return text
    raise ConfigError(f"{path} is not text, or mixes encodings. Save it as plain text in UTF-8.")


class _Parser:
    def __init__(self, file: IniFile) -> None:
        self.file = file
        self._section: str | None = None
        #: The setting that the next line may continue, and its indentation.
        self._open: Setting | None = None
        self._indent = 0

    def feed(self, number: int, line: str) -> None:
        parts = _LINE.fullmatch(line)
        assert parts
        indent, text = len(re.sub(r"\S", "", parts[1]).expandtabs()), parts[2] or ""
        if text.startswith(("#", ";")):
            return
        previous, self._open = self._open, None
        if not text:
            return
        if re.search("[\udc80-\udcff]", text):
            raise ValueError(
                "this line is in an encoding other than UTF-8, perhaps Latin-1 or Windows-1252. "
                "Save the file as UTF-8."
            )
        setting = _SETTING.fullmatch(text)
        if header := _HEADER.fullmatch(text):
            self._start_section(header[1])
        elif previous and indent > self._indent and _continues(previous, setting):
            self._continue(previous, text)
        elif text.startswith("["):
            self._section = self._section or "DEFAULT"
            raise ValueError("a section's header is its name in brackets, alone on the line.")
        elif not setting or (previous and _is_unindented_item(previous, setting)):
            raise ValueError(
                "this is neither `[section]` nor `name = value`. Start a comment with #, and "
                "indent a line that continues the value above it."
            )
        elif self._section is None:
            self._section = "DEFAULT"
            raise ValueError("a setting comes before any section. Put [DEFAULT] above it.")
        else:
            self._open = Setting(self.file.path, number, self._section, setting[1], setting[4])
            self._indent = indent
            self.file.sections.setdefault(self._section, []).append(self._open)

    def _start_section(self, name: str) -> None:
        self._section = fold_section(name)
        self.file.sections.setdefault(self._section, [])
        if not name.isprintable():
            raise ValueError("the section's name holds an invisible character. Type it again.")

    def _continue(self, setting: Setting, text: str) -> None:
        self._open = replace(setting, text=f"{setting.text}\n{text}".lstrip("\n"))
        self.file.sections[setting.section][-1] = self._open


def _continues(previous: Setting, line: re.Match[str] | None) -> bool:
    """Whether an indented line is more of the value above, and no setting of its own."""
    if line is None:
        return True
    if line[2] == "=":
        return previous.text.endswith(",") and "=" in previous.text and not line[3]
    return previous.text.endswith(",") or not line[3]


def _is_unindented_item(previous: Setting, line: re.Match[str]) -> bool:
    """`physnet2:1:9` under an unfinished list would pass for an option called physnet2."""
    return line[2] == ":" and not line[3] and previous.text[-1:] in ("", ",")
