"""A reading that failed."""

from lahar.kube.errors import one_line


class LoadError(Exception):
    """Reads as one line, fit to show to a user: it never holds a password."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"node load is unknown: {one_line(cause)}")
