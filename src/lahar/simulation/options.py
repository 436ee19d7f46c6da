"""What the command line says of a workload. It stands apart so that other commands need not import the readers."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from lahar.objects.resources import Resources
from lahar.objects.volcano import DEFAULT_QUEUE, SCHEDULER_NAME


class Format(StrEnum):
    SWF = "swf"
    CSV = "csv"


class Options(NamedTuple):
    format: Format | None = None
    """Of the first file, whatever its name."""
    nodes: int | None = None
    node_size: Resources | None = None
    scheduler_names: Sequence[str] = (SCHEDULER_NAME,)
    default_queue: str = DEFAULT_QUEUE
