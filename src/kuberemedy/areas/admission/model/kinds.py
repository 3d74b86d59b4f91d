"""The kinds that this area reads."""

from dataclasses import replace

from kuberemedy.core.kinds import Kind
from kuberemedy.kube import kinds

GROUP = "admissionregistration.k8s.io"
_INJECTION = (r".*inject-(ca-from|apiserver-ca|cabundle).*",)
# What a rule generates, patches or sends to another service may be secret, and is not kept.
_OF_A_POLICY = (
    *kinds.under("spec", "* rules.* rules.generate.kind rules.mutate.targets.kind"),
    *kinds.under("spec.rules", "context.name context.variable verifyImages.required"),
    *kinds.under("spec.rules.mutate", "patchesJson6902.kind foreach.patchesJson6902.kind"),
    "status",
)

MUTATING = Kind(
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    GROUP,
    False,
    annotations=_INJECTION,
)
VALIDATING = Kind(
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    GROUP,
    False,
    annotations=_INJECTION,
)
ADMISSION_POLICY = Kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies", GROUP, False)
BINDING = Kind(
    "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", GROUP, False
)

POLICY = Kind(
    "Policy",
    "policies",
    "kyverno.io",
    fields=_OF_A_POLICY,
    annotations=(r"pod-policies\.kyverno\.io/autogen-controllers",),
)
CLUSTER_POLICY = replace(POLICY, kind="ClusterPolicy", plural="clusterpolicies", namespaced=False)
EXCEPTION = Kind("PolicyException", "policyexceptions", "kyverno.io")
_CEL_GROUP = "policies.kyverno.io"
VALIDATING_POLICY = Kind("ValidatingPolicy", "validatingpolicies", _CEL_GROUP, namespaced=False)
NAMESPACED_POLICY = Kind("NamespacedValidatingPolicy", "namespacedvalidatingpolicies", _CEL_GROUP)
CEL_EXCEPTION = Kind("PolicyException", "policyexceptions", _CEL_GROUP)

API_SERVICE = Kind(
    "APIService",
    "apiservices",
    "apiregistration.k8s.io",
    namespaced=False,
    fields=(*kinds.under("spec", "group version service"), "status"),
    is_optional=True,
)
BUDGET = Kind("PodDisruptionBudget", "poddisruptionbudgets", "policy")
QUOTA = Kind("ResourceQuota", "resourcequotas")
LIMIT_RANGE = Kind("LimitRange", "limitranges")
MONITOR = Kind(
    "ServiceMonitor",
    "servicemonitors",
    "monitoring.coreos.com",
    fields=kinds.under("spec", "selector namespaceSelector endpoints.port endpoints.targetPort"),
)
EXTERNAL_SECRET = Kind(
    "ExternalSecret", "externalsecrets", "external-secrets.io", fields=("spec.target.name",)
)
# These are named in requests, and never read.
LEASE = Kind("Lease", "leases", "coordination.k8s.io")
ACCESS_REVIEW = Kind("SubjectAccessReview", "subjectaccessreviews", "authorization.k8s.io", False)
TOKEN_REVIEW = Kind("TokenReview", "tokenreviews", "authentication.k8s.io", False)
REPLICA_SET = Kind("ReplicaSet", "replicasets", "apps")
JOB = Kind("Job", "jobs", "batch")
CRON_JOB = Kind("CronJob", "cronjobs", "batch")
VOLUME_CLAIM = Kind("PersistentVolumeClaim", "persistentvolumeclaims")

WEBHOOK_CONFIGURATIONS = (MUTATING, VALIDATING)
KYVERNO_POLICIES = (CLUSTER_POLICY, POLICY, VALIDATING_POLICY, NAMESPACED_POLICY)
# The entries of Kyverno's ConfigMap that decide which requests it looks at.
_KYVERNO_ENTRIES = (
    r"(resourceFilters|matchConditions|exclude(Groups|Usernames|Roles|ClusterRoles))=.*",
    r"webhooks=(?!.*://)\s*[\[{].*",
)
_KYVERNO_FLAGS = (
    "enablePolicyException|exceptionNamespace|forceFailurePolicyIgnore",
    "metricsPort|webhookServerPort",
)
WANTED = (
    *WEBHOOK_CONFIGURATIONS,
    kinds.NAMESPACE,
    replace(kinds.NODE, annotations=(".*TunnelAddr",)),
    replace(kinds.NODE, fields=("status.nodeInfo.kubeletVersion",)),
    kinds.EVENT,
    kinds.DEFINITION,
    API_SERVICE,
    *(
        replace(kind, flags=_KYVERNO_FLAGS, variables=("INIT_CONFIG",))
        for kind in (kinds.POD, *kinds.WORKLOADS)
    ),
    kinds.SERVICE,
    kinds.ENDPOINT_SLICE,
    kinds.NETWORK_POLICY,
    replace(kinds.SECRET, fields=("data",)),
    BUDGET,
    *kinds.PLUGIN_POLICIES,
    *KYVERNO_POLICIES,
    QUOTA,
    LIMIT_RANGE,
    MONITOR,
    EXTERNAL_SECRET,
    ADMISSION_POLICY,
    BINDING,
    EXCEPTION,
    CEL_EXCEPTION,
    replace(kinds.CONFIG_MAP, entries=(*_KYVERNO_ENTRIES, r"(ipam|cni-chaining-mode)=[\w-]*")),
    replace(kinds.SERVICE_ACCOUNT, fields=("metadata.name",)),
)
