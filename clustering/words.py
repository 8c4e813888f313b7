"""Finds the words in items' titles, synopses, tags and categories, and counts them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

import pandas as pd
from scipy import sparse

from .clusters import column_text

TEXT_COLUMNS = ("title", "text", "tags", "category")
_WORD = re.compile(r"[^\W\d_]{2,}")
_MID_SENTENCE_WORD = re.compile(r"(?<=[\w,;] )[^\W\d_]{2,}")
_MAX_TERMS = 20_000


class Words:
    """A vocabulary learnt from a catalogue. `counts` has a row for each item and a column for each term.

    `to_term` turns a lower-case word into its term, or into "" to drop it.
    """

    def __init__(self, items: pd.DataFrame, to_term: Callable[[str], str]) -> None:
        self._proper_nouns = _proper_nouns(column_text(items, "text"))
        self._to_term = cache(to_term)
        documents = self._documents(items)
        # A word that only one item has links it to nothing.
        spread = Counter(term for document in documents for term in set(document) if term)
        shared = sorted((term for term in spread if spread[term] > 1), key=lambda term: (-spread[term], term))
        self.terms = shared[:_MAX_TERMS]
        self._columns = {term: column for column, term in enumerate(self.terms)}
        self.counts = self._count(documents)

    def count(self, items: pd.DataFrame) -> sparse.csr_matrix:
        return self._count(self._documents(items))

    def _count(self, documents: list[list[str]]) -> sparse.csr_matrix:
        columns: list[int] = []
        ends = [0]
        for document in documents:
            columns.extend(self._columns[term] for term in document if term in self._columns)
            ends.append(len(columns))
        counts = sparse.csr_matrix(([1.0] * len(columns), columns, ends), shape=(len(documents), len(self.terms)))
        counts.sum_duplicates()
        return counts

    def _documents(self, items: pd.DataFrame) -> list[list[str]]:
        documents = []
        columns = (column_text(items, column) for column in TEXT_COLUMNS)
        for title, text, tags, category in zip(*columns, strict=True):
            prose = [word for word in _WORD.findall(f"{title} {text}".lower()) if word not in self._proper_nouns]
            labels = _WORD.findall(f"{tags} {'' if text else category}".lower())
            documents.append([self._to_term(word) for word in prose + labels])
        return documents


def _proper_nouns(texts: Iterable[str]) -> set[str]:
    """Words that are capitalised more often than not where a sentence does not call for it."""
    balance: Counter[str] = Counter()
    for text in texts:
        words = _MID_SENTENCE_WORD.findall(text)
        capitals = [word[0].isupper() for word in words]
        if not all(capitals):  # text In Title Case or in capitals says nothing about names
            for word, capital in zip(words, capitals, strict=True):
                balance[word.lower()] += 1 if capital else -1
    return {word for word, excess in balance.items() if excess > 0}
