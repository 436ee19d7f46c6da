"""Decisions and reasons as words, tables and JSON."""
