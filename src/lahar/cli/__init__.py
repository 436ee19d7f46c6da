"""The `lahar` command, with one module for each subcommand. `entry.py` is where it starts.

A subcommand only parses its flags, calls the other packages and prints. Results alone go to standard output, and bad
input always ends in one line on standard error and exit status 2.

Start-up time matters, so whatever is slow to import, such as NumPy, Rich and the API client, is imported inside the
function that needs it. The modules that are no subcommand, such as `inputs.py`, are separate for that reason.
"""

from lahar.cli.entry import as_kubectl_plugin, main

__all__ = ["as_kubectl_plugin", "main"]
