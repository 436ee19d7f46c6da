"""Selectors give kube-scheduler's verdicts, say what they read, and cannot cost much."""

import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from lahar import objects
from lahar.objects.device_selectors import Selector, SelectorError
from lahar.objects.devices import ResourceSlice
from testbed import devices
from testbed.admin import RefusedError
from testbed.builders import namespace, node, pod
from testbed.devices import DRIVER
from testbed.kube_scheduler import first_outcomes
from tests.properties import examples, garbled

ERROR = "error"
A, C = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"
ATTRIBUTES = {
    "model": "NVIDIA H100 80GB",
    "index": 3,
    "healthy": True,
    "cuda": {"version": "12.4.1"},
    "firmware": {"version": "1.0.0-rc.2+b7"},
    "bus.example.com/root": "pci0",
}
DEVICE = devices.device("gpu-0", ATTRIBUTES, {"memory": "80Gi", "share": "1500m"})

VERDICTS = {
    f"device.driver == '{DRIVER}'": True,
    "device.allowMultipleAllocations": False,
    "device.name == 'gpu-0'": ERROR,
    "devices.driver == ''": ERROR,
    "device.driver ==": ERROR,
    "device.driver.shout()": ERROR,
    f"{A}.healthy": True,
    f"{A}.index": ERROR,
    f"{A}.index in [1, 3] && {A}['index'] > 2.5": True,
    f"{A}.index == '3'": False,
    f"{A}.index > '2'": ERROR,
    f"{A}.index / ({A}.index - 3) == 1": ERROR,
    f"string({A}.index) == '3'": True,
    # What is missing
    f"{A}.absent == 1": ERROR,
    f"{A}.absent == 1 || true": True,
    f"{A}.absent == 1 && false": False,
    f"{A}.root == 'pci0'": ERROR,
    f"has({A}.absent)": False,
    f"'model' in {A}": True,
    f"{A}.?absent.orValue(7) == 7 && {A}[?'index'].hasValue()": True,
    f"{A}.?index.optMap(i, i + 1).value() == 4": True,
    # Domains
    "device.attributes['bus.example.com'].root == 'pci0'": True,
    "device.attributes[device.driver].index == 3": True,
    "has(device.attributes['other.com'].index)": False,
    "device.attributes['other.com'].index == 3": ERROR,
    "device.capacity['other.com'].size() == 0": True,
    "device.attributes[?'other.com'].hasValue()": True,
    "'other.com' in device.attributes": False,
    "'other.com' in device.attributes && device.attributes['other.com'].index == 3": False,
    "device.attributes.size() == 2 && !has(device.attributes['other.com'].index)": True,
    "['other.com', 'bus.example.com'].exists_one(d, has(device.attributes[d].root))": True,
    "device.attributes.exists(d, device.attributes[d].exists(name, name == 'root'))": True,
    f"{A}.exists(name, value, name == 'index' && value == 3)": True,
    f"cel.bind(gpu, {A}, gpu.healthy && gpu.index == 3)": True,
    "cel.bind(all, device.attributes, has(all['other.com'].index))": False,
    "cel.bind(device, 1, device == 1)": True,
    # Quantities
    f"{C}.memory == quantity('81920Mi')": True,
    f"{C}.memory.compareTo(quantity('80G')) == 1": True,
    f"{C}.memory.isGreaterThan(quantity('80Gi'))": False,
    f"{C}.memory.isLessThan(quantity('1e11'))": True,
    f"{C}.memory > quantity('1Gi')": ERROR,
    f"{C}.memory.isGreaterThan(1)": ERROR,
    f"{C}.memory.isGreaterThan(quantity('1GB'))": ERROR,
    f"{C}.memory.asInteger() == 85899345920": True,
    f"{C}.share.isInteger()": False,
    f"{C}.share.asInteger() == 1": ERROR,
    f"{C}.share.asApproximateFloat() == 1.5": True,
    f"{C}.share.add(1).sub(quantity('500m')) == quantity('2')": True,
    f"sign({C}.share.sub(2)) == -1": True,
    "quantity('0.1n') == quantity('1n')": True,
    "isQuantity('-1.5Ki') && !isQuantity('1KB')": True,
    # Versions
    f"{A}.cuda.isGreaterThan(semver('9.10.0'))": True,
    f"{A}.cuda.compareTo(semver('12.4.1+other')) == 0": True,
    f"[{A}.cuda.major(), {A}.cuda.minor(), {A}.cuda.patch()] == [12, 4, 1]": True,
    f"{A}.cuda.isLessThan(semver('13.0'))": ERROR,
    f"{A}.cuda.isLessThan(semver('v013', true))": True,
    f"{A}.cuda.isLessThan(quantity('13'))": ERROR,
    f"{A}.model.isLessThan(semver('1.0.0'))": ERROR,
    f"{A}.firmware == semver('1.0.0-rc.2')": True,
    f"{A}.firmware.isLessThan(semver('1.0.0')) && {A}.firmware.isLessThan(semver('1.0.0-rc.10'))": True,
    f"{A}.firmware.isLessThan(semver('1.0.0-rc.a')) && {A}.firmware.isGreaterThan(semver('1.0.0-rc'))": True,
    "isSemver('1.2.3') && !isSemver('1.02.3') && !isSemver('1.2.3-01') && isSemver('v1.2', true)": True,
    # Strings
    f"{A}.model.lowerAscii().matches('^.*h100')": True,
    f"matches({A}.model, '^H100')": False,
    f"{A}.model.matches('(')": ERROR,
    f"['A100', 'H100'].exists(each, {A}.model.matches(each))": True,
    f"{A}.model.find('[0-9]+GB') == '80GB' && {A}.model.find('x') == ''": True,
    f"{A}.model.findAll('[0-9]+') == ['100', '80'] && {A}.model.findAll('[0-9]+', 1) == ['100']": True,
    f"{A}.model.split(' ')[1] == 'H100'": True,
    f"{A}.model.replace('NVIDIA', '').trim().startsWith('H1')": True,
    f"{A}.model.substring(7, 11) == 'H100' && {A}.model.charAt(0) == 'N'": True,
    f"{A}.model.indexOf('I') == 2 && {A}.model.indexOf('I', 3) == 4 && {A}.model.lastIndexOf('I', 3) == 2": True,
    f"'%s-%d'.format(['gpu', int({A}.index)]) == 'gpu-3'": True,
    # Lists and sets
    f"sets.contains([1, 2, 3], [{A}.index]) && !sets.intersects([1], [{A}.index])": True,
    f"[1, int({A}.index)].isSorted() && [1, int({A}.index)].sum() == 4": True,
    f"[5, int({A}.index)].min() == 3 && [5, int({A}.index)].max() == 5": True,
    "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(2) == -1": True,
    "[1, 2, 3].filter(i, i > 1).map(i, i * 2) == [4, 6]": True,
}


