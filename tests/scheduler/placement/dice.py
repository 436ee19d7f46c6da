"""Random manifests that the API server accepts. Their few names make rules meet often."""

from random import Random

from testbed import builders
from testbed.builders import GPU, HOSTNAME, PREFERRED, REQUIRED
from tests.scheduler.placement.reference.scores import PARTS, ZONE

NAMESPACES = ("default", "red", "blue")
NODE_LABELS = {ZONE: ("east", "west", "north"), "rack": ("", "r1", "r2", "r3"), "cores": ("4", "16", "64", "many")}
POD_LABELS = {"app": ("web", "db", "cache"), "tier": ("front", "back")}
NAMESPACE_LABELS = {"team": ("vision", "speech")}
NAME_LABEL = {"kubernetes.io/metadata.name": NAMESPACES}
OPERATORS = ("In", "In", "NotIn", "Exists", "DoesNotExist")
TOPOLOGY_KEYS = (HOSTNAME, ZONE, "rack")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
IMAGE_MEGABYTES = {"trainer:latest": 2500, "trainer:v2": 900, "hub.example:5000/tools:latest": 300, "tiny:1": 10}
SWITCHES = ("NodeAffinity", "TaintToleration", "NodePorts", "PodAffinity", "PodTopologySpread")


class Dice(Random):
    namespace_operators = OPERATORS

    def chance(self, probability):
        return self.random() < probability

    def some(self, probability, **makers):
        """Each of the fields with this probability."""
        return {field: make() for field, make in makers.items() if self.chance(probability)}

    def several(self, make):
        return [make() for _ in range(self.choice((1, 1, 2)))]

    def labels(self, vocabulary, probability=0.85):
        return {key: self.choice(values) for key, values in vocabulary.items() if self.chance(probability)}

    def arguments(self):
        """Of `predicates`, `nodeorder` and `binpack`, in one map."""
        arguments = {f"predicate.{switch}Enable": False for switch in SWITCHES if self.chance(0.08)}
        weights = [f"{part}.weight" for part in PARTS] + ["binpack.cpu", "binpack.memory", f"binpack.resources.{GPU}"]
        arguments |= {key: self.choice((0, 1, 2, 7)) for key in weights if self.chance(0.5)}
        return arguments | {"binpack.weight": self.choice((0, 0, 1, 5)), "binpack.resources": self.choice(("", GPU))}

    def namespace(self, name):
        return builders.namespace(name, **self.labels(NAMESPACE_LABELS))

    def node(self, name):
        taints = [
            {"key": key, "value": self.choice(("", "yes")), "effect": effect}
            for key in ("spot", "reserved")
            for effect in EFFECTS
            if self.chance(0.2 if effect == "PreferNoSchedule" else 0.05)
        ]
        images = [
            {"names": [image], "sizeBytes": size * 10**6} for image, size in IMAGE_MEGABYTES.items() if self.chance(0.4)
        ]
        node = builders.node(
            name,
            labels=self.labels(NODE_LABELS),
            ready=self.chance(0.92),
            spec={"taints": taints, "unschedulable": self.chance(0.08)},
            status={"images": images},
            cpu=self.choice((4, 8, 10, "15500m")),
            memory=self.choice(("8Gi", "20Gi", "30000Mi")),
            pods=self.choice((3, 110, 110)),
            gpu=self.choice((0, 4, 8)),
        )
        if self.chance(0.05):
            del node["metadata"]["labels"][HOSTNAME]
        return node

    def template(self, node_names, fussiness):
        """The arguments for `builders.pod`. `fussiness` is the probability of each kind of rule."""
        spec = {"containers": [self.container(f"main-{i}", fussiness) for i in range(self.choice((1, 1, 2)))]}
        if self.chance(0.15):
            spec["initContainers"] = [
                self.container("init", fussiness) | self.some(0.5, restartPolicy=lambda: "Always")
            ]
        spec |= self.some(0.5, tolerations=lambda: self.several(self.toleration))
        spec |= self.some(fussiness / 2, nodeSelector=lambda: self.labels(NODE_LABELS, 0.4))
        spec |= self.some(fussiness * 1.5, topologySpreadConstraints=self.spread_constraints)
        spec["affinity"] = {
            "nodeAffinity": self.node_affinity(node_names, fussiness),
            "podAffinity": self.pod_affinity(fussiness),
            "podAntiAffinity": self.pod_affinity(fussiness),
        }
        return {
            "namespace": self.choice(("default", *NAMESPACES)),
            "labels": self.labels(POD_LABELS | {"revision": ("1", "2")}),
            "meta": self.some(0.4, ownerReferences=lambda: [self.owner()]),
            "spec": spec,
        }

    def owner(self):
        kind = self.choice(("ReplicaSet", "StatefulSet", "ReplicationController", "Job"))
        return {"apiVersion": "v1", "kind": kind, "name": "owner", "uid": kind, "controller": True}

    def container(self, name, fussiness):
        requests = self.labels({"cpu": ("0", "250m", "1", "3"), "memory": ("300Mi", "1Gi", "5Gi")}, 0.75)
        limits = self.labels({GPU: ("1", "4")}, 0.15)
        image = self.choice(("trainer", "hub.example:5000/tools", "unknown", *IMAGE_MEGABYTES))
        container = {"name": name, "image": image, "resources": {"requests": requests | limits, "limits": limits}}
        # The API server refuses a pod whose containers compete for a port.
        return container | self.some(0 if name == "main-1" else fussiness, ports=lambda: [self.port()])

    def port(self):
        options = {"hostIP": ("0.0.0.0", "127.0.0.1", "127.0.0.2"), "protocol": ("TCP", "UDP")}
        return {"containerPort": 80, "hostPort": self.choice((0, 80, 80, 443))} | self.labels(options, 0.5)

    def toleration(self):
        key = self.choice(("", "spot", "reserved", "node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready"))
        test = {"value": self.choice(("", "yes"))} if key and self.chance(0.5) else {"operator": "Exists"}
        return {"key": key} | test | self.labels({"effect": EFFECTS}, 0.4)

    def expression(self, vocabulary, operators=OPERATORS):
        key = self.choice(list(vocabulary))
        operator = self.choice(operators)
        values = {"values": self.sample(vocabulary[key], self.randint(1, 2))} if operator.endswith("In") else {}
        return {"key": key, "operator": operator} | values

    def selector(self, vocabulary, operators=OPERATORS):
        return self.some(0.6, matchLabels=lambda: self.labels(vocabulary, 0.6)) | self.some(
            0.5, matchExpressions=lambda: [self.expression(vocabulary, operators)]
        )

    def node_affinity(self, node_names, fussiness):
        def expression():
            comparison = {"key": "cores", "operator": self.choice(("Gt", "Lt")), "values": ["16"]}
            return comparison if self.chance(0.25) else self.expression(NODE_LABELS)

        def by_name():
            return [
                {"key": "metadata.name", "operator": self.choice(("In", "NotIn")), "values": [self.choice(node_names)]}
            ]

        def term():
            return self.some(0.85, matchExpressions=lambda: self.several(expression)) | self.some(
                0.2, matchFields=by_name
            )

        makers = {
            REQUIRED: lambda: {"nodeSelectorTerms": self.several(term)},
            PREFERRED: lambda: self.several(lambda: {"weight": self.randint(1, 100), "preference": term()}),
        }
        return self.some(fussiness, **makers)

    def pod_affinity(self, fussiness):
        def preferences():
            return self.several(lambda: {"weight": self.randint(1, 100), "podAffinityTerm": self.pod_term()})

        return self.some(fussiness, **{REQUIRED: lambda: self.several(self.pod_term), PREFERRED: preferences})

    def pod_term(self):
        scope = self.some(
            0.3,
            namespaces=lambda: self.sample(NAMESPACES, self.randint(1, 2)),
            namespaceSelector=lambda: self.selector(NAMESPACE_LABELS | NAME_LABEL, self.namespace_operators),
        )
        pods = self.pod_selection(self.choice(("matchLabelKeys", "mismatchLabelKeys")))
        return {"topologyKey": self.choice(TOPOLOGY_KEYS)} | scope | pods

    def pod_selection(self, label_keys_field):
        if self.chance(0.07):
            return {}
        return {"labelSelector": self.selector(POD_LABELS)} | (
            {label_keys_field: ["revision"]} if self.chance(0.25) else {}
        )

    def spread_constraints(self):
        def constraint(key):
            when = self.choice(("DoNotSchedule", "ScheduleAnyway"))
            options = {"nodeAffinityPolicy": ("Honor", "Ignore"), "nodeTaintsPolicy": ("Honor", "Ignore")}
            options |= {"minDomains": (2, 4, 30)} if when == "DoNotSchedule" else {}
            fields = {"topologyKey": key, "whenUnsatisfiable": when, "maxSkew": self.choice((1, 1, 1, 2, 3))}
            return fields | self.labels(options, 0.5) | self.pod_selection("matchLabelKeys")

        return [constraint(key) for key in self.sample(TOPOLOGY_KEYS, self.randint(1, 3))]
