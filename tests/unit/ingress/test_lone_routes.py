"""An IngressRouteTCP that is given without its Traefik."""

import json
from pathlib import Path

import pytest


@pytest.mark.parametrize("group", ["traefik.io", "traefik.containo.us"])
@pytest.mark.parametrize(
    ("host", "has_tls", "port", "cause"),
    [
        ("db.test", True, 3306, "which MySQL never sends first"),
        ("*", True, "ssh", "which SSH never sends first"),
        ("db.test", False, 6379, "without TLS a client sends no host name"),
        ("*", False, 3306, ""),
        ("db.test", True, 6379, ""),
        ("db.test", True, 443, ""),
    ],
)
def test_a_route_that_no_client_can_match_is_an_error(cli, group, host, has_tls, port, cause):
    rule = {"match": f"HostSNI(`{host}`)", "services": [{"name": "db", "port": port}]}
    route = {
        "apiVersion": f"{group}/v1alpha1",
        "kind": "IngressRouteTCP",
        "metadata": {"name": "db", "namespace": "shop"},
        "spec": {"routes": [rule], **({"tls": {"secretName": "db"}} if has_tls else {})},
    }
    Path("route.json").write_text(json.dumps(route))
    answer = cli("diagnose", "route.json", "--json")
    named = [cause in each["summary"] for each in answer.json["findings"]]
    assert (answer.code, named) == ((1, [True]) if cause else (0, []))
