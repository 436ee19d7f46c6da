"""Base classes and helpers that several plugins share, so that a rule such as a queue's guarantee is written once.

Nothing here is a plugin that a configuration can name.
"""
