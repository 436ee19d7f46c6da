"""Standard error, signals and exit statuses. Results alone go to standard output."""

import signal
import sys
from collections.abc import Iterable

from lahar.report.text import printable

BAD_INPUT = 2


def tell(level: str, message: str) -> None:
    print(f"{level}: {printable(message)}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell("warning", warning)


def answer_early_signals() -> None:
    """Until a daemon does. Else SIGUSR1 would kill the process, and in a container SIGTERM would go unheard."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
