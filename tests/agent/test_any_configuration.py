"""Any configuration is refused with our own error, or judges a machine that is short of everything."""

import json

import yaml
from hypothesis import event, given, strategies as st

from lahar.agent_plugins import BUILT_IN
from lahar.configurable.document import ConfigurationError
from lahar.manifests import InputError
from lahar.manifests.configuration import read_document
from lahar.pressure.settings import Settings, load_configuration
from testbed.summary import disk, summary, written
from tests.agent.bench import Bench, uid
from tests.properties import anything, arguments, damaged, examples, garbled

GI = 2**30

sections = st.one_of([st.fixed_dictionaries({kind.name: arguments(kind)}) for kind in BUILT_IN])
configurations = st.builds(lambda top, plugins: top | {"plugins": plugins}, arguments(Settings), sections)
texts = configurations.map(yaml.safe_dump) | garbled(configurations.map(yaml.safe_dump)) | st.text()


@examples(50)
@given(configurations.map(json.dumps) | (damaged(configurations) | anything).map(json.dumps) | texts)
def test_any_text_is_refused_or_runs(machine, tmp_path, text):
    (file := tmp_path / "agent.yaml").write_text(text, encoding="utf-8")
    try:
        document = read_document(str(file))
        period = load_configuration(document, {kind.name: kind for kind in BUILT_IN}).settings.period
    except (InputError, ConfigurationError):
        event("refused")
        return
    bench = Bench(machine)
    bench.start(**document or {})
    bench.pod("batch", 8 * GI, batch=True, memory="1Gi")
    bench.summary(summary(disk(bench.now, free=GI), written(uid("batch"), bench.now, logs=8 * GI)))
    bench.press(GI // 100)
    bench.run(4 * period)
    # Urgency may ask again, to cut short a grace period that has begun.
    assert [order.is_urgent for order in bench.evicted] in ([], [False], [True], [False, True])
    assert all(0 <= order.grace_seconds <= 30 for order in bench.evicted)
