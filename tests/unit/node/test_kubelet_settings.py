"""Every observer takes the kubelet's settings from the same files, in the kubelet's order."""

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.certificates import facts as certs
from ansible_collections.kuberemedy.k8s.plugins.module_utils.health import facts as health
from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import runtime, services
from ansible_collections.kuberemedy.k8s.plugins.module_utils.network import dns
from ansible_collections.kuberemedy.k8s.plugins.module_utils.node.kubelet_setup import Setup
from ansible_collections.kuberemedy.k8s.plugins.module_utils.staticpod import kubelet

SETTINGS = "containerRuntimeEndpoint: unix:///{0}\nclusterDomain: {0}\nrotateCertificates: {1}\n"


@pytest.fixture
def start(monkeypatch, tmp_path):
    """It STANDS IN for the kubelet's process and unit, and for a runtime that answers."""

    def started(config, drop_in="", flags=()):
        (tmp_path / "config.yaml").write_text(config)
        (tmp_path / "10-own.conf").write_text(drop_in)
        words = ["kubelet", f"--config={tmp_path}/config.yaml", f"--config-dir={tmp_path}", *flags]
        monkeypatch.setattr(kubelet, "pid", lambda: "1")
        monkeypatch.setattr(kubelet, "running_arguments", lambda: words)
        monkeypatch.setattr(services, "definition", lambda _: (f"ExecStart={' '.join(words)}", []))
        monkeypatch.setattr(runtime, "why_no_answer", lambda _: "")

    return started


def test_a_drop_in_overrides_the_configuration(start):
    start(SETTINGS.format("old", "true"), SETTINGS.format("new", "false"))
    assert Setup().settings()["containerRuntimeEndpoint"]["text"] == "unix:///new"
    assert health._runtime() == {"address": "/new"}
    assert dns.of_the_kubelet()["domain"] == "new"
    assert not certs._rotates()


@pytest.mark.parametrize(
    ("stated", "flag", "rotates"),
    [("true", "=false", False), ("false", "", True), ("false", "=true", True)],
)
def test_a_flag_overrides_the_files(start, stated, flag, rotates):
    start(SETTINGS.format("a", stated), flags=[f"--rotate-certificates{flag}"])
    assert certs._rotates() is rotates


@pytest.mark.parametrize(
    "config",
    [
        "evictionHard: {nodefs.available: 5%}",
        '{"evictionHard": {"imagefs.available": "1%", "nodefs.available": "5%"}}',
        "evictionHard:\n  nodefs.available: 5%\nevictionMinimumReclaim:\n  nodefs.available: 9Gi",
        "evictionSoft:\n  nodefs.available: 5%\nevictionSoftGracePeriod:\n  nodefs.available: 2m",
    ],
)
def test_the_disks_threshold_is_no_grace_period_or_amount_to_reclaim(start, config):
    start(config)
    assert Setup().settings()["nodefs.available"]["text"] == "5%"
