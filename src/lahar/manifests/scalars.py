"""What an unquoted YAML scalar means to kubectl: `on` and `1e3` are not text, but `22:00` and dates are."""

import math
import re
from functools import lru_cache

_WORDS: dict[str, object] = {
    spelling: meaning
    for meaning, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}

_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 100


# A dump repeats the same few words, so the cache also saves memory: equal texts become one object.
@lru_cache(maxsize=2**14)
def resolve(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text.startswith("_") or len(text) > _LONGEST_NUMBER:
        return text
    number = text.replace("_", "")
    if _OCTAL.fullmatch(number):
        return int(number, 8)
    if _INTEGER.fullmatch(number):
        return int(number, 0)
    if _FLOAT.fullmatch(number) and math.isfinite(float(number)):
        return float(number)
    return text
