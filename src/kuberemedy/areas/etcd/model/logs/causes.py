"""What etcd's messages mean. The first that matches is taken, so specific patterns come first."""

from dataclasses import dataclass

from kuberemedy.areas.etcd.model.startup.releases import SAFE_FOR_3_6


@dataclass(frozen=True)
class Cause:
    name: str
    # A group called `flag` gives the subject. The groups fill in the summary.
    pattern: str
    summary: str
    remedy: str
    subject: str = ""
    # etcd exits after this message, at whatever level it logs it.
    always_exits: bool = False
    # If etcd keeps running: whether it fails to serve meanwhile, and the message that ends that.
    is_outage: bool = False
    recovery: str = ""


JOINING = (
    "A node that is meant to join a cluster must first be added as a member. Then give it the whole"
    " list in --initial-cluster, and --initial-cluster-state=existing. If it lists only itself, it"
    " starts a second, empty cluster that reports that it is healthy."
)
REJOIN = (
    "set this member's data folder aside, remove the member, add it again as a learner, and start "
    "it with the whole list in --initial-cluster and --initial-cluster-state=existing"
)
_IF_QUORUM = f"If the other members have a quorum, {REJOIN}."
_RESTORE = f"{_IF_QUORUM} If there are none, copy the folder, and restore a snapshot."
_FLAG = r"-{1,2}(?P<flag>[\w.-]+)"

# fmt: off
_MEMBERSHIP = [
    Cause("lost-data", r"tocommit\(\d+\) is out of range",
          "This member has lost data that it had confirmed to the cluster, so etcd exits.",
          f"Check that --data-dir and its mount point to the old data. If that is gone, {REJOIN}.",
          "--data-dir", always_exits=True),
    Cause("already-bootstrapped", r"member (?P<id>\w+) has already been bootstrapped",
          "Member {id} has run before, but now has no data and --initial-cluster-state=new, so "
          "etcd exits.",
          f"Check that --data-dir and its mount point to the old data. If that is gone, {REJOIN}.",
          "--initial-cluster-state", always_exits=True),
    Cause("removed",
          r"permanently removed from the cluster|data-dir used by this member must be removed"
          r"|node has been removed from the cluster|tombstone file has been detected but",
          "This member was removed from its cluster, and cannot come back with its old data.",
          "If it should be a member, set its data folder aside, add it as a learner, and start it "
          "with the whole list in --initial-cluster and --initial-cluster-state=existing.",
          always_exits=True),
    Cause("member-count", r"member count is unequal",
          "--initial-cluster does not have as many members as the cluster that it is joining.",
          "Add this node as a member if that was not done, and copy the whole of the live member "
          "list into --initial-cluster.",
          "--initial-cluster", always_exits=True),
    Cause("initial-cluster", r"error validating peerURLs",
          "The peer URLs in --initial-cluster are not those that the cluster has for its members.",
          "Copy the live member list into --initial-cluster. This node must have been added with "
          "the URL that it advertises.",
          "--initial-cluster", always_exits=True),
    Cause("peers-unreachable", r"cannot fetch cluster info from peer urls",
          "This member cannot join, because no other member in --initial-cluster answered.",
          "Check that the list has the other members, that they run, that their peer port is "
          "open, and that they trust this member's peer certificate.",
          "--initial-cluster", always_exits=True),
    Cause("initial-cluster", r"--initial-cluster must include (?P<entry>\S+)",
          "This member has no data yet, and --initial-cluster lacks its own entry, {entry}.",
          JOINING, "--initial-cluster", always_exits=True),
    Cause("initial-cluster", r"couldn't find local name (?P<name>.+) in the initial cluster",
          "This member has no data yet, and --initial-cluster has no entry for its --name, {name}.",
          f"Make the names agree, with no quotes. {JOINING}", "--initial-cluster",
          always_exits=True),
    Cause("initial-cluster", r"but missing from --initial-|to match --initial-cluster",
          "This member has no data yet, and its entry in --initial-cluster differs from "
          "--initial-advertise-peer-urls.",
          f"Make the two equal. {JOINING}", "--initial-cluster", always_exits=True),
    Cause("initial-cluster", r"initial cluster .* has duplicate url",
          "--initial-cluster has one URL twice.",
          "List each member once, at its own address.", "--initial-cluster", always_exits=True),
    Cause("discovery", r"discovery token|SRV records|initial cluster: .*lookup |discovery: ",
          "This member has no data yet, and discovery found no cluster.",
          "Check the DNS records or the token. A token works only once. To join a running "
          "cluster, add a member and use --initial-cluster.", "--discovery"),
    Cause("initial-cluster", r"error setting up initial cluster: (?P<why>.*)",
          "etcd cannot read --initial-cluster: {why}.",
          f"Write each member as NAME=URL, with no quotes. {JOINING}", "--initial-cluster",
          always_exits=True),
]

