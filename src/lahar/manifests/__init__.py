"""Files to objects: `read` takes them as written, and `complete` adds what a cluster would."""

from lahar.manifests.completion import complete
from lahar.manifests.configuration import read_configuration
from lahar.manifests.documents import Document
from lahar.manifests.feedback import InputError
from lahar.manifests.reader import Manifests, read

__all__ = ["Document", "InputError", "Manifests", "complete", "read", "read_configuration"]
