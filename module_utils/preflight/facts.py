"""What only `preflight` needs from a node: the files of a ufw that may still be off."""

import os
from typing import Any, Dict

from ..agent.system import read


def observe() -> Dict[str, Any]:
    found = []
    for family, mark in ((4, ""), (6, "6")):
        paths = ["/etc/ufw/{}{}.rules".format(part, mark) for part in ("user", "before", "after")]
        paths.append("/etc/default/ufw")
        if all(map(os.path.isfile, paths)):
            files = {"service": "ufw", "family": family, "enabled": False, "path": paths[0]}
            found.append(dict(files, texts={path: read(path) for path in paths}))
    return {"ufw": found}
