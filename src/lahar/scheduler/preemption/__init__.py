"""Choosing whom to evict.

`search.py` leads, `rules.py` says who may go and `units.py` at what cost, and `books.py` makes the choice final.
"""
