"""Typed arguments, as plugins of either kind declare them, and what is wrong with those given."""
