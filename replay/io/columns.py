"""Finds the column that has each role (user, item, click and so on) from the names in a table's header."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tlbandit.errors import InputError

_ITEM_WORDS = ["item", "movie", "product", "article", "artist", "book", "track", "song", "content", "ad", "arm"]
_MORE_ITEM_WORDS = ["video", "news", "post", "offer", "banner", "creative", "game", "anime", "recipe"]

# These column names identify each role beyond doubt, and are listed with the best match first.
# They are compared without case, accents, spaces or punctuation.
USUAL_NAMES = {
    "user": [word + end for word in ("user", "customer", "visitor", "member") for end in ("", "id")]
    + ["uid", "userpseudoid", "anonymousid", "distinctid", "clientid", "reviewerid"],
    "item": [
        "item",
        *(word + "id" for word in _ITEM_WORDS),
        *("sku", "asin", "isbn"),
        *_ITEM_WORDS[1:],
        *(word + "id" for word in _MORE_ITEM_WORDS),
    ],
    "rating": ["rating", "ratings", "stars", "bookrating"],
    "time": ["time", "timestamp", "datetime", "date", "ts", "createdat", "eventtime", "eventtimestamp", "day"],
    "click": ["click", "clicked", "isclick", "isclicked", "clicks", "reward", "hasclicked", "wasclicked", "didclick"],
    "impressions": ["impressions", "impr", "imps", "impressioncount", "numimpressions", "totalimpressions"],
    "propensity": ["propensity", "propensityscore", "pscore", "actionprob", "actionprobability", "loggingprobability"],
    "position": ["position", "pos", "slot", "rank", "itemlistindex", "listposition", "itemposition"],
    "event": ["event", "eventtype", "eventname"],
    "request": ["requestid", "impressionid", "decisionid", "recommendationid", "attributiontoken", "auctionid"],
    "title": ["title", "name", "movietitle", "productname", "itemname", "booktitle", "itemtitle", "producttitle"],
    "category": ["category", "categories", "genres", "genre", "itemcategory", "productcategory"],
    "text": ["text", "synopsis", "description", "overview", "plot", "summary"],
    "tags": ["tags", "tag", "keywords"],
    "probability": ["probability", "prob", "share"],
}
USUAL_NAMES["click"] += ["clickcount", "numclicks", "totalclicks"]
# These are the roles that `--column` accepts. A reward is a click that may be a fraction.
ROLES = [*USUAL_NAMES, "reward", "start", "end", "candidates"]
SESSIONS = ["session", "sessionid"]
# A decision log names each column after its role, except for these roles. "" means that it has no such column.
_IN_DECISION_LOG = {"click": "reward", "rating": "", "impressions": "", "event": ""}
_ALL_USUAL_NAMES = {name for names in USUAL_NAMES.values() for name in names}
_MAX_NAMES_SHOWN = 15  # An error message lists no more of a header than this.


class MissingColumn(InputError):
    """Raised when a table lacks a required column."""


def plain(name: str) -> str:
    """Return a column name normalised for comparison: in lower case, without accents, spaces or punctuation.

    A RecBole type suffix such as `:token` is dropped. A name with no letter or digit is only stripped of whitespace.
    """
    untyped = re.sub(r":(token|float)(_seq)?$", "", name.strip())
    folded = unicodedata.normalize("NFKD", untyped).casefold()
    return re.sub(r"[\W_]", "", folded) or name.strip()


def is_usual(name: str) -> bool:
    """Return whether a column name, once normalised, is one of the usual names of any role."""
    return plain(name) in _ALL_USUAL_NAMES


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
    """

    required: Sequence[str]
    optional: Sequence[str] = ()
    keyed: bool = False
    others: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)
    ignored: Collection[str] = ()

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
        # A field of a nested record, such as `properties.item_id`, also matches by its last part.
        by_name = {plain(name.rpartition(".")[2]): place for place, name in enumerate(header) if "." in name}
        by_name |= {plain(name): place for place, name in reversed(list(enumerate(header)))}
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
                if (
                    name in by_name
                    and claimed.get(name, role) == role
                    and plain(header[by_name[name]]) not in self.ignored
                ):
                    found.setdefault(role, by_name[name])
        return found

    def not_found(self, header: Sequence[str], source: str, role: str, hint: str | None = None) -> MissingColumn:
        """Return, without raising it, the error which says that the table `source` has no column for a role.

        The message lists the header and ends with `hint`, which by default explains `--column`.
        """
        shown = ", ".join(repr(name[:30]) for name in header[:_MAX_NAMES_SHOWN])
        if len(header) > _MAX_NAMES_SHOWN:
            shown += ", ..."
        if hint is None:
            hint = f"; name it with --column {role}=NAME" if role in USUAL_NAMES else ""
        if hint and not any(map(is_usual, header)):
            hint += f". If there is no header, add a header row, or give each column's place, as in --column {role}=2"
        return MissingColumn(f"{source} has no {self.renamed.get(role, role)!r} column (found {shown}){hint}")
