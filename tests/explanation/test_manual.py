import re

import msgspec

from lahar.explanation import answer
from tests.manual.pages import PAGES

PAGE = PAGES["output.md"].partition("\n## `lahar explain`")[2].partition("\n## ")[0]


def test_every_json_key_and_value_is_listed():
    parts = [each for each in vars(answer).values() if isinstance(each, type) and issubclass(each, msgspec.Struct)]
    keys = {field.encode_name for part in parts for field in msgspec.structs.fields(part)}
    listed = re.findall(r"`(\w+)`", PAGE)
    assert set(listed) == {*keys, *answer.SubjectState, *answer.CycleOutcome}
