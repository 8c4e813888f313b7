"""Collects what is found out about a table while it is read: its columns' roles, notes, and open questions."""

import re
import shlex
from dataclasses import dataclass, field

from tlbandit.errors import InputError, counted, listed
from tlbandit.names import USUAL_NAMES

from ..io.columns import short_names
from ..io.table import Table
from .schema import NamedColumns, Role, Schema, Use

# A `Bandit`'s decision log has these roles for its own bookkeeping.
OWN_LOG = [
    "decision_id",
    "exact",
    "tlbandit_log",
    "tlbandit_store",
    "tlbandit_item",
    "tlbandit_segment",
    "tlbandit_holdout",
]
_NAMED_BY_THE_USER = "you named it"


class OpenQuestions(InputError):
    """Raised when a table is ambiguous in a way that affects the results, such as which column holds the clicks.

    The message lists every such question, with the command-line options that settle it.
    """


def flag(role: str, name: str) -> str:
    """Return the command-line text `--column role=name`, with shell quotes if the name needs them."""
    return f"--column {typed(f'{role}={name}')}"


def typed(word: str) -> str:
    """Return a word as it would be typed in a shell, in quotes if it has unusual characters."""
    if re.fullmatch(r"[\w.:=-]+", word):
        return word
    return shlex.quote(word) if re.search(r'["$`\\!]', word) else f'"{word}"'


@dataclass
class Inquiry:
    """Collects each column's role, notes for the user, and questions for the user while a table of events is read.

    A step that meets an open question records it and goes on with its best guess, so that one refusal can list all the
    questions.

    Attributes:
        named: The roles that the user gave.
        source: What messages call the table.
        headers: The names of all the table's columns.
        uses: The role of each column so far, by its name.
        notes: Sentences for the user on rows that were joined, left out or changed.
        questions: The open questions, each with the flags that settle it.
    """

    named: NamedColumns
    source: str = ""
    headers: list[str] = field(default_factory=list)
    uses: dict[str, Use] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    impression_events: list[str] = field(default_factory=list)
    reward_events: list[str] = field(default_factory=list)

    def assign(self, name: str, role: str, reason: str) -> None:
        """Record a column's role and the reason for it. If the user named the column, that is the reason."""
        self.uses[name] = Use(role, _NAMED_BY_THE_USER if self.named.includes(name) else reason)

    def record(self, table: Table) -> None:
        """Add each of the table's columns that has a role to `uses`. A column that is there already keeps its role."""
        self.source = table.source
        self.headers = table.all_headers
        role_by_name = {table.headers[role]: role for role in table.columns if role in table and role not in OWN_LOG}
        for name, role in (role_by_name | table.merged).items():
            if name in self.headers and name not in self.uses:
                is_usual = set(short_names(name)).intersection(USUAL_NAMES.get(role, ()))
                self.assign(name, role, "its name" if is_usual else "its values")

    def ask(self, question: str) -> None:
        """Add a question for the user to `questions`, once. Its text must name the options that settle it."""
        if question not in self.questions:
            self.questions.append(question)

    def ask_about(self, name: str, suspicion: str, role: str, otherwise: str | None = None) -> None:
        """Add the question "The column <name> <suspicion>. If so, add ...; if not, add ..." to `questions`.

        It offers `--column` with `role` for yes. For no, it offers the role `otherwise`, or else `--ignore`.
        """
        alternative = flag(otherwise, name) if otherwise else f"--ignore {typed(name)}"
        self.ask(f"The column {name!r} {suspicion}. If so, add {flag(role, name)}; if not, add {alternative}.")

    def schema(self) -> Schema:
        """Return a `Schema` with each column's role and the reason for it. A column without a role is "unused"."""
        unused = Use(Role.UNUSED, "this run does not seem to need it")
        columns = {name: self.uses.get(name, unused) for name in self.headers if name.strip() and name not in OWN_LOG}
        columns |= {name: use for name, use in self.uses.items() if name not in columns}
        return Schema(columns, self.impression_events, self.reward_events)

    def refusal(self, obstacle: InputError | None = None) -> OpenQuestions:
        """Return the error that lists the open questions, any `obstacle` that came after them, and the guesses made."""
        lines = [f"{self.source} leaves {counted(len(self.questions), 'question')} open."]
        lines += [f"  {number}. {question}" for number, question in enumerate(self.questions, 1)]
        names_by_role: dict[str, list[str]] = {}
        for name, use in self.schema().columns.items():
            names_by_role.setdefault(use.role, []).append(name)
        unused = names_by_role.pop(Role.UNUSED, [])
        if names_by_role:
            guesses = "; ".join(f"{role} = {listed(names)}" for role, names in names_by_role.items())
            lines.append(f"The guesses that led here: {guesses}.")
        if unused:
            lines.append(f"The other columns: {listed(unused)}.")
        if obstacle:
            lines.append(f"With these guesses, reading then stopped at this: {obstacle}")
        return OpenQuestions("\n".join(lines))
