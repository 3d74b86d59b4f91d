"""Seeded settings for etcd, right and wrong, and a real etcd to try them on."""

import json
import random
import shutil
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

import yaml

from kuberemedy.areas.etcd.checks.startup.every import faults
from kuberemedy.areas.etcd.model.startup import config_file
from kuberemedy.areas.etcd.model.startup.settings import Settings, Surroundings
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.kube.staticpod.editing import edited
from kuberemedy.kube.staticpod.manifest import read_manifest
from lab import programs

OWN, SECOND, FOREIGN = "192.0.2.11", "192.0.2.21", "192.0.2.77"
PKI = "/run/pki"
FILES = [f"{PKI}/{name}" for name in ("ca.crt", "member.crt", "member.key")]
CONFIG = "/run/etcd.yaml"
HTTP2 = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
AES256 = "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"

# Tries one set. etcd tells NOTIFY_SOCKET when it is ready, whatever it logs.
_TRY = """
import json, os, select, shutil, signal, socket, subprocess, sys, time
job = json.load(sys.stdin)
shutil.rmtree("/run/work", ignore_errors=True)
os.mkdir("/run/work")
os.chdir("/run/work")
if job["wal_in"]:
    shutil.copytree("/run/stored", job["wal_in"])
with open("/run/etcd.yaml", "w") as file:
    file.write(job["config"] or "")
ready = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
ready.bind("/run/work/ready")
log = open("/run/work/log", "w+", errors="replace")
env = dict(job["env"], NOTIFY_SOCKET="/run/work/ready")
etcd = subprocess.Popen(job["command"], env=env, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
state, give_up = "silent", time.monotonic() + 60
while etcd.poll() is None and time.monotonic() < give_up and state == "silent":
    if select.select([ready], [], [], 0.02)[0]:
        state = "ready"
    elif job["waits"] and "is starting a new election" in open(log.name).read():
        state = "waiting"
try:
    # A listener fails just after etcd has said that it is ready.
    etcd.wait(job["grace"])
    state = "exited"
except subprocess.TimeoutExpired:
    etcd.send_signal(job["signal"])
    etcd.wait()
log.seek(0)
json.dump([state, log.read()], sys.stdout)
"""


@dataclass(frozen=True)
class Case:
    arguments: list[str]
    env: dict[str, str] = field(default_factory=dict)
    config: str | None = None
    has_wal: bool = False

    def settings(self, version):
        return Settings(self.arguments, self.env, version, self.config)

    def faults(self, version):
        around = Surroundings(self.has_wal, [OWN, SECOND], lambda path: path in FILES)
        return faults(self.settings(version), around)

    def edited(self, edits, version):
        """Through a manifest, as a repair would make them."""
        container = {
            "name": "etcd",
            "image": "etcd",
            "command": ["etcd", *self.arguments],
            "env": [{"name": name, "value": value} for name, value in self.env.items()],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}}
        pod["spec"] = {"containers": [container]}
        text = yaml.safe_dump(pod, default_style='"', width=1000)
        edit, config = reduce(or_, edits), self.config
        if edit.keys:
            config = config_file.edited(config, CONFIG, edit.keys, self.settings(version).kinds)
        text = edited("etcd.yaml", text, replace(edit, keys={}))
        (after,) = read_manifest("etcd.yaml", text).containers
        return replace(self, arguments=after.arguments, env=after.env, config=config)


