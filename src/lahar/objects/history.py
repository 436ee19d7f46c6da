"""The scheduler's history as it is stored: the ConfigMaps that hold it, and the format of their content.

One ConfigMap has all that still changes. Each day and each month that has ended gets one of its own, which is written
once. An annotation on the root queue names their namespace, because anybody can create a ConfigMap of any name in
their own namespace, and only an operator can edit a queue.
"""

import re
import zlib
from collections.abc import Collection
from typing import Annotated, Literal

import msgspec

from lahar.objects.meta import Api, Metadata, Object

LABEL = "lahar.sh/history"
"""Each of the ConfigMaps has this label. Its value is the scheduler's name."""
DATA_KEY = "history.json.gz"
ANNOTATION_PREFIX = "history.lahar.sh/"

_GZIP = 31
"""This value of `wbits` selects the format of gzip, so that an operator can read the content with common tools."""
_MOST_UNPACKED = 64 * 2**20
_LONGEST_NAME = 63
_PERIOD = r"[12]\d{3}-(0[1-9]|1[0-2])(-(0[1-9]|[12]\d|3[01]))?"

Time = Annotated[float, msgspec.Meta(ge=0, le=2**35)]
Amounts = dict[str, Annotated[int, msgspec.Meta(ge=0)]]
PeriodName = Annotated[str, msgspec.Meta(pattern=f"^{_PERIOD}$")]


class HistoryMap(Object, frozen=True):
    """A ConfigMap that holds a part of the history."""

    api = Api("v1", "ConfigMap", "configmaps", namespaced=True)

    binary_data: dict[str, bytes] = {}

    def content(self) -> "Stored":
        """Returns what it holds, or raises ValueError."""
        if DATA_KEY not in self.binary_data:
            raise ValueError(f"it has no binaryData under {DATA_KEY}")
        unpacker = zlib.decompressobj(_GZIP)
        try:
            text = unpacker.decompress(self.binary_data[DATA_KEY], _MOST_UNPACKED)
            if not unpacker.eof:
                raise ValueError(f"its content is cut short, or over the limit of {_MOST_UNPACKED >> 20} MiB")
            if (version := msgspec.json.decode(text, type=_Versioned).version) != 1:
                raise ValueError(f"it has format {version}, and this release reads only format 1")
            return msgspec.json.decode(text, type=Stored)
        except (zlib.error, msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"its content is damaged: {error}") from error


class _Versioned(msgspec.Struct):
    version: int


class StoredAccount(msgspec.Struct, array_like=True):
    """What one user holds in one queue, and has held lately. The queue as a whole has no user."""

    queue: str
    user: str | None
    held: Amounts
    decayed: Amounts
    """These are a thousand times the amounts, so that a small usage is not rounded away."""


class StoredTotal(msgspec.Struct, array_like=True):
    """What one user has used in one queue during a period, in thousandths of a CPU or a GPU times seconds."""

    queue: str
    user: str
    used: Amounts


class StoredRuns(msgspec.Struct, array_like=True):
    """The seconds for which the latest jobs of one user and size ran."""

    user: str
    size: str
    seconds: Annotated[tuple[Time, ...], msgspec.Meta(min_length=1, max_length=16)]


class TimeLimit(msgspec.Struct, frozen=True, array_like=True):
    """A queue's default and maximum run times, which apply to the jobs that start from `since` on."""

    since: Time
    default: Time | None
    most: Time | None
    spared: frozenset[str] = frozenset()
    """These jobs had started so shortly before that their times cannot show it."""


class Stored(msgspec.Struct, rename="camel", omit_defaults=True):
    """The content of a ConfigMap. That of a period which has ended has only that period."""

    version: Literal[1]
    as_of: Time
    periods: dict[PeriodName, list[StoredTotal]]
    since: Time = 0
    """Usage has been recorded from this time on."""
    writer: str = ""
    """This is the name under which the process that wrote it holds the Lease."""
    half_life: Annotated[float, msgspec.Meta(gt=0, le=2**35)] | None = None
    accounts: list[StoredAccount] = []
    run_times: list[StoredRuns] = []
    time_limits: dict[str, list[TimeLimit]] = {}
    beginnings: dict[str, Time] = {}
    """These are the starts of the timed jobs that have outlived their first pods, and so cannot show them."""

    def packed(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self), wbits=_GZIP)


class HistoryNames:
    """The names under which one scheduler's history is stored. Schedulers with different names keep separate ones."""

    def __init__(self, scheduler_names: Collection[str]) -> None:
        self.scheduler = min(scheduler_names, default="")[:_LONGEST_NAME].rstrip(".-")
        self.annotation = ANNOTATION_PREFIX + self.scheduler
        """On the root queue, this names the namespace."""
        self.current = f"lahar-history-{self.scheduler}"

    def of_period(self, period: str) -> str:
        return f"{self.current}-{period}"

    def period_in(self, config_map: Metadata) -> str | None:
        """Returns the period that this ConfigMap archives, or None if it is no archive of this scheduler's."""
        period = config_map.name.removeprefix(f"{self.current}-")
        return period if config_map.labels.get(LABEL) == self.scheduler and re.fullmatch(_PERIOD, period) else None
