"""Reads configurations, for the scheduler and for the node agent alike.

A plugin declares its arguments as typed class attributes, and this package fills them in from a parsed file. The
invariant is that no mistake passes in silence: a key or a value that has no effect gets a warning that says where it
is, or the file is refused.
"""
