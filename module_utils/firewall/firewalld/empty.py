"""A configuration with nothing in it. A node without firewalld needs no other part of this."""

from typing import Any, Dict


def configuration() -> Dict[str, Any]:
    return {
        "backend": "",
        "default_zone": "",
        "zones": {},
        "policies": {},
        "direct": {"chains": [], "rules": [], "passthroughs": []},
        "services": {},
        "ipsets": {},
    }
