"""The parts of `fragmentation`: a summary of what pods ask for, and the measure of how much GPU a node strands.

Amounts of GPU are in thousandths of one. Every sum is of whole numbers, so that no score depends on the order in which
pods came, or on which nodes were judged together.
"""
