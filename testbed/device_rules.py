"""Judges allocations of devices by the rules of Kubernetes' API, and finds out by trying everything whether one exists.

It works on plain manifests. Of Lahar it uses only the readers of quantities and of CEL, which have tests of their own.
It is slow, and meant for a handful of devices.
"""

from collections import Counter
from functools import cache
from itertools import combinations, product
from math import ceil
from typing import NamedTuple

from lahar import objects
from lahar.objects.device_selectors import Selector
from lahar.objects.devices import ResourceSlice
from lahar.objects.quantity import exact_value

MOST_DEVICES = 32
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"

_selector = cache(Selector)


class Published(NamedTuple):
    """A device, with the spec of its slice."""

    device: dict
    slice: dict
    read: object
    """This is the device as `Selector` takes it."""


class Devices:
    """The devices that some manifests publish, and what their allocated claims use of them."""

    def __init__(self, manifests):
        def of_kind(kind):
            return [each for each in manifests if each["kind"] == kind]

        self.nodes = {each["metadata"]["name"]: each for each in of_kind("Node")}
        self.classes = {each["metadata"]["name"]: each["spec"] for each in of_kind("DeviceClass")}
        self.published = {}
        self.counters = {}
        self.unusable_slices = []
        pools = {}
        for each in of_kind("ResourceSlice"):
            pools.setdefault((each["spec"]["driver"], each["spec"]["pool"]["name"]), []).append(each)
        for pool, slices in pools.items():
            self._add_pool(pool, slices)
        self.held = [result for claim in of_kind("ResourceClaim") for result in results_of(claim)]
        """The results of all allocations. Add to it to hold more."""

    def _add_pool(self, pool, slices):
        newest = max(each["spec"]["pool"]["generation"] for each in slices)
        slices = [each for each in slices if each["spec"]["pool"]["generation"] == newest]
        names = [device["name"] for each in slices for device in each["spec"].get("devices", ())]
        if len(slices) != slices[0]["spec"]["pool"]["resourceSliceCount"] or len(names) != len(set(names)):
            self.unusable_slices += [each["spec"] for each in slices]
            return
        for each in slices:
            spec = each["spec"]
            for device, read in zip(
                spec.get("devices", ()), objects.convert(each, ResourceSlice).spec.devices, strict=True
            ):
                self.published[*pool, device["name"]] = Published(device, spec, read)
            for counter_set in spec.get("sharedCounters", ()):
                for name, counter in counter_set["counters"].items():
                    self.counters[*pool, counter_set["name"], name] = _amount(counter["value"])

    def faults(self, node, claims):
        """Says what is wrong with giving one pod on the node these devices, beside those that are `held`.

        `claims` has a pair for each claim: its `spec.devices`, and its results.
        """
        found = [fault for wanted, results in claims for fault in self._faults_of_claim(node, wanted, results)]
        return found or self._overuse([result for _, results in claims for result in results])

    def can_allocate(self, node, claims):
        """Returns whether the node can serve all these `spec.devices` at once."""

        def extend(results, remaining):
            return not remaining or any(
                not self._overuse(results + more) and extend(results + more, remaining[1:]) for more in remaining[0]
            )

        return extend([], [list(self.allocations(node, wanted)) for wanted in claims])

    def allocations(self, node, wanted):
        """Yields every allocation that one claim could have by itself. Those with earlier alternatives come first."""
        choices = [
            [
                [results for results in self._choices(node, name, asked) if not self._overuse(results)]
                for name, asked in _alternatives(request).items()
            ]
            for request in wanted.get("requests", ())
        ]
        for alternatives in product(*choices):
            for chosen in product(*alternatives):
                results = [result for each in chosen for result in each]
                if not self._faults_together(wanted, results) and not self._overuse(results):
                    yield results

    def claim_for_extended_resources(self, node, requests):
        """Returns the `spec.devices` for those of a pod's requests that a class serves and the node does not."""
        served = {f"{IMPLICIT_RESOURCE}{name}": name for name in self.classes}
        served |= {spec.get("extendedResourceName"): name for name, spec in self.classes.items()}
        return {
            "requests": [
                {"name": resource, "exactly": {"deviceClassName": served[resource], "count": int(count)}}
                for resource, count in requests.items()
                if resource in served and resource not in self.nodes[node]["status"]["allocatable"]
            ]
        }

    def _choices(self, node, name, asked):
        """Returns every list of results that would serve one request or alternative, if no device were in use."""
        suitable = [key for key in self.published if self._suits(node, asked, key)]
        if asked.get("allocationMode") == "All":
            is_known = not any(self._reaches(node, each) for each in self.unusable_slices)
            sets = [suitable] if suitable and is_known else []
        else:
            sets = combinations(suitable, asked.get("count", 1))
        return [
            [self._result(name, asked, key) for key in keys]
            for keys in sets
            if all(_is_tolerated(self.published[key].device, asked) for key in keys)
        ]

    def _result(self, name, asked, key):
        result = dict(zip(("driver", "pool", "device"), key, strict=True), request=name)
        device = self.published[key].device
        if asked.get("adminAccess"):
            result["adminAccess"] = True
        if device.get("allowMultipleAllocations"):
            result["consumedCapacity"] = _consumed(device, asked)
        return result

    def _suits(self, node, asked, key):
        device, spec, read = self.published[key]
        selectors = [*self.classes[asked["deviceClassName"]].get("selectors", ()), *asked.get("selectors", ())]
        return (
            self._reaches(node, device if spec.get("perDeviceNodeSelection") else spec)
            and all(_selector(each["cel"]["expression"]).matches(spec["driver"], read) for each in selectors)
            and _consumed(device, asked) is not None
        )

    def _reaches(self, node, where):
        if "nodeSelector" in where:
            return selects(where["nodeSelector"], self.nodes[node])
        return where.get("allNodes") or where.get("nodeName") == node

    def _faults_of_claim(self, node, wanted, results):
        found, known = [], set()
        for request in wanted.get("requests", ()):
            alternatives = _alternatives(request)
            known |= alternatives.keys()
            given = [result for result in results if result["request"] in alternatives]
            name = given[0]["request"] if given else None
            choices = self._choices(node, name, alternatives[name]) if given else []
            if _comparable(given) not in map(_comparable, choices):
                found.append(f"the request {request['name']} is not served on {node} by {given}")
        found += [f"nothing asked for {result}" for result in results if result["request"] not in known]
        return found or self._faults_together(wanted, results)

    def _faults_together(self, wanted, results):
        """Checks the rules that span the requests of one claim."""
        found = [f"a claim has {len(results)} devices"] if len(results) > MOST_DEVICES else []
        whole = Counter(_key(result) for result in results if "consumedCapacity" not in result)
        found += [f"{key} is twice in one claim" for key, count in whole.items() if count > 1]
        for constraint in wanted.get("constraints", ()):
            names = set(constraint.get("requests", ()))
            covered = [
                each for each in results if not names or names & {each["request"], each["request"].split("/")[0]}
            ]
            attribute = constraint.get("matchAttribute") or constraint["distinctAttribute"]
            values = [self._attribute(_key(each), attribute) for each in covered]
            different = min(len(values), 1) if "matchAttribute" in constraint else len(values)
            if None in values or len(set(values)) != different:
                found.append(f"{constraint} does not hold for {values}")
        return found

    def _attribute(self, key, qualified_name):
        for name, value in self.published[key].device.get("attributes", {}).items():
            if qualified_name in (name, f"{key[0]}/{name}"):
                return tuple(value.items())
        return None

    def _overuse(self, results):
        """Says which devices, capacities and counters these results would overdraw. Admin access uses nothing."""
        new, held = ([each for each in some if not each.get("adminAccess")] for some in (results, self.held))
        used = {_key(each) for each in new + held} & self.published.keys()
        found = []
        for key in {_key(each) for each in new}:
            shares = [each.get("consumedCapacity") for each in new + held if _key(each) == key]
            if None in shares:
                found += [f"{key} is given out twice"] if len(shares) > 1 else []
            else:
                for name, capacity in self.published[key].device.get("capacity", {}).items():
                    if sum(_amount(share.get(name, 0)) for share in shares) > _amount(capacity["value"]):
                        found.append(f"the {name} of {key} is overdrawn")
            for counter in () if key in map(_key, held) else self._draws(key):
                if sum(self._draws(each).get(counter, 0) for each in used) > self.counters[counter]:
                    found.append(f"the counter {counter} is overdrawn")
        return found

    def _draws(self, key):
        return {
            (*key[:2], each["counterSet"], name): _amount(counter["value"])
            for each in self.published[key].device.get("consumesCounters", ())
            for name, counter in each["counters"].items()
        }


