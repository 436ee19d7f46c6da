"""Turns Volcano's scheduler configuration, as a parsed file, into the actions and plugins to make.

The invariant is that a file which Volcano refuses is refused, and that no part of one is ignored without a warning.
A user's plugin is tried out here, so that a mistake in its class refuses the file rather than failing in every cycle.
"""