class RealEtcd:
    def __init__(self, box, program):
        self.box, self.program = box, str(program)
        self.version = Version.parse(programs.version_of(program))
        box.run(f"ip address add {OWN}/32 dev lo; ip address add {SECOND}/32 dev lo; mkdir {PKI}")
        box.run(
            f"{shutil.which('openssl')} req -x509 -newkey rsa:2048 -nodes -subj /CN=etcd "
            f"-addext subjectAltName=IP:{OWN} -keyout {FILES[2]} -out {FILES[1]}; "
            f"cp {FILES[1]} {FILES[0]}"
        )
        state, log = self.run(Case(["--data-dir=/run/stored", "--name=oak"]), signal=15)
        assert state == "ready", log

    def run(self, case, grace=0.4, signal=9):
        """`ready`, `waiting` (for other members), `exited` or `silent`, and the log."""
        settings = case.settings(self.version)
        job = {
            "command": [self.program, *case.arguments],
            "env": case.env,
            "config": case.config,
            "wal_in": settings.data_dir if case.has_wal else None,
            "waits": not case.has_wal and len(settings.initial_cluster) > 1,
            "grace": grace,
            "signal": signal,
        }
        return json.loads(self.box.python(_TRY, stdin=json.dumps(job)))


def valid_flags(secure=False, secure_peers=False):
    client, peer = ("https" if is_on else "http" for is_on in (secure, secure_peers))
    flags = {
        "name": "oak",
        "data-dir": "/run/work/data",
        "listen-client-urls": f"{client}://127.0.0.1:2379,{client}://{OWN}:2379",
        "advertise-client-urls": f"{client}://{OWN}:2379",
        "listen-peer-urls": f"{peer}://{OWN}:2380",
        "initial-advertise-peer-urls": f"{peer}://{OWN}:2380",
        "initial-cluster": f"oak={peer}://{OWN}:2380",
        "heartbeat-interval": "20",
        "election-timeout": "100",
    }
    for prefix in [""] * secure + ["peer-"] * secure_peers:
        flags |= {
            f"{prefix}trusted-ca-file": FILES[0],
            f"{prefix}cert-file": FILES[1],
            f"{prefix}key-file": FILES[2],
            f"{prefix}client-cert-auth": "true",
        }
    return flags


def _urls(scheme, port):
    one = f"{scheme}://{OWN}:{port}"
    hosts = ["0.0.0.0", "localhost", "[::]", SECOND, FOREIGN, "oak.invalid", "", "127.0.0.9"]
    beside = ["0.0.0.0", "127.0.0.1", FOREIGN, OWN]
    return [
        *(f"{scheme}://{host}:{port}" for host in hosts),
        *(f"{scheme}://{host}:{port},{one}" for host in beside),
        *(f"{other}://{OWN}:{port}" for other in ("http", "https", "tcp", "HTTP")),
        *(f"{scheme}://{OWN}:{other}" for other in (2379, 2380, 99999, "x")),
        f"http://{OWN}:{port},https://{OWN}:{port}",
        f"{scheme}://localhost:{port},{scheme}://127.0.0.1:{port}",
        f"{scheme}://127.0.0.1:{port}, {one}",
        f"{one}/", f"{one}/v3", f"{one},", f"{scheme}://{OWN}", f"{OWN}:{port}", "", None,
    ]  # fmt: skip


