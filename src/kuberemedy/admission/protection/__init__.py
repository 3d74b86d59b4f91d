"""Which objects are protected from deletion, and by what."""

from dataclasses import replace

from kuberemedy.admission import kinds as own
from kuberemedy.areas import Examination, Executor
from kuberemedy.kube import kinds
from kuberemedy.snapshot import Snapshot

KINDS = (
    *own.WEBHOOK_CONFIGURATIONS,
    own.ADMISSION_POLICY,
    own.BINDING,
    *own.KYVERNO_POLICIES,
    own.EXCEPTION,
    own.CEL_EXCEPTION,
    replace(kinds.CONFIG_MAP, entries=own.KYVERNO_ENTRIES),
    kinds.NAMESPACE,
    kinds.SERVICE,
    replace(kinds.SERVICE_ACCOUNT, fields=("metadata.name",)),
    kinds.ENDPOINT_SLICE,
    *kinds.WORKLOADS,
)
VARIABLES: tuple[str, ...] = ()
EXECUTORS: dict[str, Executor] = {}


def examine(snapshot: Snapshot) -> Examination:
    return Examination()


def dry_deletes(snapshot: Snapshot) -> list[str]:
    return []
