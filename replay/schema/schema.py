"""The `Schema`, which says what each column of the data is for, and its form as a file that the user can edit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import tomli_w

from tlbandit.errors import InputError, suggest
from tlbandit.names import USUAL_NAMES, plain


class Role(StrEnum):
    """An enum of the uses of a log's extra columns, such as context or outcome. Several columns may share one."""

    CONTEXT = "context"  # It describes the visit. It is adjusted for, and a policy may use it.
    SEGMENT = "segment"  # It says which of a segmented bandit's parts answered, and is only adjusted for.
    CANDIDATES = "candidates"  # It lists the items that the page was chosen from.
    VARIANT = "variant"  # It says which variant of an A/B test a row is in.
    ITEM = "item-attribute"
    TIME = "time-attribute"
    OUTCOME = "outcome"  # It is a post-treatment variable, known only after the pick.
    UNUSED = "unused"


AMOUNT = "amount"  # This is the role of the column that `--reward` names.
REWARD_ROLES = ("click", "reward", "click-time", AMOUNT)  # At most one of these is given.
# The reader locates a column with one of these roles only if the user names it. Otherwise its values must show it.
INFERRED_ROLES = (
    *("time", "time-of-day", "request", "second-user", "click-time"),
    *("count", "weight", "sample-rate", "quantity", "returned", "refund"),
)
SHARED_ROLES = (Role.CONTEXT, Role.ITEM, Role.TIME, Role.OUTCOME, Role.UNUSED)
# Different kinds of event may each keep these in a column of their own.
MERGED_ROLES = ("item", "position", "click", "reward", AMOUNT, "propensity", "time", "event")
ROLES = list(
    dict.fromkeys(
        [
            *USUAL_NAMES,
            *REWARD_ROLES,
            *INFERRED_ROLES,
            *("start", "end", "label", Role.CANDIDATES.value, Role.VARIANT.value),
            *(role.value for role in SHARED_ROLES),
        ]
    )
)

_FILE_HEADING = """\
# What each column of the data was taken for. Correct any role, and give this file to a run with --schema.
# A column that is not listed gets the role that its name and values show. The manual's page on data lists the roles.

"""
_EVENT_SETTINGS = {"impression": "impression_event", "reward": "reward_event"}


class Use(NamedTuple):
    """A column's role, and the reason for it as a phrase such as "its name"."""

    role: str
    reason: str


@dataclass(frozen=True)
class Schema:
    """The role of each column of a table of events, such as "item", "click" or "context", with the reason for it.

    Attributes:
        columns: Each column's use by its name, in the order of the file. It is empty for a known or synthetic data set.
        impression_events: In a stream, the events that show an item.
        reward_events: In a stream, the events that are rewards or choices.
    """

    columns: Mapping[str, Use]
    impression_events: Sequence[str] = ()
    reward_events: Sequence[str] = ()

    @property
    def roles(self) -> dict[str, str]:
        """Return each column's role by its name, which is the form that `schema=` takes."""
        return {name: str(use.role) for name, use in self.columns.items()}

    def to_toml(self) -> str:
        """Return the schema as the text of `schema.toml`, which `settings_of` reads back."""
        document: dict[str, Any] = {"columns": self.roles}
        events = {"impression": list(self.impression_events), "reward": list(self.reward_events)}
        if any(events.values()):
            document["events"] = {kind: names for kind, names in events.items() if names}
        return _FILE_HEADING + tomli_w.dumps(document)


def settings_of(schema: Mapping[str, Any], source: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the run's settings `given`, with `columns`, `impression_event` and `reward_event` added from a schema.

    `schema` is the content of a `schema.toml`, or just a mapping from columns to roles. Where `given` names a column or
    a role that only one column can have, it overrides the schema. `source` is what messages call the schema.
    """
    is_document = isinstance(schema.get("columns"), Mapping)
    role_by_column = schema["columns"] if is_document else schema
    events = schema.get("events", {}) if is_document else {}
    has_other_tables = is_document and schema.keys() - {"columns", "events"}
    if has_other_tables or not isinstance(events, Mapping) or events.keys() - _EVENT_SETTINGS.keys():
        raise InputError(f"{source} may hold only [columns], and [events] with the lists 'impression' and 'reward'")

    given_columns = {str(role).lower(): _as_list(names) for role, names in given.get("columns", {}).items()}
    claimed_names = [name for names in given_columns.values() for name in names]
    for key in ("ignore", "reward", "variant", "label", "attributes"):
        claimed_names += _as_list(given.get(key, []))
    claimed = {plain(str(name)) for name in claimed_names}
    taken_roles = given_columns.keys() - set(SHARED_ROLES)
    if "reward" in given or taken_roles.intersection(REWARD_ROLES):
        taken_roles.update(REWARD_ROLES)

    columns: dict[str, list] = {}
    for name, role in role_by_column.items():
        role = str(role).strip().lower()
        if role not in ROLES:
            raise InputError(f"{source}: the column {name!r} has the role {role!r}; {suggest(role, ROLES, 'roles')}")
        if plain(str(name)) not in claimed and role not in taken_roles:
            columns.setdefault(role, []).append(name)
    for role, names in given_columns.items():
        columns[role] = [*columns.get(role, []), *names]
    return {_EVENT_SETTINGS[kind]: names for kind, names in events.items()} | dict(given) | {"columns": columns}


def _as_list(names: Any) -> list:
    """Return a list or a tuple as a list, and any other value as a list of one."""
    return list(names) if isinstance(names, list | tuple) else [names]


@dataclass(frozen=True)
class NamedColumns:
    """The roles that the user gave, with `--column`, `--reward` or a schema.

    Attributes:
        first: The name of the column that has each role, for the roles that only one column needs.
        further: The role of each other column that was named, by its normalised name.
    """

    first: Mapping[str, str]
    further: Mapping[str, str]

    @classmethod
    def of(cls, columns: Mapping[str, str | Sequence[str]]) -> "NamedColumns":
        """Build a `NamedColumns` from a mapping such as `{"item": "sku", "context": ["device", "country"]}`.

        Raise an InputError for an unknown role, or for several columns in a role that only one can have.
        """
        first = {}
        further: dict[str, str] = {}
        for role, given in columns.items():
            names = _as_list(given)
            if role not in ROLES:
                raise InputError(f"--column {role}=...: {suggest(role, ROLES, 'roles')}")
            if len(names) > 1 and role not in (*SHARED_ROLES, *MERGED_ROLES):
                raise InputError(f"only one column can have the role {role}, and {names[0]!r} and {names[1]!r} do")
            if names and role not in SHARED_ROLES:
                first[role] = names.pop(0)
            further |= {plain(name): role for name in names}
        if len(rewards := first.keys() & set(REWARD_ROLES)) > 1:
            raise InputError(f"--column: name either the {' or the '.join(sorted(rewards))}, not both")
        for role in (Role.CANDIDATES, Role.VARIANT):
            if role in first:
                further[plain(first[role])] = role
        return cls(first, further)

    def includes(self, name: str) -> bool:
        """Return whether the user gave a role to the column with this name."""
        return plain(name) in self.further or plain(name) in map(plain, self.first.values())