def _variations(flags):
    """Groups of flags, each with values that etcd may or may not take. None removes."""
    client, own = flags["advertise-client-urls"], flags["initial-advertise-peer-urls"]
    peer = own.partition(":")[0]
    elm = f"elm={peer}://192.0.2.12:2380"
    paths = [None, f"{PKI}/absent", FILES[1], ""]
    keys = [None, f"{PKI}/absent", FILES[2], ""]
    return [
        {
            "listen-client-urls": _urls(client.partition(":")[0], 2379),
            "listen-peer-urls": _urls(peer, 2380),
            "listen-metrics-urls": _urls("http", 2381),
        },
        {
            "initial-cluster": [
                None, "", "oak", own, f"elm={own}", f"oak={own},", f"oak={own},oak={own}",
                f"oak={own},elm={own}", f"oak={own},{elm}", f"{elm}, oak={own}", elm,
                f"oak={own}/", f"oak={peer}://{SECOND}:2380", f"oak={peer}://localhost:2380",
                f"oak={peer}://{OWN}:2390", f"oak=http://{OWN}:2380", f"oak={OWN}:2380",
                f"oak={own},oak={peer}://{SECOND}:2380",
            ],
            "name": [None, "elm", "Oak", "default"],
            "initial-cluster-state": ["new", "existing", "Existing", "exisiting", "join"],
            "initial-advertise-peer-urls": [None, f"{peer}://{FOREIGN}:2380", f"{peer}://:2380"],
            "advertise-client-urls": [None, "http://:2379", "http://oak.invalid:80", f"{client}/"],
        },
        {
            "cert-file": paths, "key-file": keys, "trusted-ca-file": paths,
            "peer-cert-file": paths, "peer-key-file": keys, "peer-trusted-ca-file": paths,
            "client-cert-file": paths, "peer-client-key-file": keys, "client-crl-file": paths,
            "auto-tls": ["true"], "peer-auto-tls": ["true"], "peer-cert-allowed-cn": ["etcd"],
            "tls-min-version": ["TLS1.2", "TLS1.3", "TLS1.1", "VersionTLS12"],
            "tls-max-version": ["TLS1.2", "TLS1.3"],
        },
        {
            "cipher-suites": [
                HTTP2, AES256, f"{HTTP2},{AES256}", f"{HTTP2}, {AES256}", f"{AES256},{HTTP2}",
                f"{HTTP2},TLS_DHE_RSA_WITH_AES_128_GCM_SHA256", f"{HTTP2},", "",
                "TLS_AES_256_GCM_SHA384", "ECDHE-RSA-AES128-GCM-SHA256",
                f"{HTTP2},TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
            ],
            "quota-backend-bytes": ["8589934592", "8GB", "2Gi", "8e9", "-1", "0x80000000", "big"],
            "auto-compaction-retention": ["1", "1h", "1d", "30m", "1.5", "-1", "1h30m", ""],
            "election-timeout": ["99", "100", "250", "1s", "60000", "0", None, "0144"],
            "heartbeat-interval": ["10", "21", "0", "20ms", "20000", "-5"],
        },
        {
            "auto-compaction-mode": ["periodic", "revision", "Periodic", "daily"],
            "snapshot-count": ["10000", "10_000", "10k", "010", "09", "+5", "1.0"],
            "log-level": ["info", "debug", "INFO", "Info", "verbose", "trace"],
            "logger": ["zap", "capnslog", "json"],
            "log-outputs": ["stderr", "stdout", "stderr,stdout", "default,stderr"],
            "enable-pprof": ["true", "false", "yes", "T", "TRUE", "tRUE", "0"],
            "grpc-keepalive-interval": ["2h", "1d", "30", "0", "1.5h"],
            "cors": ["*", "http://localhost:80", "example.invalid"],
            "auth-token": ["simple", "token", "simple,ttl"],
            "metrics": ["basic", "extensive", "all"],
            "max-concurrent-streams": ["1000", "4294967296"],
            "force-new-cluster": ["false"],
        },
        {
            "enable-v2": ["true", "false"], "debug": ["true"], "log-package-levels": ["raft=INFO"],
            "v2-deprecation": ["not-yet", "write-only", "soon"], "ca-file": [FILES[0]],
            "experimental-initial-corrupt-check": ["true"], "max-learners": ["2"],
            "experimental-watch-progress-notify-interval": ["5s", "5"], "snapshot": ["x"],
            "watch-progress-notify-interval": ["5s"], "socket-reuse-port": ["true"],
            "feature-gates": ["InitialCorruptCheck=true"], "enable-log-rotation": ["true"],
            "experimental-enable-lease-checkpoint-persist": ["true"], "version": ["3.4.3"],
            "experimental-compact-hash-check-time": ["0", "1m"], "no-such-thing": ["1"],
            "backend-bbolt-freelist-type": ["map"], "log-output": ["stderr"],
            "listen-client-http-urls": [f"http://{OWN}:2382", client, "http://0.0.0.0:2379"],
        },
    ]  # fmt: skip


