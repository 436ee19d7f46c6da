"""Volcano's scheduler configuration: its switches and arguments, and how a file is checked."""
