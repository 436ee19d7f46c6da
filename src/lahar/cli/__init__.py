"""The `lahar` command. Each subcommand only parses, calls and prints."""

from lahar.cli.entry import main

__all__ = ["main"]
