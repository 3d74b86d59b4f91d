"""Releases that real Helm left on a real API server, and the webhook module."""

import base64
import json
import sys

import pytest
import yaml

from kuberemedy import Cluster, KuberemedyError
from kuberemedy.areas.hooks import filters
from kuberemedy.areas.hooks.model import kinds
from kuberemedy.areas.hooks.repair import exclusion, pending
from kuberemedy.kube import server
from kuberemedy.kube.shared import api_reading
from lab import api_client, helm
from tests.support import ROOT, playbook
from tests.support.hooks.made_up import chart, job, thing, written

pytestmark = pytest.mark.cluster
PASSWORD = "hunter2-hunter2"
HOOKS = [
    thing(
        "Secret",
        "login",
        "pre-install,pre-upgrade",
        -1,
        "hook-succeeded",
        stringData={"p": PASSWORD},
    ),
    job("migrate", "pre-install,pre-upgrade", 0, "hook-succeeded", command=f"migrate -p{PASSWORD}"),
    thing("Secret", "body", stringData={"p": PASSWORD}),
]
KILLED = ("Job", "migrate", "is interrupted")


@pytest.fixture
def shop(api, bench, cli, tmp_path, request):
    class Shop:
        namespace = f"shop-{abs(hash(request.node.name))}"
        folder = str(chart(tmp_path / "shop", all=written(HOOKS)))
        access = "--kubeconfig", api.kubeconfig
        allow = (
            f"--allow=hooks.leftover:Job/{namespace}/migrate",
            f"--allow=hooks.leftover:Secret/{namespace}/login",
        )

        def helm(self, operation, *flags, version="3.19", **options):
            arguments = operation, "it", self.folder, *flags
            return bench.helm(version, self.namespace, *arguments, **options)

        def run(self, command, *more):
            return cli(command, *self.access, "-n", self.namespace, "--only=hooks", *more)

        def resume(self, findings):
            remedy = next(f["remedy"] for f in findings if f["id"] == "hooks.release-stuck")
            for command in remedy.splitlines()[0].rpartition(": ")[2].split(" && "):
                words = command.replace("CHART", self.folder).split()[1:]
                done = bench.helm("3.19", self.namespace, *words)
                assert done.code == 0, done.log

    bench.namespace(Shop.namespace)
    return Shop()


def test_an_interrupted_upgrade_is_freed_and_no_secret_is_kept(shop, api, cli, home, tmp_path):
    assert shop.helm("install").code == 0
    shop.helm("upgrade", accident=KILLED)
    answers = [shop.run("snapshot", "-o", "saved"), shop.run("plan", "-o", "plan")]
    held = shop.run("fix", "--yes", "--json")
    assert (held.code, held.json["changes"]) == (1, [])
    assert "hooks.retry-blocked" in {each["id"] for each in held.json["findings"]}
    fixed = shop.run("fix", "--yes", "--json", *shop.allow)
    assert [each["state"] for each in fixed.json["changes"]] == ["confirmed"] * 2, fixed
    # The release is still pending.
    assert fixed.code == 3
    assert cli("rollback", *shop.access, "--yes").code == 0
    assert api.get("job", "migrate", "-n", shop.namespace)["spec"]["suspend"] is True
    login = api.get("secret", "login", "-n", shop.namespace)["data"]["p"]
    assert base64.b64decode(login).decode() == PASSWORD
    assert shop.run("fix", "--yes", *shop.allow).code == 3
    shop.resume(fixed.json["findings"])
    files = [tmp_path / "saved", tmp_path / "plan", *(home / "runs").rglob("*.json*")]
    kept = [*(path.read_text() for path in files), *map(str, (*answers, held, fixed))]
    assert not any(word in text for text in kept for word in (PASSWORD, login, "SDRzSU"))
    assert {path.stat().st_mode & 0o777 for path in (home / "saved").iterdir()} == {0o600}


