"""ml2 topology: `survey` reads the cloud into `cards`, `layout` places them, `svg` draws them."""

import argparse
import importlib.util
import shutil
import tempfile
from pathlib import Path

from ..command import CommandError, Subparsers, add_command, build_server, printable


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "topology", topology)
    parser.add_argument("--project", metavar="ID", help="only this project, and what it uses")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="FILE",
        help="FILE.svg for a picture, or FILE.html for a page that can be searched",
    )


def topology(args: argparse.Namespace) -> None:
    """Draw the networks, routers, ports and hosts, and mark what is down and why."""
    name, suffix = printable(args.output), args.output.suffix.lower()
    if suffix not in (".svg", ".html", ".htm"):
        raise CommandError(f"cannot tell the format of {name}. End its name with .svg or .html.")
    if args.project == "":
        raise CommandError("--project is empty. Give a project's id, or leave it out to draw all.")
    if importlib.util.find_spec("pygraphviz") is None:
        raise CommandError("drawing needs pygraphviz; install ml2core with its 'pictures' extra.")
    from ml2core.inventory import Inventory

    from . import page, svg
    from .survey import survey

    server = build_server(args)
    server.schema.check()
    picture = survey(Inventory(server.plugin), args.project)
    text = svg.document(picture) if suffix == ".svg" else page.document(picture)
    try:
        _write_whole(args.output.resolve(), text)
    except (OSError, RuntimeError) as error:
        # RuntimeError is how pathlib reports a loop of links.
        reason = getattr(error, "strerror", error)
        raise CommandError(f"cannot write {name}: {reason}. Name another file with -o.") from None
    print(f"Wrote {name}. {printable(picture.summary)}")


def _write_whole(path: Path, text: str) -> None:
    """A failure leaves the file as it was."""
    with tempfile.TemporaryDirectory(prefix=".ml2-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_text(text, encoding="utf-8")
        if path.is_file():
            shutil.copymode(path, draft)
        elif path.exists():
            raise OSError(0, "It is not a regular file")
        draft.replace(path)