_FLAGS = [
    Cause("unknown-flag", rf"flag provided but not defined: {_FLAG}",
          "This version of etcd has no flag --{flag}.",
          "Correct or remove it: an upgrade may have dropped it. A flag and its value in one item "
          "need = between them."),
    Cause("flag-syntax", rf"flag needs an argument: {_FLAG}",
          "--{flag} has no value.", "Write --{flag}=VALUE."),
    Cause("flag-syntax", r"bad flag syntax: (?P<word>.*)",
          "The argument {word} is not a flag.", "Write each flag as --name=value."),
    Cause("flag-syntax", r"(?P<word>'.*'|\".*\") is not a valid flag",
          "The argument {word} is not a flag.",
          "Write each flag as --name=value, also a boolean, in an item of its own."),
    Cause("flag-value", rf"invalid (boolean )?value (?P<value>\".*\") for (flag )?{_FLAG}",
          "etcd refuses {value} for --{flag}.",
          "Use no quotes. Sizes are in bytes, hours are the largest unit of time, and a URL has "
          "a port and no path."),
    Cause("flag-value", r"invalid value (?P<value>\".*\") for (?P<variable>ETCD_\w+)",
          "etcd refuses {value} for {variable}, which sets --{flag}.",
          "Correct the value, or rename the variable if it is not meant for etcd."),
    Cause("flags-conflict", r"conflicting environment variable.*?(?P<variable>ETCD_\w+)",
          "--{flag} and {variable} are both set, so etcd exits, even if they are equal.",
          "Keep one of them.", always_exits=True),
    Cause("config-file", r"error (converting YAML|unmarshaling JSON)(?P<why>.*)",
          "The file in --config-file does not parse, or a value in it has the wrong type.",
          "Correct what the line names. A duration there is in nanoseconds, and a number that is "
          "meant as text needs quotes.", "--config-file"),
    # etcd misnames this key.
    Cause("flag-value", r"unexpected error setting up advertise-peer-urls: (?P<why>.*)",
          "etcd refuses --advertise-client-urls in its configuration file: {why}.",
          "Correct the value.", "--advertise-client-urls"),
    Cause("flag-value", r"unexpected error setting up (?P<flag>[\w-]+): (?P<why>.*)",
          "etcd refuses --{flag} in its configuration file: {why}.", "Correct the value."),
    Cause("flag-value", r"error parsing CompactionRetention",
          "etcd cannot read --auto-compaction-retention.",
          "Use a number, or a duration in hours or less, such as 24h.",
          "--auto-compaction-retention"),
    Cause("flag-value", r"unknown auto-compaction-mode|undefined auto-compaction-mode",
          "etcd does not know this --auto-compaction-mode.", "Use periodic or revision.",
          "--auto-compaction-mode"),
    Cause("flag-value", r"(unknown|unrecognized) level",
          "etcd does not know this --log-level.", "Use debug, info, warn or error.", "--log-level"),
    Cause("flag-value", r"invalid auth options",
          "etcd cannot read --auth-token.", "Use simple, or jwt with its keys.", "--auth-token"),
    Cause("flags-conflict", r"--election-timeout\[\d+ms\] (should be at least|is too long)",
          "--election-timeout must be at least five times --heartbeat-interval, and at most 50 s.",
          "Set it to ten heartbeats, on every member.", "--election-timeout"),
    Cause("flags-conflict", r"--advertise-client-urls is required",
          "--listen-client-urls is set without --advertise-client-urls.",
          "Set it to the URL at which clients reach this member.", "--advertise-client-urls"),
    Cause("flags-conflict", r"multiple discovery or bootstrap flags",
          "More than one of --initial-cluster, --discovery and --discovery-srv is set.",
          "Keep the one that this cluster was made with.", "--initial-cluster"),
    Cause("flags-conflict", rf"(?P<why>(cannot (set|specify both flags:) ){_FLAG}.*)",
          "One setting is given under both its names: {why}.", "Remove --{flag}."),
    Cause("flags-conflict", rf"(?P<why>{_FLAG} and --.* are mutually exclusive)",
          "{why}.", "Keep one of them."),
]