@pytest.mark.parametrize("version", ["3.19", "4.2"])
def test_a_pending_release_is_marked_as_failed_and_helm_goes_on(shop, bench, cli, version):
    def status():
        said = bench.helm(version, shop.namespace, "status", "it", "-ojson").log
        return json.loads(said[said.index("{") :])["info"]["status"]

    allow = (f"--allow=hooks.release-stuck:{shop.namespace}/it", *shop.allow)
    assert shop.helm("install", version=version).code == 0
    shop.helm("upgrade", version=version, accident=KILLED)
    assert "another operation" in shop.helm("upgrade", version=version).log
    fixed = shop.run("fix", "--yes", "--json", *allow)
    assert [each["state"] for each in fixed.json["changes"]] == ["confirmed"] * 3, fixed
    assert (fixed.code, status()) == (0, "failed")
    assert (cli("rollback", *shop.access, "--yes").code, status()) == (0, "pending-upgrade")
    assert shop.run("fix", "--yes", *allow).code == 0
    assert (shop.helm("upgrade", version=version).code, status()) == (0, "deployed")


def test_a_pending_record_that_changes_after_it_was_read_is_left_alone(shop, api):
    shop.helm("install", accident=KILLED)
    plan = Cluster(kubeconfig=api.kubeconfig, only="hooks").plan()
    (step,) = (s for s in plan.steps if s.kind == pending.KIND and shop.namespace in s.id)
    record = "secret", "sh.helm.release.v1.it.v1", "-n", shop.namespace
    api.kubectl("label", *record, "modifiedAt=1", "--overwrite")
    with (
        api_client.opened(str(api.kubeconfig), None) as send,
        server.using(server.Server(send)),
        pytest.raises(KuberemedyError, match="since it was read"),
    ):
        pending.Marker().perform(step)
    assert api.get(*record)["metadata"]["labels"]["status"] == "pending-install"


def test_a_failed_install_is_resumed_by_the_printed_command(shop):
    shop.helm("install", accident=("Job", "migrate", "fails"))
    assert "already exists" in shop.helm("install", "--replace").log
    shop.resume(shop.run("fix", "--yes", "--json", *shop.allow).json["findings"])


def test_a_running_hook_and_what_it_may_use_are_never_touched(shop, api, cli):
    shop.helm("install", accident=KILLED)
    shop.run("plan", "-o", "plan")
    where = "-n", shop.namespace
    api.kubectl("create", "serviceaccount", "default", *where)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "migrate"}
    owner["uid"] = api.get("job", "migrate", *where)["metadata"]["uid"]
    pod = thing(
        "Pod", "migrate-x", namespace=shop.namespace, spec=HOOKS[1]["spec"]["template"]["spec"]
    )
    pod["metadata"].update(ownerReferences=[owner], labels={"job-name": "migrate"})
    api.apply(pod)
    run = shop.run("fix", "--yes", "--json", *shop.allow).json
    assert run["changes"] == []
    assert "hooks.still-running" in {each["id"] for each in run["findings"]}
    assert cli("apply", "plan", *shop.access, "--yes", *shop.allow).code == 2
    assert api.get("job", "migrate", *where)
    assert api.get("secret", "login", *where)
    freed = shop.run("fix", "--yes", f"--allow=hooks.release-stuck:{shop.namespace}/it")
    assert (freed.code, "Job migrate still runs. Let it end first" in freed.out) == (0, True), freed
    assert api.get("pod", "migrate-x", *where)


@pytest.mark.full
def test_what_a_chart_never_defines_is_looked_up(shop, api, tmp_path):
    (tmp_path / "it.yaml").write_text(written([job("j", "pre-install", account="ours")]))
    assert shop.run("diagnose", "it.yaml").code == 1
    api.kubectl("create", "serviceaccount", "ours", "-n", shop.namespace)
    assert shop.run("diagnose", "it.yaml", "--json").json["findings"] == []


