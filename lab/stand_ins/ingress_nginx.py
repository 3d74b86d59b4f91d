"""Stands in for the ingress-nginx controller: it drives a real nginx from the cluster's objects.

It shares no code with kuberemedy. Like the controller, it skips an entry that is malformed, whose
port the Service lacks, or that has no ready endpoint.

    python -m lab.stand_ins.ingress_nginx NGINX [CONTROLLER'S ARGUMENT]...
"""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lab.stand_ins.client import call

_RESERVED = (80, 443, 442, 8181, 10245, 10246, 10247, 10254)
_CONFIGURATION = Path("/run/nginx.conf")


def endpoints(namespace: str, name: str, wanted: str, protocol: str) -> Iterator[str]:
    service = call(f"/api/v1/namespaces/{namespace}/services/{name}")
    slices = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    for port in service.get("spec", {}).get("ports", []):
        if wanted in (str(port["port"]), port.get("name")) and port["protocol"] == protocol:
            for each in call(f"{slices}?labelSelector=kubernetes.io/service-name={name}")["items"]:
                yield from (
                    f"{endpoint['addresses'][0]}:{target['port']}"
                    for target in each["ports"] or []
                    if target["name"] == port.get("name", "")
                    for endpoint in each["endpoints"] or []
                    if endpoint["conditions"].get("ready")
                )


def servers(config_map: str, protocol: str) -> Iterator[str]:
    namespace, _, name = config_map.partition("/")
    data = call(f"/api/v1/namespaces/{namespace}/configmaps/{name}").get("data", {})
    for listen, entry in data.items():
        service, *rest = entry.split(":")
        if not listen.isdigit() or int(listen) in _RESERVED or not rest or service.count("/") != 1:
            continue
        namespace, name = service.split("/")
        decodes, encodes = (word.upper() == "PROXY" for word in [*rest, "", ""][1:3])
        how = "udp" if protocol == "UDP" else "proxy_protocol" * decodes
        more = "proxy_responses 1;" if protocol == "UDP" else "proxy_protocol on;" * encodes
        for target in list(endpoints(namespace, name, rest[0], protocol))[:1]:
            yield f"server {{ listen {listen} {how}; proxy_pass {target}; {more} }}"


def main(nginx: str, *arguments: str) -> None:
    flags = dict(word.lstrip("-").partition("=")[::2] for word in arguments)
    module = Path(nginx).parent.parent / "lib/nginx/modules/ngx_stream_module.so"
    head = f"""load_module {module}; daemon off; user root; pid /run/nginx.pid; events {{}}
        stream {{ server {{ listen 80; listen 443; return web; }}"""
    process, written = None, ""
    while process is None or process.poll() is None:
        with suppress(OSError):
            found = [
                server
                for protocol in ("TCP", "UDP")
                if (config_map := flags.get(f"{protocol.lower()}-services-configmap"))
                for server in servers(config_map, protocol)
            ]
            if (text := "\n".join([head, *found, "}"])) != written:
                _CONFIGURATION.write_text(written := text)
                if process:
                    process.send_signal(signal.SIGHUP)
                process = process or subprocess.Popen([nginx, "-e", "stderr", "-c", _CONFIGURATION])
        time.sleep(0.4)


if __name__ == "__main__":
    main(*sys.argv[1:])
