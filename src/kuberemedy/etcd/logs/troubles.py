"""Messages after which etcd runs on, though it may not serve. The gravest come first."""

from kuberemedy.etcd.logs.causes import REJOIN, Cause

# fmt: off
TROUBLES = [
    Cause("cluster-id-mismatch", r"(?i)cluster ID mismatch",
          "This member and one that it talks to belong to different clusters. One of them has "
          "founded a cluster of its own, or has another cluster's data.",
          "Compare every member's list and revision, and save both sides. Then set the wrong "
          "side's data aside, and join it as a new member."),
    Cause("corrupt", r"corrupt cluster|alarm:? ?\"?:?\"?CORRUPT|found different hash",
          "The members' data differ, and the cluster refuses requests.",
          f"Find the odd member with `etcdctl endpoint hashkv --cluster`; there, {REJOIN}."),
    Cause("quota", r"database space exceeded|exceeded backend quota|NOSPACE",
          "The database has reached --quota-backend-bytes, so etcd refuses writes.",
          "Compact, defragment one member at a time, and run `etcdctl alarm disarm`.",
          "--quota-backend-bytes"),
    Cause("data-locked", r"db file is flocked by another process|another etcd process is using",
          "etcd waits for a database that another process holds.",
          "Stop the other etcd, which may be a service or an old container.", "--data-dir"),
    Cause("certificate", r"certificate has expired or is not yet valid|tls: expired certificate",
          "Connections fail on a certificate that has expired, or on a wrong clock.",
          "Check the clocks and `kubeadm certs check-expiration`, and renew what has expired."),
    Cause("certificate", r"certificate signed by unknown authority",
          "Connections fail because the two sides trust different authorities.",
          "Give every member, and its clients, certificates from the one etcd CA."),
    Cause("certificate", r"certificate is valid for|doesn't contain any IP SANs"
          r"|does not match any of DNSNames",
          "Connections fail on a certificate that lacks the address in use.",
          "Make the certificate again, with that address in it."),
    Cause("no-quorum", r"failed to publish local member|publish error",
          "This member runs, but reaches too few of the others to elect a leader.",
          "Start the other members, and check their peer port. Do not use --force-new-cluster "
          "while they may come back."),
]
# fmt: on
