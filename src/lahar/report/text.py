"""Shows users' words on a terminal."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """A name or a message from a file must not be able to move the cursor or start a line of its own."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def abridged(names: Sequence[str], most: int) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
