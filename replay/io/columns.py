"""Finds the column that has each role (user, item, click and so on) from the names in a table's header."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from bandits.storage.decisions import PAGE_FIELDS
from tlbandit.errors import InputError, listed
from tlbandit.names import CANDIDATES, USUAL_NAMES, last_part, plain

# A decision log names each column after its role, except for these roles. "" means that it has no such column.
_IN_DECISION_LOG = {"click": "reward", "rating": "", "impressions": "", "event": ""}
_ALL_USUAL_NAMES = {name for names in USUAL_NAMES.values() for name in names}


class MissingColumn(InputError):
    """Raised when a table lacks a required column."""


def is_usual(name: str) -> bool:
    """Return whether a column name is one that is recognised for some role, such as "User ID", "sku" or "clicks"."""
    return plain(name) in _ALL_USUAL_NAMES


def short_names(name: str) -> list[str]:
    """Return the normalised names that a column answers to: its whole name, its last two parts, and its last part.

    For `event.properties.item_id` they are "eventpropertiesitemid", "propertiesitemid" and "itemid".
    """
    return [plain(name), plain(".".join(name.split(".")[-2:])), last_part(name)]


@dataclass(frozen=True)
class Wanted:
    """A description of the columns to read from a table, by role.

    Attributes:
        required: The roles that the table must have.
        optional: The roles to read if the table has them.
        keyed: Whether the first required role is the table's key, so that its column may simply be called `id`.
        others: Whether to keep every other column too, under its own name.
        renamed: The column that the user gave for each role, as a name or as a position counted from 1.
        ignored: The normalised names of the columns to leave out.
        reserved: The normalised names of the columns that the user has said have none of these roles.
        opens_lists: Whether each field of a list of records becomes a column of lists.
        further: The names of the columns without a role that the run has been asked to use.
        stand_ins: The normalised names of the columns that may take the first required role if no other has it.
            A `*` in one stands for any text.
    """

    required: Sequence[str]
    optional: Sequence[str] = ()
    keyed: bool = False
    others: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)
    ignored: Collection[str] = ()
    reserved: Collection[str] = ()
    opens_lists: bool = False
    further: Collection[str] = ()
    stand_ins: Sequence[str] = ()

    def may_need(self, name: str) -> bool:
        """Return whether to keep the JSON field `name` as a column, however few records have it.

        It is kept if it may have a role, belongs to a decision log, or is or holds a field that the user named.
        """
        if name.startswith("tlbandit_") or name in PAGE_FIELDS:
            return True
        spellings = short_names(name)
        return not self._known_names.isdisjoint(spellings) or any(
            given.startswith(spellings[0]) for given in self._given_names
        )

    @cached_property
    def _given_names(self) -> set[str]:
        """The normalised names of the columns that the user named for any purpose."""
        return {*map(plain, [*self.renamed.values(), *self.further]), *self.reserved, *self.ignored, *self.stand_ins}

    @cached_property
    def _known_names(self) -> set[str]:
        """The normalised names that the user gave, or that a column with a role usually has."""
        return {*self._given_names, *_ALL_USUAL_NAMES, *CANDIDATES, *map(plain, [*self.required, *self.optional])}

    def opens(self, name: str, header: Sequence[str]) -> bool:
        """Return whether to split the list of records in the column `name` into a column for each of their fields.

        A page's candidates, and a decision log's lists, describe a request and never stand for rows.
        """
        is_candidates = last_part(name) in CANDIDATES or plain(name) == plain(self.renamed.get("candidates", ""))
        return self.opens_lists and not is_candidates and "tlbandit_log" not in header

    def spellings(self, role: str) -> list[str]:
        """Return the normalised names that a role's column may have, best first, starting with any the user gave."""
        usual = USUAL_NAMES.get(role, [] if role in self.renamed else [plain(role)])
        if self.keyed and role == self.required[0]:
            usual = [*usual[:2], "id", *usual[2:]]
        return [plain(self.renamed[role]), *usual] if role in self.renamed else usual

    @property
    def positions(self) -> dict[str, int]:
        """Return the column position, counted from 0, of each role that the user gave by number.

        The result is empty unless every required role was given by number, and every number is at least 1.
        """
        numbers = {role: int(name) - 1 for role, name in self.renamed.items() if name.strip().isdecimal()}
        covers_required = set(self.required) <= numbers.keys()
        return numbers if covers_required and min(numbers.values(), default=-1) >= 0 else {}

    @property
    def named(self) -> dict[str, str]:
        """Return the column name that the user gave for each role, leaving out the roles given by position."""
        return {role: name for role, name in self.renamed.items() if role not in self.positions}

    def missing(self, header: Sequence[str]) -> list[str]:
        """Return the required roles that no name in the header matches."""
        found = self.locate(header)
        return [role for role in self.required if role not in found]

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """Return the position in the header, counted from 0, of each wanted role that one of its names matches."""
        claimed = {plain(name): role for role, name in self.renamed.items()}
        # A field of a nested record, such as `properties.item_id`, also matches by the end of its name.
        by_name: dict[str, int] = {}
        names_by_place = [short_names(name) for name in header]
        for closeness in range(3):
            for place, names in enumerate(names_by_place):
                is_free = names[0] not in self.ignored and names[0] not in self.reserved
                if is_free:
                    by_name.setdefault(names[closeness], place)
        found: dict[str, int] = {}
        is_decision_log = "tlbandit_log" in header
        for role in (*self.required, *self.optional):
            if is_decision_log and role != "user" and role not in self.renamed:
                # Only the exact name counts here, because a decision log's other columns describe the visitor.
                name = _IN_DECISION_LOG.get(role, role)
                if name in header and plain(name) not in self.ignored:
                    found[role] = header.index(name)
                continue
            for name in self.spellings(role):
                if name not in by_name:
                    continue
                owner = claimed.get(name) or claimed.get(plain(header[by_name[name]]), role)
                if owner == role:
                    found.setdefault(role, by_name[name])
        for name in self.stand_ins if not is_decision_log else ():
            for place, names in enumerate(names_by_place):
                is_free = names[0] not in self.ignored and place not in found.values()
                if is_free and any(fnmatchcase(own, name) for own in names):
                    found.setdefault(self.required[0], place)
        return found

    def not_found(self, header: Sequence[str], source: str, role: str, hint: str | None = None) -> MissingColumn:
        """Return, without raising it, the error which says that the table `source` has no column for a role.

        The message lists the header and ends with `hint`, which by default explains `--column`.
        """
        if hint is None:
            hint = f"; name it with --column {role}=NAME" if role in USUAL_NAMES else ""
        if hint and not any(map(is_usual, header)):
            hint += f". If there is no header, add a header row, or give each column's place, as in --column {role}=2"
        return MissingColumn(f"{source} has no {self.renamed.get(role, role)!r} column (found {listed(header)}){hint}")
