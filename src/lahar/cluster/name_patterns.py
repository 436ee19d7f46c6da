"""Users' patterns on node names. They are RE2, as in Volcano, so the time taken is linear in a name's length."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from lahar import limits

_TOO_LARGE = f"it is larger than the limit of {limits.PATTERN_INSTRUCTIONS:,} instructions"
_MEMORY_OF_ONE = 64 * limits.PATTERN_INSTRUCTIONS
"""Ample for a pattern within the limit. RE2 gives up on a far larger one this soon."""
_MEMORY = 2**28
"""Bytes that all the patterns together may use, at most."""


class NamePatterns:
    """All the patterns are run over each name at once."""

    def __init__(self, patterns: Collection[str], indexes: Mapping[str, int]) -> None:
        self.matches: defaultdict[str, list[int]] = defaultdict(list)
        self.problems: Mapping[str, str] = {}
        if patterns:
            automaton, usable, self.problems = _compiled(frozenset(patterns))
            for name, index in indexes.items() if usable else ():
                for position in automaton.Match(name) or ():
                    self.matches[usable[position]].append(index)


@lru_cache(maxsize=1)
def _compiled(patterns: frozenset[str]) -> tuple[Any, list[str], dict[str, str]]:
    import re2  # Few clusters need it.

    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY_OF_ONE
    problems = {}
    for pattern in patterns:
        try:
            if re2.compile(pattern, options).programsize > limits.PATTERN_INSTRUCTIONS:
                problems[pattern] = _TOO_LARGE
        except re2.error as error:
            problem = error.args[0].decode(errors="replace")
            problems[pattern] = _TOO_LARGE if problem.startswith("pattern too large") else problem[:100]
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY
    automaton, usable = re2.Set.SearchSet(options), sorted(patterns - problems.keys())
    for pattern in usable:
        automaton.Add(pattern)
    try:
        automaton.Compile()
    except re2.error:
        return None, [], dict.fromkeys(usable, "all the patterns together are too large") | problems
    return automaton, usable, problems
