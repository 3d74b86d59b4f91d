"""Runs etcd's own programs on files: those in the member's image, or else those on its node."""

import json
import os
import re
import subprocess
import uuid
from typing import Any, Dict, List, Optional, Sequence, Tuple

from ..agent.system import NodeError, output_of, process_ids, read, run, wait_for, which
from ..etcd.program import ETCD
from ..staticpod import processes
from ..staticpod.pod import last_error
from ..staticpod.processes import Process

_HELP_SECONDS = 30
# From 3.6 only etcdutl restores. Older images have only etcdctl.
_RESTORERS = ("etcdutl", "etcdctl")
_READY = "ready to serve client requests"


class Programs:
    """`order` has the member's `image`, its `program`, and the seconds to `wait`."""

    def __init__(self, order: Dict[str, Any]) -> None:
        self._image = order["image"] if which("ctr") else ""
        self._server, self._seconds = order["program"] or "etcd", order["wait"]
        # Each time that it is asked, a container may start.
        self._restorer: Optional[Tuple[str, bool]] = None

    def restorer(self) -> Tuple[str, bool]:
        """The program that restores a snapshot, and whether it can bump the revision."""
        self._restorer = self._restorer or self._find_restorer()
        return self._restorer

    def _find_restorer(self) -> Tuple[str, bool]:
        said = ""
        for name in _RESTORERS:
            try:
                command = self._command(name, ["snapshot", "restore", "--help"])
                said = output_of(command, _HELP_SECONDS)
            except NodeError as error:
                said = str(error)
            if "--data-dir" in said:
                return name, "--bump-revision" in said
        text = "neither etcdutl nor etcdctl could be run, from the member's image or its node: {}"
        raise NodeError(text.format(said.strip().rpartition("\n")[2][:200]))

    def status(self, snapshot: str) -> Dict[str, int]:
        """This also checks the structure of the database."""
        words = ["snapshot", "status", snapshot, "--write-out=json"]
        said = run(self._command(self.restorer()[0], words, [snapshot]), seconds=self._seconds)
        return dict(json.loads(said.strip().rpartition("\n")[2]))

    def restore(self, snapshot: str, folder: str, options: List[str], bump: int) -> bool:
        """Makes the data folder `folder`. Returns whether the revision was bumped."""
        name, can_bump = self.restorer()
        words = ["snapshot", "restore", snapshot, "--data-dir=" + folder, *options]
        words += ["--bump-revision={}".format(bump), "--mark-compacted"] if can_bump else []
        run(self._command(name, words, [snapshot, os.path.dirname(folder)]), seconds=self._seconds)
        return can_bump

    def replay(self, folder: str) -> None:
        """Runs etcd alone on a copy of the data, until its database holds all that its WAL does.

        It has no network, and its sockets are in the folder, which is root's alone.
        """
        words = ["--data-dir=" + folder, "--force-new-cluster", "--listen-peer-urls=unix://peer:0"]
        words += ["--listen-client-urls=unix://client:0", "--advertise-client-urls=unix://client:0"]
        command, log = self._command(self._server, words, [folder]), folder + ".log"
        command = command if self._image else ["unshare", "--net", *command]
        with open(log, "w") as file, subprocess.Popen(
            [which(command[0]) or command[0], *command[1:]],
            stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=folder,
            env={"PATH": os.environ["PATH"]},
        ) as etcd:  # fmt: skip
            wait_for(lambda: _READY in read(log) or etcd.poll() is not None, self._seconds)
            end_those_in(folder)
            etcd.terminate()
        if _READY not in read(log):
            reason = last_error(read(log).splitlines())
            raise NodeError("etcd does not start on a copy of the data: " + reason)

    def _command(self, name: str, words: List[str], paths: Sequence[str] = ()) -> List[str]:
        if not self._image:
            beside = os.path.join(os.path.dirname(self._server), os.path.basename(name))
            return [beside if os.path.isfile(beside) else os.path.basename(name), *words]
        command = ["ctr", "--namespace", "k8s.io", "run", "--rm", "--read-only"]
        for path in paths:
            if re.search(r'[,"]', path):
                raise NodeError("{} cannot be mounted in a container".format(path))
            mode = "rw" if os.path.isdir(path) else "ro"
            command += ["--mount", "type=bind,src={0},dst={0},options=rbind:{1}".format(path, mode)]
        command += ["--cwd", paths[-1]] if paths and os.path.isdir(paths[-1]) else []
        return [*command, "--", self._image, "kuberemedy-" + uuid.uuid4().hex, name, *words]


def end_those_in(folder: str) -> None:
    """etcd's programs that work on this folder of ours. An interrupted try may have left one."""
    ours = (pid for pid in process_ids() if read("/proc/{}/comm".format(pid)).startswith("etcd"))
    found = [Process(pid, ETCD) for pid in ours]
    flag = "--data-dir=" + folder
    processes.end([p for p in found if any(word.startswith(flag) for word in p.arguments)])