_NETWORK = [
    Cause("port-in-use", r"listen \w+ (?P<where>\S+): bind: address already in use",
          "etcd cannot listen on {where}, because another process already does.",
          "Find it with `ss -ltnp`: often it is another etcd, as a service or an old container. "
          "A wildcard and a specific address with one port in etcd's own URLs also cause this."),
    Cause("listen-address", r"listen \w+ (?P<where>\S+): bind: cannot assign requested address",
          "etcd cannot listen on {where}, which is not an address of this node.",
          "Use the node's own address. If that has changed, the member's peer URL and its "
          "certificates must change too."),
    Cause("listen-address", r"expected IP in URL for binding \((?P<where>[^)]*)\)",
          "etcd listens only on addresses and localhost, and {where} has neither.",
          "Use the node's address."),
    Cause("listen-address", r"address (?P<where>\d+): invalid port",
          "A listen URL has {where}, which is not a port.", "Use a port from 1 to 65535."),
    Cause("port-in-use", r"cannot bind both",
          "--listen-client-urls and --listen-client-http-urls share a URL.",
          "Give each a port of its own.", "--listen-client-http-urls"),
    Cause("ciphers", r"missing an HTTP/2-required|HTTP/2-approved cipher suite",
          "--cipher-suites lacks the cipher that HTTP/2 requires.",
          "Put TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, or its ECDSA form, first in the list.",
          "--cipher-suites"),
    Cause("ciphers", r"unexpected TLS cipher suite (?P<name>.*)",
          "etcd does not know {name} in --cipher-suites.",
          "Use Go's names, with commas and no spaces or quotes.", "--cipher-suites"),
    Cause("ciphers", r"cipher suites cannot be configured",
          "etcd refuses --cipher-suites with --tls-min-version=TLS1.3.",
          "Remove --cipher-suites.", "--cipher-suites"),
    Cause("tls-flags", r"unexpected TLS version|is greater than max version",
          "--tls-min-version or --tls-max-version is wrong.",
          "Use TLS1.2 or TLS1.3, with the lower one as the minimum.", "--tls-min-version"),
    Cause("tls-flags", r"must be provided for (client|metrics)",
          "A listen URL has https, but --cert-file and --key-file are not set.",
          "Set both.", "--cert-file"),
    Cause("tls-flags", r"cannot listen on TLS for (?P<where>\S+):",
          "The listener on {where} has https, but no certificate and key.",
          "For peers, set --peer-cert-file and --peer-key-file."),
    Cause("tls-flags", r"must both be present",
          "A certificate is set without its key, or a key without its certificate.", "Set both."),
    Cause("certificate", r"private key (type )?does not match",
          "A certificate and its key do not belong together.",
          "Put back the matching pair, or make a new one (kubeadm certs renew)."),
    Cause("certificate", r"failed to find (any|certificate|PEM)|failed to parse private key|x509: "
          r"|found a certificate rather than a key",
          "A certificate, key or CA file has invalid contents.",
          "Check each with `openssl x509` or `openssl pkey`, and that no two are swapped."),
]

_BY_3_5 = (
    f"Go back to the image that ran before. Run {SAFE_FOR_3_6} or later on every member, and then "
    "upgrade."
)
_ONE_STEP = (
    "Move one minor version at a time, and downwards only by etcd's downgrade procedure, or by "
    "restoring a snapshot from before the upgrade."
)
_UPGRADES = [
    # With `etcdserver: ` it is the answer to a request to add one more.
    Cause("learners", r"(?<!etcdserver: )too many learner members? in cluster",
          "The upgrade failed: etcd finds too many learner members in its data and exits, because "
          "versions before 3.5.20 did not record promotions where 3.6 reads them.", _BY_3_5),
    Cause("learners", r"only in v3store but missing in v2store|v2store doesn't match v3store",
          "etcd exits because its two lists of members differ, which makes an upgrade to 3.6 fail.",
          _BY_3_5),
    Cause("v2-store", r"illegal v2store content|disallowed (custom content in v2store|v2 WAL)",
          "etcd exits because its v2 store or its WAL still has v2 data, which an upgrade to 3.6, "
          "or --v2-deprecation, forbids.",
          "Go back to 3.5, and move any v2 keys that you need to v3. Remove --enable-v2, and "
          "restart each member once with --snapshot-count=1. Upgrade when `etcdutl check v2store` "
          "of the latest 3.5 finds nothing.", always_exits=True),
    Cause("downgrade",
          r"(?:current version:|lower than determined cluster version) (?P<own>\d[\w.-]*)"
          r" (?:is lower than determined cluster version: )?(?P<data>\d+\.\d+)",
          "etcd {own} exits because its data is from version {data}, and it cannot downgrade that.",
          f"Run etcd {{data}} again. {_ONE_STEP}", always_exits=True),
    Cause("downgrade", r"cannot be downgraded|invalid downgrade|incompatible with current running"
          r"|cannot downgrade storage|version .* is not supported|unsupported data schema"
          r"|cannot detect storage schema version",
          "This version of etcd is not compatible with its data or its cluster, so the upgrade or "
          "downgrade fails.", f"Go back to the image that ran before. {_ONE_STEP}"),
]