def _slip(rng, flag, value):
    """One flag, as it might be mistyped."""
    cut = rng.randrange(1, len(flag))
    return rng.choice(
        [
            [f'--{flag}="{value}"'], [f"--{flag}='{value}'"], [f"--{flag} {value}"],
            [f"--{flag}", value], [f"-{flag}={value}"], [f"---{flag}={value}"],
            [f"{flag}={value}"], [f"\u2013{flag}={value}"], [f'"--{flag}={value}"'],
            [f"--{flag[:cut]}{flag[cut + 1 :]}={value}"], [f"--{flag.replace('-', '_')}={value}"],
            [f"--{flag}={value}", f"--{flag}={value}"], [f"--{flag}=?", f"--{flag}={value}"],
            [f"--{flag}={value}", rng.choice(["", "etcd", "\\", "extra"])],
            [f"--{flag}={value} \\"], [f"--{flag}={value} --max-wals=5"],
        ]
    )  # fmt: skip


def _as_file(rng, flags):
    content = {}
    for flag, text in flags.items():
        value = {"true": True, "false": False}.get(text, text)
        if text.isdigit() and (text == "0" or text[0] != "0") and rng.random() < 0.97:
            value = int(text)
        if flag in ("cipher-suites", "log-outputs") and rng.random() < 0.8:
            value = text.split(",") if text else []
        inner = flag.removeprefix("peer-")
        if inner.endswith(("-file", "cert-auth", "auto-tls")) and rng.random() < 0.97:
            side = "client" if inner == flag else "peer"
            content.setdefault(f"{side}-transport-security", {})[inner] = value
        else:
            content[flag] = value
    return yaml.safe_dump(content) + rng.choice([""] * 15 + ["a: b: c\n"])


def random_case(seed):
    rng = random.Random(seed)
    flags = valid_flags(secure=rng.random() < 0.5, secure_peers=rng.random() < 0.5)
    groups = _variations(flags)
    for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3])):
        flag, choices = rng.choice(list(rng.choices(groups, [4, 4, 4, 2, 1, 1])[0].items()))
        flags[flag] = rng.choice(choices)
    if rng.random() < 0.03:
        # Beside a list, so that etcd stops before it would call anyone.
        flags |= {"discovery-srv": "cluster.invalid", "initial-cluster": f"oak=http://{OWN}:2380"}
    if flags.get("initial-cluster-state") == "existing" and "elm=" in str(flags["initial-cluster"]):
        # Whether a member can join is up to the others, and not to its settings.
        del flags["initial-cluster-state"]
    flags = {flag: value for flag, value in flags.items() if value is not None}
    has_wal, form = rng.random() < 0.4, rng.choice(["flags"] * 4 + ["mixed", "mixed", "file"])
    if form == "file":
        beside = rng.choice([[], [], ["--name=ash"], ["--log-level=loud"], ["--max-wals=many"]])
        if rng.random() < 0.3:
            return Case(beside, {"ETCD_CONFIG_FILE": CONFIG}, _as_file(rng, flags), has_wal)
        return Case([f"--config-file={CONFIG}", *beside], {}, _as_file(rng, flags), has_wal)

    arguments, env = [], {}
    slipped = rng.choice(list(flags)) if rng.random() < 0.2 else None
    for flag, value in rng.sample(list(flags.items()), len(flags)):
        variable = "ETCD_" + flag.upper().replace("-", "_")
        if flag == slipped:
            arguments += _slip(rng, flag, value)
        elif form == "mixed" and rng.random() < 0.5:
            env[variable] = value
        else:
            arguments.append(f"--{flag}" if value == "true" else f"--{flag}={value}")
            if form == "mixed" and rng.random() < 0.03:
                env[variable] = rng.choice([value, ""])
    return Case(arguments + rng.choice([[]] * 40 + [["--"], ["--max-wals"]]), env, None, has_wal)
