"""Which column of someone's table is which, by its name."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tlbandit.errors import InputError

_ITEM_WORDS = ["item", "movie", "product", "article", "artist", "book", "track", "song", "content", "ad", "arm"]
_MORE_ITEM_WORDS = ["video", "news", "post", "offer", "banner", "creative", "game", "anime", "recipe"]

# Names that leave no doubt, the best match first. They are compared without case, accents, spaces or punctuation.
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
# What `--column` takes. A reward is a click that may be a fraction.
ROLES = [*USUAL_NAMES, "reward", "start", "end"]
SESSIONS = ["session", "sessionid"]
_IN_DECISION_LOG = {"click": "reward", "rating": "", "impressions": "", "event": ""}
_KNOWN = {name for names in USUAL_NAMES.values() for name in names}


class MissingColumn(InputError):
    pass


def plain(name: str) -> str:
    untyped = re.sub(r":(token|float)(_seq)?$", "", name.strip())  # as RecBole writes them
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", untyped).casefold()) or name.strip()


def is_usual(name: str) -> bool:
    return plain(name) in _KNOWN


@dataclass(frozen=True)
class Wanted:
    """The columns to read. The first of `required` may be called `id` where the table is keyed by it."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    keyed: bool = False
    others: bool = False  # also keep every other column, under its own name
    renamed: Mapping[str, str] = field(default_factory=dict)  # the user's word on which column has a role
    ignored: Collection[str] = ()  # plain names

    def spellings(self, role: str) -> list[str]:
        usual = USUAL_NAMES.get(role, [] if role in self.renamed else [plain(role)])
        if self.keyed and role == self.required[0]:
            usual = [*usual[:2], "id", *usual[2:]]
        return [plain(self.renamed[role]), *usual] if role in self.renamed else usual

    @property
    def positions(self) -> dict[str, int]:
        """From 0, if the user has named the required columns by their places."""
        numbers = {role: int(name) - 1 for role, name in self.renamed.items() if name.strip().isdecimal()}
        return numbers if set(self.required) <= numbers.keys() and min(numbers.values(), default=-1) >= 0 else {}

    @property
    def named(self) -> dict[str, str]:
        """`renamed` without the places."""
        return {role: name for role, name in self.renamed.items() if role not in self.positions}

    def missing(self, header: Sequence[str]) -> list[str]:
        found = self.locate(header)
        return [role for role in self.required if role not in found]

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """The position in the header of each role that it has."""
        claimed = {plain(name): role for role, name in self.renamed.items()}
        # A field of a nested record, such as `properties.item_id`, also goes by its last part.
        by_name = {plain(name.rpartition(".")[2]): place for place, name in enumerate(header) if "." in name}
        by_name |= {plain(name): place for place, name in reversed(list(enumerate(header)))}
        found: dict[str, int] = {}
        is_decision_log = "tlbandit_log" in header
        for role in (*self.required, *self.optional):
            if is_decision_log and role != "user" and role not in self.renamed:  # all else is about the visitor
                name = _IN_DECISION_LOG.get(role, role)
                found |= {role: header.index(name)} if name in header and plain(name) not in self.ignored else {}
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
        shown = ", ".join(repr(name[:30]) for name in header[:15]) + (", ..." if len(header) > 15 else "")
        if hint is None:
            hint = f"; name it with --column {role}=NAME" if role in USUAL_NAMES else ""
        if hint and not any(map(is_usual, header)):
            hint += f". If there is no header, add a header row, or give each column's place, as in --column {role}=2"
        return MissingColumn(f"{source} has no {self.renamed.get(role, role)!r} column (found {shown}){hint}")
