"""Turns decisions, reasons and figures into text, tables, JSON and HTML.

Each report is first gathered into plain values, such as a `Plan`, a `ClusterStatus` or a `Run`. Every format is written
from those values, so the formats cannot disagree. Nothing here prints. Names come from untrusted input, so text for a
terminal or a page passes through `printable`.

Only the modules named `*_table.py` and `tables.py` import Rich, and only `pages/` imports Jinja. They are kept apart so
that a command loads just the format that was asked for.
"""
