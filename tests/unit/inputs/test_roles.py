"""Roles and peers, from made-up answers of hosts."""

import pytest

from kuberemedy import InputError
from kuberemedy.inputs import discovery
from kuberemedy.inputs.discovery import Host, Member, Seen


def host(number, source=""):
    return Host(name=f"10.0.0.{number}", address=f"10.0.0.{number}", source=source)


def seen(number, **facts):
    return Seen(names=[f"n{number}"], addresses=["127.0.0.1", f"10.0.0.{number}"], **facts)


def members(*numbers, prefix="n"):
    return [Member(f"{prefix}{number}", [f"10.0.0.{number}"]) for number in numbers]


def searched(*answers):
    """The roles of 10.0.0.1 and on, and the hosts that they name."""
    hosts = [host(number) for number in range(1, len(answers) + 1)]
    by_name = {each.name: answer for each, answer in zip(hosts, answers, strict=True)}
    mentions = discovery.of_files([h for h in hosts if not by_name[h.name].error], by_name)
    roles = [discovery.with_roles(each, by_name[each.name], mentions).roles for each in hosts]
    return roles, [each.name for each in discovery.new_hosts(hosts, by_name, mentions)]


def node(address, name="a", **labels):
    addresses = [{"type": "InternalIP", "address": address}]
    return {"metadata": {"name": name, "labels": labels}, "status": {"addresses": addresses}}


def test_an_external_etcd_is_followed_and_a_databases_is_not():
    assert searched(
        seen(1, has_api_server=True, has_etcd_data=True, etcd_servers=["10.0.0.2"]),
        seen(2, runs_etcd=True, members=members(2, 8, prefix="etcd")),
        seen(3, runs_etcd=True, members=members(3, 9)),
    ) == ([["control-plane"], ["etcd"], []], ["10.0.0.8"])


def test_a_member_whose_manifest_is_gone_is_known_by_its_data():
    own = seen(1, has_api_server=True, has_etcd_data=True, members=members(1, 2))
    assert searched(own) == ([["control-plane", "etcd"]], ["n2"])


def test_a_host_that_is_down_has_a_role_only_if_another_names_it():
    first = seen(1, has_api_server=True, runs_etcd=True, members=members(1, 2))
    roles, _ = searched(first, Seen(error="no route"), Seen(error="no route"))
    assert roles[1:] == [["control-plane", "etcd"], []]


def test_a_label_does_not_make_a_worker_a_control_plane_node():
    claim = node("10.0.0.1", **{"node-role.kubernetes.io/master": ""})
    mentions = list(discovery.of_nodes([claim], "InternalIP"))
    assert discovery.with_roles(host(1), seen(1, is_joined=True), mentions).roles == ["worker"]


@pytest.mark.parametrize(
    "text", ["-oProxyCommand=x", "{{ 7*7 }}", "a b", "127.0.0.1", "127.1", "::1", "localhost", ""]
)
def test_only_the_address_of_another_machine_is_taken_from_a_node(text):
    assert list(discovery.of_nodes([node(text, name=text)], "InternalIP")) == []
    (found,) = discovery.of_nodes([node("10.0.0.5", name=text)], "InternalIP")
    assert (found.host.name, found.host.address) == ("10.0.0.5", "10.0.0.5")


def test_the_kind_of_address_can_be_chosen():
    both = node("10.0.0.5")
    both["status"]["addresses"].insert(0, {"type": "ExternalIP", "address": "192.0.2.5"})
    kinds = ("InternalIP", "ExternalIP", "Hostname")
    found = [next(discovery.of_nodes([both], kind)).host.address for kind in kinds]
    assert found == ["10.0.0.5", "192.0.2.5", "10.0.0.5"]


def test_two_clusters_differ_in_both_their_ca_and_their_server():
    def left_out(ca, server, source=""):
        answers = {
            "10.0.0.1": seen(1, is_joined=True, ca_keys=["a"], endpoints=["api"]),
            "10.0.0.2": seen(2, is_joined=True, ca_keys=[ca], endpoints=[server]),
        }
        return list(discovery.in_one_cluster([host(1), host(2, source)], answers))

    assert left_out("a", "other") == left_out("b", "api") == []
    assert left_out("b", "other", source="etcd's members") == ["10.0.0.2"]
    with pytest.raises(InputError, match="belong to 2 clusters"):
        left_out("b", "other")


def test_a_second_name_of_a_machine_is_left_out():
    found = discovery.in_one_cluster([host(1), host(2)], {"10.0.0.1": seen(1), "10.0.0.2": seen(1)})
    assert found == {"10.0.0.2": "it is the same machine as 10.0.0.1"}


def test_what_is_accepted():
    worker = Host(name="worker-b", address="10.0.0.2")
    taking = ["all", "10.0.0.0/24", "worker-*", "10.0.0.2"]
    others = ["none", "10.0.1.0/24", "fd00::/8", "worker", "10.0.0.20"]
    assert [p for p in [*taking, *others] if discovery.is_accepted(worker, [p])] == taking
    for bad in (["10.0.0/33"], ["none", "all"]):
        with pytest.raises(InputError, match="--accept-hosts"):
            discovery.check_patterns(bad)


def test_an_inventory_with_our_groups_is_printed_without_a_login(cli, tmp_path):
    """No program can be run as ssh, so a login would show as an unreadable host."""
    text = "jump\n[masters]\na ansible_host=n1\n[all:vars]\nansible_ssh_executable=/none\n"
    (tmp_path / "hosts.ini").write_text(text)
    answer = cli("inventory", "-i", "hosts.ini")
    assert (answer.code, answer.out.split("\n")[:2]) == (
        0,
        ["[kube_control_plane]", "a ansible_host=n1"],
    )
    assert "# jump: it is in no group" in answer.out
