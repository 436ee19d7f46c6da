"""The steps of a cycle, one to a module."""
