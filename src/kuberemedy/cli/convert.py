"""The convert command: the objects go to standard output, and all else to standard error."""

import sys
from argparse import Namespace

from kuberemedy import render, terminal
from kuberemedy.cli.reading import snapshot_of
from kuberemedy.errors import InputError
from kuberemedy.ingress import charts, controllers, conversion, values
from kuberemedy.ingress.wishes import Settings
from kuberemedy.kube import view, yaml_edits


def run(arguments: Namespace) -> tuple[conversion.Conversion, list[str]]:
    snapshot, unread = snapshot_of(arguments, "ingress")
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
