"""What a run needs from a table of events."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from .streams import Events
from .variants import TestSettings


@dataclass
class Needs:
    """Holds what a run needs from a table of events, and what the user has said about how to read it.

    Attributes:
        kind: `LOG` or `INTERACTIONS` if the protocol accepts only one, or None to infer it from the columns.
        rows_are_choices: Whether the user has said that each row is an item that a user chose.
        time: Whether the events need a `time` array to sort by. A log's `Visits` get the times in any case.
        visitors: Whether the visitors' attributes are needed as a table, in `Dataset.visitors`.
        personal: Whether a target policy may use the visitors' context.
        attributes: The names of a log's columns that describe the visitor and must be read.
        all_items: Whether the catalogue of interactions should include the item file's items that no one chose.
        ratings: Whether ratings are used, and so must be valid numbers.
        reward: The name of the column of reward amounts, such as revenue, or None if the rewards are clicks.
        label: The name of the column of labels, if the table is one for classification.
        item_columns: The names of the item columns that the run clusters by.
        events: The user's settings for reading an event stream.
        anonymous: The user IDs that stand for unknown visitors, or None to guess them.
        test: Whether the log is read as an A/B test, and what the user has said about one.
        is_history: Whether the table is a history file, whose times must be found under any fitting name.
    """

    kind: str | None = None
    rows_are_choices: bool = False
    time: bool = False
    visitors: bool = False
    personal: bool = False
    attributes: Collection[str] = ()
    all_items: bool = False
    ratings: bool = False
    reward: str | None = None
    label: str | None = None
    item_columns: Collection[str] = ()
    events: Events = field(default_factory=Events)
    anonymous: Sequence[str] | None = None
    test: TestSettings = field(default_factory=TestSettings)
    is_history: bool = False
