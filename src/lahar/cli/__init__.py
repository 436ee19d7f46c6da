"""The `lahar` command. Each subcommand only parses, calls and prints."""

from lahar.cli.app import main

__all__ = ["main"]
