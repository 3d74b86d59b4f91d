"""Real nodes on one machine: each has its own kernel firewall and its own sshd.

Nothing here touches the machine's network. Every namespace lives only as long as a pipe
from the process that built the lab, so the lab is gone however that process ends.
"""

from lab.boxes import Box, LabError
from lab.cluster import Lab
from lab.machine import why_unavailable

__all__ = ["Box", "Lab", "LabError", "why_unavailable"]
