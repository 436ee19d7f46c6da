"""Gangs under their minimums whose other members still hold nodes: these are made whole, or go whole."""
