"""Messages after which etcd keeps running, though it may not serve. The worst come first."""

from kuberemedy.areas.etcd.model.logs.causes import REJOIN, Cause

NO_QUORUM = "no-quorum"
NO_ANSWER = "no-answer"
_DISARMED = r"alarm disarmed.*{0}|{0} disarmed|Alarms disarmed on".format
# k3s and RKE2 say this once etcd has passed their own test, which includes the alarms.
TESTED = r"etcd data store connection OK|Connection to etcd is ready|ETCD server is now running"
_PEER_IS_BACK = r"became active|removed (remote peer|peer|member)"
HAS_LEADER = r"elected leader|changed leader from|became leader at term"
# Every start has one election, so only a second shows that the first was lost.
ELECTION = "is starting a new election"

# fmt: off
TROUBLES = [
    Cause("cluster-id-mismatch", r"(?i)cluster ID mismatch",
          "This member and one of its peers belong to different clusters, so they reject each "
          "other.",
          "One of them has started its own cluster, or has another cluster's data. Compare every "
          "member's list and revision, and take a snapshot of both clusters. Then set the wrong "
          "data aside, and join that node as a new member.",
          is_outage=True, recovery=r"removed (remote peer|peer|member)"),
    Cause("corrupt", r"corrupt cluster|alarm:? ?\"?:?\"?CORRUPT|alarm raised CORRUPT"
          r"|found different hash",
          "The members' data differ, and the cluster refuses requests.",
          f"`etcdctl endpoint hashkv --cluster` shows the member that differs. There, {REJOIN}.",
          is_outage=True, recovery=_DISARMED("CORRUPT")),
    Cause("quota", r"database space exceeded|exceeded backend quota|NOSPACE|etcdserver: no space",
          "The database is full: it has reached --quota-backend-bytes, so etcd has no space and "
          "refuses writes.",
          "`kuberemedy fix -i INVENTORY` repairs it. By hand: compact, defragment one member at a "
          "time, and run `etcdctl alarm disarm`. If that frees too little, raise "
          "--quota-backend-bytes on every member.",
          "--quota-backend-bytes", is_outage=True, recovery=f"{_DISARMED('NOSPACE')}|{TESTED}"),
    # The remedies that are empty are in distributions.py.
    Cause("not-a-member", r"not a member of the etcd cluster.*expect(ed)?:? (?P<own>\S+)",
          "This server cannot start, because {own} is not a member of its etcd: usually the node's "
          "address has changed.", "", is_outage=True, recovery=TESTED),
    Cause("join-refused", r"(?i)(join failed|joining etcd cluster).*too many learner",
          "This server cannot join etcd, because another one is still a learner.",
          "Join one server at a time. If this stays, read the log of the one that is joining.",
          is_outage=True, recovery=TESTED),
    Cause("join-refused", r"(?i)(join failed|joining etcd cluster).*unhealthy cluster",
          "This server cannot join etcd, because one of the present members is down.",
          "Start that member, and open tcp/2379 and tcp/2380 between the servers. If it is gone "
          "for good, or is this server's old self, remove it with `kubectl delete node NAME`.",
          is_outage=True, recovery=f"{TESTED}|Starting etcd (to join|for)"),
    Cause("join-refused", r"duplicate node name found",
          "This server cannot join etcd, because a member has its node name already.",
          "Give it a name of its own. If the old server of that name is gone, remove it with "
          "`kubectl delete node NAME`.", is_outage=True, recovery=TESTED),
    Cause("data-locked", r"db file is flocked by another process|another etcd process is using",
          "etcd waits for a database that another process holds.",
          "Stop the other etcd, which may be a service or an old container.", "--data-dir",
          is_outage=True, recovery=r"opened backend db|restarting (local )?member"),
    Cause("certificate", r"certificate has expired or is not yet valid|tls: expired certificate",
          "Connections fail on a certificate that has expired, or on a wrong clock.",
          "Check the clocks and `kubeadm certs check-expiration`, and renew what has expired.",
          is_outage=True, recovery=_PEER_IS_BACK),
    # A stray client gives these too, so alone they show no outage.
    Cause("certificate", r"certificate signed by unknown authority",
          "Connections fail because the two ends trust different CAs.",
          "Give every member, and its clients, certificates from the one etcd CA.",
          recovery=_PEER_IS_BACK),
    Cause("certificate", r"certificate is valid for|doesn't contain any IP SANs"
          r"|does not match any of DNSNames",
          "Connections fail on a certificate that lacks the address in use.",
          "Make the certificate again, with that address in it.", recovery=_PEER_IS_BACK),
    Cause("mixed-versions", r"server version incompatib",
          "A peer ignores this member, because their versions of etcd are too far apart.",
          "Go back to the image that ran before, and upgrade one minor version at a time.",
          recovery=_PEER_IS_BACK),
    Cause(NO_QUORUM, r"failed to publish local member|publish error|lost leader|\bno leader\b"
          rf"|RAFT NO LEADER|since quorum is not active|{ELECTION}",
          "This member has no quorum, so it cannot serve: it reaches too few of the others to "
          "elect a leader.",
          "Start the other members, and check that their peer port, usually tcp/2380, is open. "
          "That loses nothing.", is_outage=True, recovery=HAS_LEADER),
    Cause(NO_ANSWER, r"Failed to test (data store|etcd) connection"
          r"|Waiting (for etcd server|to retrieve etcd)",
          "etcd does not answer its server, so Kubernetes cannot start on this node.", "",
          is_outage=True, recovery=f"{TESTED}|is up and running|Starting etcd to join"),
]

# No message says that these have ended, so they count only in the log's last minutes, and
# since its last election.
WARNINGS = [
    Cause(NO_ANSWER, r"Failed to check local etcd status",
          "etcd has failed to answer its server. If that goes on, Kubernetes fails on this node.",
          ""),
    Cause("removed-peer", r"message from removed member|peer .*(since|because) it was removed",
          "A member that was removed still tries to connect with its old data, and is rejected.",
          "Stop etcd on the removed node. If it should be a member, set its data folder aside, and "
          "add it again as a learner."),
    Cause("unhealthy", r"serving /health false|/health error(?! \(status code 405)",
          "This member has failed its health check. If that repeats, the kubelet will restart it.",
          "Check that it reaches the other members, and that its disk is fast enough."),
    Cause("unhealthy", r"took too long: etcdserver: request timed out|request timed out. took too",
          "Requests to this member have timed out. If that goes on, the API server will fail.",
          "Check that its disk is fast enough, and that it reaches the other members."),
]
# fmt: on
