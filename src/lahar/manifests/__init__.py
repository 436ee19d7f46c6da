"""Turns files into the objects that a cluster would hold, so that the scheduler can run without a cluster.

People write Deployments and Jobs, and leave out whatever has a default, but the scheduler reads complete pods and
PodGroups. This package closes that gap in two steps. `read` (in `reader.py`) takes the files as they are written.
`complete` (in `completion.py`) then does the work of the API server, its admission plugins and the controllers.

Nothing here is random or reads a clock, so the same input always gives the same objects. Input that cannot be used
raises `InputError`, which names the file and the place in it. Anything that might have had pods, but is left out, gets
a warning.
"""

from lahar.manifests.completion import complete
from lahar.manifests.configuration import read_configuration
from lahar.manifests.documents import Document
from lahar.manifests.feedback import InputError
from lahar.manifests.reader import Manifests, read

__all__ = ["Document", "InputError", "Manifests", "complete", "read", "read_configuration"]
