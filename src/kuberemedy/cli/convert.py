"""The convert command: the objects go to standard output, and all else to standard error."""

import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from kuberemedy import render, terminal
from kuberemedy.cli.commands import cluster_of
from kuberemedy.errors import InputError
from kuberemedy.ingress import charts, controllers, conversion, values
from kuberemedy.ingress.wishes import Settings
from kuberemedy.kube import view, yaml_edits
from kuberemedy.snapshot import Snapshot


def run(arguments: Namespace) -> tuple[conversion.Conversion, list[str]]:
    arguments.only = ["ingress"]
    with tempfile.TemporaryDirectory(prefix="kuberemedy-") as folder:
        unread = cluster_of(arguments).snapshot(Path(folder, "snapshot.json")).findings
        snapshot = Snapshot.load(Path(folder, "snapshot.json"))
    if snapshot.cluster and snapshot.cluster.error:
        raise InputError(unread[-1].summary)
    seen, settings = view.of(snapshot), Settings.read(snapshot.variables)
    if not controllers.find(seen.objects).controllers:
        seen.objects.add(charts.rendered(values.read(snapshot.documents, seen.files)))
    result = conversion.convert(seen.objects, arguments.gateway_class, settings.ingress_controller)
    result.findings.extend([*unread, *seen.unreadable])
    if result.findings and not arguments.json:
        terminal.write(render.result(result), sys.stderr)
    return result, "".join(f"---\n{yaml_edits.dump(each)}" for each in result.objects).splitlines()