_STORAGE = [
    Cause("disk-full", r"no space left on device|disk quota exceeded",
          "The disk of etcd's data folder is full.",
          "Free space on it. Delete nothing in the data folder: its WAL files are the data.",
          "--data-dir"),
    Cause("permissions", r"permission denied|read-only file system|operation not permitted",
          "etcd may not read or write a file that it needs.",
          "Check the owner, mode and SELinux label of the path, and that it is mounted writable."),
    Cause("permissions", r"but the permission is",
          "This version of etcd refuses a data folder that others can read.",
          "Give the folder the mode 700.", "--data-dir"),
    Cause("data-locked", r"file already locked|another etcd process is (using|running)",
          "Another process holds the data folder.",
          "Stop the other etcd, which may be a service or an old container.", "--data-dir"),
    Cause("file-limit", r"too many open files|file descriptor limit",
          "etcd may not open enough files.", "Raise the container runtime's LimitNOFILE."),
    Cause("disk-error", r"input/output error",
          "The disk of the data folder gives errors.",
          f"Look at `dmesg`, and repair or replace the disk. {_IF_QUORUM}", "--data-dir"),
    Cause("corrupt", r"crc mismatch|wal: |walpb: |snap: |failed to (read|open|repair) WAL"
          r"|(read|open) wal error|failed to find database snapshot|failed to recover .*snapshot"
          r"|recovering backend from snapshot error"
          r"|database file .*(missing|does not match)|data inconsistency|invalid database"
          r"|checksum error|freepages|invalid (freelist )?page|page \d+ already freed"
          r"|[Pp]age expected to be|file size too small|unexpected fault address"
          r"|(cannot|failed to) open database|state\.commit \d+ is out of range|checkInitialHashKV"
          r"|range (failed to find revision pair|cannot find rev)|unexpected smaller revision",
          "This member's data is damaged, or a part of it is missing.", _RESTORE, "--data-dir"),
    Cause("file-missing", r"open (?P<where>.+?): no such file or directory",
          "etcd cannot find {where}.",
          "Correct the path, or put the file there and mount its folder in the container. Quotes "
          "in an argument are part of the path."),
]

_OTHERS = [
    Cause("out-of-memory", r"out of memory|cannot allocate memory",
          "etcd ran out of memory.", "Give it more: it needs at least the size of its database."),
    Cause("platform", r"exec format error|unsupported (platform|architecture)",
          "This image of etcd is not for this machine's processor.", "Use one that is."),
    Cause("flag-value", rf"(verify|verifying) flags[:,] (?P<why>[^-]*(?!--help){_FLAG}.*?)"
          r"(\. See .*)?$",
          "etcd refuses its flags: {why}.", "Correct --{flag}."),
    Cause("flag-value", r"(verify|verifying) flags[:,] (?P<why>.*?)(\. See .*)?$",
          "etcd refuses its flags: {why}.", "Correct the flag that this is about."),
]

EXITS = [*_MEMBERSHIP, *_FLAGS, *_NETWORK, *_UPGRADES, *_STORAGE, *_OTHERS]

# What systemd says of a service whose own log gives no reason.
KILLS = [
    Cause("out-of-memory", r"OOM killer|result 'oom-kill'",
          "The node or the service ran out of memory, so the kernel killed etcd.",
          "Give it more: it needs at least the size of its database."),
    Cause("terminated", r"code=killed, status=9/KILL|code=exited, status=137",
          "etcd did not crash, but was killed from outside by the signal KILL.",
          "Look in `journalctl -k` for the OOM killer, and check what else stops the service."),
]
# fmt: on
