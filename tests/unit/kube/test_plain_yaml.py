import pytest

from kuberemedy.kube.yaml import plain
from kuberemedy.kube.yaml.tree import Reader
from tests.support import DATA


def by_the_reader(text):
    return [(root.plain(), root.line) for root in Reader(text)]


def test_it_reads_the_samples_as_the_reader_does():
    texts = [path.read_text() for path in sorted((DATA / "ingress").glob("*.yaml"))]
    texts.append('{"a": [-0, 0.5, "y", null, NaN, 100000000000000000000], "<<": {"b": "\\u00e9"}}')
    texts.append("a: &x [y, 010, '1', 1e3, ~]\nb: *x\n---\n---\n# c\nd: |\n  e\n")
    read = [(found, text) for text in texts if (found := plain.documents(text)) is not None]
    assert len(read) > len(texts) / 2
    assert [text for _, text in read[-2:]] == texts[-2:]
    assert [found for found, _ in read] == [by_the_reader(text) for _, text in read]


@pytest.mark.parametrize(
    "text",
    ["a: 22.", "a: 1\na: 2", "1: a", "<<: {a: b}", "a: !!str 1", "a: *b", "a: [", '{"a": 22.0}'],
)
def test_anything_unusual_is_left_to_the_reader(text):
    assert plain.documents(text) is None


@pytest.mark.parametrize(
    "text", ['{"a": 1, "a": 2}', "{}\n{}", "\n{}", "{a: b}", '["\\ud800"]', "[" * 101 + "]" * 101]
)
def test_unusual_json_is_left_to_the_reader(text):
    assert plain.documents(text) is None
