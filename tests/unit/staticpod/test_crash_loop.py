from ansible_collections.kuberemedy.k8s.plugins.module_utils.staticpod.pod import last_error

BEGUN = ["I0101 00:00:00.0 1 server.go:150] Version: v1.34.3", 'I0101 00:00:00.1 1 a.go:1] "Go"']


def test_the_reason_is_of_the_last_start_that_failed():
    failed = [*BEGUN, 'E0101 00:00:01.0 1 run.go:72] "command failed" err="no such policy"']
    assert last_error(failed, BEGUN) == "no such policy"


def test_with_no_reason_it_is_the_last_line():
    assert (last_error(BEGUN), last_error([])) == (BEGUN[-1], "it logged nothing")