def verdict(expression, device=DEVICE):
    [read] = objects.convert(devices.resource_slice("n", [device]), ResourceSlice).spec.devices
    try:
        return Selector(expression).matches(DRIVER, read)
    except SelectorError:
        return ERROR


@pytest.mark.parametrize("expression", VERDICTS)
def test_a_selector_holds_or_not_or_has_no_answer(expression):
    assert verdict(expression) == VERDICTS[expression]


def test_kube_scheduler_gives_the_same_verdicts(control_plane, admin):
    """Admin access lets every claim have the one device. A selector that the API server refuses counts as an error."""
    admin.create(namespace("admins", **devices.ADMIN_ACCESS), node("n"))
    admin.create(devices.device_class(), devices.resource_slice("n", [DEVICE]))
    names = {expression: f"p{i}" for i, expression in enumerate(VERDICTS)}
    for expression, name in names.items():
        wanted = devices.request("gpu", 1, expression, adminAccess=True)
        spec = devices.claiming(name) | {"schedulerName": "default-scheduler"}
        with suppress(RefusedError):
            admin.create(devices.resource_claim(name, wanted, namespace="admins"))
            admin.create(pod(name, namespace="admins", spec=spec))

    outcomes = first_outcomes(control_plane)
    meanings = {"Bound": True, "Unschedulable": False}
    assert {expression: meanings.get(outcomes.get(name), ERROR) for expression, name in names.items()} == VERDICTS


def test_the_functions_of_the_lists_extension_work_although_the_tested_api_server_lacks_them():
    assert verdict("[2, 1, 2].distinct().sort() == [1, 2] && [[1], [2]].flatten().reverse().slice(0, 1) == [2]") is True


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("device.driver == 'x' && !device.allowMultipleAllocations", ""),
        (f"{A}.model == 'x' && {C}['memory'].isLessThan(quantity('1'))", "model memory"),
        (f"has({A}.a) || 'b' in {A} || {A}.?c.hasValue() || {A}[?'d'].hasValue()", "a b c d"),
        (f"cel.bind(gpu, {A}, cel.bind(key, 'b', gpu.a == gpu[key]))", "a b"),
        ("cel.bind(d, device, d.attributes[d.driver].a == 1)", "a"),
        (f"[1, 2].exists(i, {A}.a == i)", "a"),
        (f"{A}.size() == 1", None),
        (f"{A} == {{}}", None),
        (f"{A}.exists(name, true)", None),
        (f"{A}['a' + 'b'] == 1", None),
        (f"{A}[{A}.a] == 1", None),
        (f"{A}.a in {A}", None),
        (f"[{A}][0].a == 1", None),
        (f"(true ? {A} : {C}).a == 1", None),
        (f"cel.bind(key, 'a', ['b'].exists(key, {A}[key] == 1))", None),
        ("'x' in device.attributes", None),
        ("has(device.attributes['x' + 'y'].a)", None),
        ("dyn(device) == device", None),
    ],
)
def test_a_selector_names_what_it_reads_unless_that_could_be_anything(expression, names):
    assert Selector(expression).names == (None if names is None else set(names.split()))


