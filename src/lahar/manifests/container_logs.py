"""The containers' logs that `kubectl cluster-info dump` prints between its lists of objects."""

import re

from lahar.manifests.errors import InputError

_START = re.compile(rb"\n==== START (logs for container \S+ of pod \S+) ====")


def without_logs(name: str, data: bytes | memoryview) -> bytes | memoryview:
    """Each log leaves its line breaks, so that messages name the right line. Data without logs is returned itself."""
    if not _START.search(data):
        return data
    text, kept, position = bytes(data), list[bytes](), 0
    while start := _START.search(text, position):
        # A log's last line may lack its line break, so the closing mark can stand anywhere in a line.
        mark = b"==== END %s ====" % start[1]
        if (end := text.find(mark, start.end())) < 0:
            line = text.count(b"\n", 0, start.end()) + 1
            raise InputError(f"{name}:{line}: the dump was cut short, as the log that begins here has no end")
        kept += (text[position : start.start()], b"\n" * text.count(b"\n", start.start(), end))
        position = end + len(mark)
    return b"".join([*kept, text[position:]])
