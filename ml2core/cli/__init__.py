"""The ml2 command. Each subcommand imports its slow modules only when it runs."""

import sys
from collections.abc import Callable

__all__ = ["l3_agent_variant"]


def l3_agent_variant(*default_extensions: str) -> Callable[[], int]:
    """A console script that is `ml2 agent l3` with other default extensions."""
    from .main import main

    return lambda: main(["agent", "l3", *sys.argv[1:]], default_extensions=default_extensions)