def test_what_a_selector_does_not_name_does_not_change_its_verdict():
    for expression, expected in VERDICTS.items():
        if expected != ERROR and (names := Selector(expression).names) is not None:
            kept = {key: value for key, value in ATTRIBUTES.items() if key.rpartition("/")[2] in names}
            other = DEVICE | {"attributes": devices.device("", kept | {"new.com/extra": 1})["attributes"]}
            assert verdict(expression, other) == expected, expression


def doubled(start, twice, times=25):
    return f"[{start}]" + f".map(x, {twice})" * times + ".size() > 0"


HUNDRED = str(list(range(100)))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("true" + " " * 10240, "longer than 10,240 bytes"),
        ("(" * 5000 + "true" + ")" * 5000, "nested too deeply"),
        (f"{HUNDRED}.all(a, {HUNDRED}.all(b, {HUNDRED}.all(c, true)))", "100,000 steps"),
        ("cel.bind(x, 'aaaaaaaa', " + "cel.bind(x, x + x + x + x, " * 14 + "x == ''" + ")" * 15, "100,000 steps"),
        (doubled("'a'", "x + x"), "100,000 steps"),
        (doubled("[1]", "x + x"), "100,000 steps"),
        (doubled("1", "[x, x]"), "100,000 steps"),
        (doubled("1", "{1: x, 2: x}"), "100,000 steps"),
        (doubled("'a'", "dyn(true ? x : '') + optional.of(x).value()"), "100,000 steps"),
        (doubled("'aa'", "x.replace('', x)", 6), "100,000 steps"),
        (doubled("'aa'", "x.split('').join(x)", 6), "100,000 steps"),
        (doubled("'a'", "'%s%s'.format([x, x])"), "100,000 steps"),
        (doubled("'a'", "strings.quote(x)"), "100,000 steps"),
        (doubled("[1, 1]", "x.map(y, x).flatten()", 6), "100,000 steps"),
        ("lists.range(1000000000).size() > 0", "there is no variable lists"),
        ("device.driver.matches('.{1000}')", "pattern too large"),
        (r"device.driver.matches(r'\pL{1000}')", "pattern too large"),
        ("device.driver.matches('(')", "bad regular expression: missing )"),
        ("device.driver = 'x'", "syntax error at line 1, column 15"),
        ("device.name == ''", "a device has no field name"),
        ("timestamp(0).getHours('Europe/Paris') == 1", "there is no function getHours"),
        ("url('x') == ''", "there is no function url"),
    ],
    ids=lambda text: text[:40],
)
def test_an_expression_that_is_wrong_or_could_cost_too_much_is_refused_before_it_runs(expression, message):
    with pytest.raises(SelectorError) as refusal:
        Selector(expression)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (f"{A}.absent == 1", 'no such key: "absent"'),
        (f"{C}.memory >= quantity('1')", "wrong types for >=: compare quantities and versions with compareTo()"),
        ("quantity('1GB').isInteger()", "'1GB' is not a quantity such as 500m, 2 or 16Gi"),
        ("quantity('1e999999999').asInteger() > 0", "the quantity is not an integer of 64 bits"),
        ("device.driver.matches('.{1000' + '}')", "bad regular expression: pattern too large"),
        (f"{A}.model", "it must give true or false, and gives a value of type string"),
    ],
)
def test_an_expression_without_an_answer_says_why(expression, message):
    [read] = objects.convert(devices.resource_slice("n", [DEVICE]), ResourceSlice).spec.devices
    with pytest.raises(SelectorError) as refusal:
        Selector(expression).matches(DRIVER, read)
    assert str(refusal.value) == message


@examples(300)
@given(garbled(st.sampled_from(list(VERDICTS))))
def test_a_garbled_expression_raises_nothing_else(expression):
    assert verdict(expression) in (True, False, ERROR)


def test_the_library_is_imported_only_for_the_first_selector():
    program = "import sys, lahar.objects.device_selectors; print('cel_expr_python' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