def results_of(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def selects(node_selector, node):
    """Returns whether a node selector holds. Only the operators that need no number are known."""

    def holds(requirement, values):
        value, operator = values.get(requirement["key"]), requirement["operator"]
        is_found = value in requirement["values"] if operator.endswith("In") else value is not None
        return is_found == {"In": True, "Exists": True, "NotIn": False, "DoesNotExist": False}[operator]

    return any(
        all(holds(each, node["metadata"].get("labels", {})) for each in term.get("matchExpressions", ()))
        and all(holds(each, {"metadata.name": node["metadata"]["name"]}) for each in term.get("matchFields", ()))
        for term in node_selector["nodeSelectorTerms"]
    )


def _alternatives(request):
    if "exactly" in request:
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{each['name']}": each for each in request["firstAvailable"]}


def _key(result):
    return result["driver"], result["pool"], result["device"]


def _comparable(results):
    return sorted(
        (
            _key(each),
            each["request"],
            each.get("adminAccess", False),
            sorted((name, _amount(amount)) for name, amount in each.get("consumedCapacity", {}).items()),
        )
        for each in results
    )


def _amount(quantity):
    return _read_amount(quantity) if isinstance(quantity, str) else quantity


_read_amount = cache(exact_value)


def _is_tolerated(device, asked):
    def tolerates(toleration, taint):
        return (
            toleration.get("key", "") in ("", taint["key"])
            and toleration.get("effect", "") in ("", taint["effect"])
            and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
        )

    barring = [taint for taint in device.get("taints", ()) if taint["effect"] in ("NoSchedule", "NoExecute")]
    return all(any(tolerates(each, taint) for each in asked.get("tolerations", ())) for taint in barring)


def _consumed(device, asked):
    """Returns what the request would take of each capacity, or None if even an unused device cannot serve it."""
    requested, capacities = asked.get("capacity", {}).get("requests", {}), device.get("capacity", {})
    if requested.keys() - capacities.keys():
        return None
    consumed = {name: _rounded(capacity, requested.get(name)) for name, capacity in capacities.items()}
    fits = all(amount is not None and amount <= _amount(capacities[name]["value"]) for name, amount in consumed.items())
    return consumed if fits else None


def _rounded(capacity, requested):
    policy = capacity.get("requestPolicy", {})
    if requested is None:
        return _amount(policy.get("default", capacity["value"]))
    amount = _amount(requested)
    if "validValues" in policy:
        return min((each for each in map(_amount, policy["validValues"]) if each >= amount), default=None)
    valid = {name: _amount(each) for name, each in policy.get("validRange", {}).items()}
    amount = max(amount, valid.get("min", 0))
    if "step" in valid:
        amount = valid["min"] + ceil((amount - valid["min"]) / valid["step"]) * valid["step"]
    return amount if amount <= valid.get("max", amount) else None
