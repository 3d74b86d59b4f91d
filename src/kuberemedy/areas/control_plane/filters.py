"""The control-plane area's filter, on plain data."""

from typing import Any

from kuberemedy.areas.control_plane import area
from kuberemedy.core.errors import InputError
from kuberemedy.inputs import filtering


def findings(manifest: object) -> list[dict[str, Any]]:
    document = filtering.document_of(manifest)
    if not area.AREA.files.type_of(document.text):
        raise InputError(f"control_plane_findings takes {area.AREA.files.description}.")
    return filtering.findings_of(area.examine(filtering.snapshot_of(document)))
