"""Builds the table that ufw's status or firewalld's configuration stands for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kuberemedy.areas.firewall.model.actions import Meaning
from kuberemedy.areas.firewall.model.conditions import Undecidable
from kuberemedy.areas.firewall.model.readers.rules import make_rule
from kuberemedy.areas.firewall.model.readers.tables import Heading, TableDraft
from kuberemedy.areas.firewall.model.ruleset import Rule, Table

# Each with its number, and with single spaces between its words.
Lines = Sequence[tuple[int, str]]


class Summary(NamedTuple):
    tables: list[Table]
    # What the summary does not show.
    gap: str


class SummaryTable:
    """The filter table that a summary stands for. No rule's text is the node's own."""

    def __init__(
        self, source: str, family: int, program: str | None, policies: Mapping[str, str]
    ) -> None:
        self._draft = TableDraft(source, Heading("filter", family, program))
        for chain, policy in policies.items():
            self._draft.declare(chain, policy, 1)

    def add(self, chain: str, text: str, number: int = 1) -> None:
        self.declare(chain)
        self._draft.add(chain, text.strip(), number, None, exact=False)

    def call(self, chain: str, called: str) -> None:
        self.declare(called)
        self.add(chain, f"-j {called}")

    def add_hidden(self, chain: str, what: str, target: str, doubt: str, match: str = "") -> None:
        """A rule that also tests something that the summary names, or has, but does not show."""
        self.declare(chain)
        known = make_rule(f"{match} {target}".strip(), self._draft.rules, self._draft.source)

        def interpret() -> Meaning:
            tests, action, _ = known.meaning
            return Meaning((*tests, Undecidable(what, doubt)), action)

        text = f"{match} ({what}) {target}".strip()
        self._draft.rules[chain].append(Rule(text, interpret, exact=False))

    def finish(self) -> Table:
        return self._draft.finish()

    def declare(self, chain: str) -> None:
        if chain not in self._draft.rules:
            self._draft.declare(chain, None, 1)