@pytest.mark.parametrize("version", helm.VERSIONS)
def test_real_logs_are_read(shop, version):
    def read(*flags, **options):
        log = shop.helm(*flags, "--debug", version=version, **options).log
        return next(f for f in filters.findings(log) if f["id"].startswith("hooks.log-"))

    assert read("install")["id"] == "hooks.log-success"
    failed = read("upgrade", accident=("Job", "migrate", "fails"))["summary"]
    assert "in pre-upgrade, at Job migrate: the hook's own command failed" in failed


def test_the_shipped_roles_grant_what_is_read():
    texts = "\n---\n".join((ROOT / f"rbac/{name}.yaml").read_text() for name in ("reader", "helm"))
    rules = [rule for role in yaml.safe_load_all(texts) if role for rule in role["rules"]]
    listed = {name for rule in rules if "list" in rule["verbs"] for name in rule["resources"]}
    assert {kind.plural for kind in kinds.WANTED} <= listed


@pytest.fixture
def webhook(api):
    """Nothing answers it, so it refuses every ConfigMap that it is asked about."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    own = {"key": "team", "operator": "DoesNotExist"}
    hook = {
        "name": "inject.example.test",
        "clientConfig": {"service": {"namespace": "default", "name": "nobody"}},
        "rules": [{**rule, "resources": ["configmaps"]}],
        "namespaceSelector": {"matchExpressions": [own]},
        "objectSelector": {"matchLabels": {"app": "probe"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    made = thing("MutatingWebhookConfiguration", "injector", webhooks=[hook])
    api.apply({**made, "apiVersion": "admissionregistration.k8s.io/v1"})
    yield lambda: api.get("mutatingwebhookconfiguration", "injector")["webhooks"]
    api.kubectl("delete", "mutatingwebhookconfiguration", "injector")


def is_admitted(api, namespace):
    probe = thing("ConfigMap", "probe", namespace=namespace)
    probe["metadata"]["labels"] = {"app": "probe"}
    said = api.kubectl("create", "--dry-run=server", "-f-", stdin=json.dumps(probe), check=False)
    return "created" in said


@pytest.mark.parametrize("by", ["auto", "label"])
def test_a_namespace_is_kept_out_of_a_webhook_and_let_in_again(api, webhook, cli, tmp_path, by):
    def play(*tasks):
        base = {"name": "injector", "namespaces": ["kube-system"], "by": by}
        base["kubeconfig"] = str(api.kubeconfig)
        steps = [
            {
                "kuberemedy.k8s.webhook_exclusion": {**base, "state": state},
                "check_mode": check,
                "register": "it",
                "failed_when": f"it is failed or it.changed != {changes}",
            }
            for state, check, changes in tasks
        ]
        book = [
            {"hosts": "localhost", "connection": "local", "gather_facts": False, "tasks": steps}
        ]
        (tmp_path / "book.yml").write_text(json.dumps(book))
        interpreter = f"ansible_python_interpreter={sys.executable}"
        code, output, _ = playbook("book.yml", "localhost,", "--diff", "-e", interpreter)
        assert code == 0, output

    before = webhook(), api.get("ns", "kube-system")["metadata"]["labels"]
    play(("present", True, True), ("present", False, True), ("present", False, False))
    assert (is_admitted(api, "kube-system"), is_admitted(api, "default")) == (True, False)
    assert ("kubernetes.io/metadata.name" in str(webhook())) == (by == "auto")
    play(("absent", False, True), ("absent", False, False))
    assert (webhook(), api.get("ns", "kube-system")["metadata"]["labels"]) == before
    assert not is_admitted(api, "kube-system")
    assert cli("rollback", "--kubeconfig", api.kubeconfig, "--yes").code == 0
    assert is_admitted(api, "kube-system")
    play(("absent", False, True))


@pytest.mark.parametrize(("version", "way"), [("v1.20.15-eks-1", "label"), ("v1.21.0", "name")])
def test_the_servers_version_chooses_the_way(version, way):
    """A stand-in tells the version, as the lab has no server so old."""
    old = server.Server(lambda *_: api_reading.Reply(200, {"gitVersion": version}))
    with server.using(old):
        assert exclusion.method(exclusion.Exclusion(name="it", namespaces=["a"])) == way
