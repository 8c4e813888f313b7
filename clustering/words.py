"""Turns items' titles, synopses, tags and categories into counts of stemmed words."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from nltk.stem.snowball import EnglishStemmer
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from .clusters import column_text

_WORD = re.compile(r"[^\W\d_]{2,}")
_MID_SENTENCE_WORD = re.compile(r"(?<=[\w,;] )[^\W\d_]{2,}")
_MAX_WORDS = 20_000


class Words:
    """A vocabulary learnt from a catalogue. `counts` has a row for each item and a column for each word."""

    def __init__(self, items: pd.DataFrame) -> None:
        self._proper_nouns = _proper_nouns(column_text(items, "text"))
        self._stemmer = EnglishStemmer()
        self._stems: dict[str, str] = {}
        documents = self._documents(items)
        # A word that only one item has links it to nothing.
        spread = Counter(stem for document in documents for stem in set(document))
        shared = sorted((stem for stem in spread if spread[stem] > 1), key=lambda stem: (-spread[stem], stem))
        self.stems = shared[:_MAX_WORDS]
        self.counts = self._count(documents) if self.stems else sparse.csr_matrix((len(items), 0))

    def count(self, items: pd.DataFrame) -> sparse.csr_matrix:
        return self._count(self._documents(items))

    def spellings(self) -> list[str]:
        """For each column, the shortest word that has its stem."""
        words = sorted(self._stems, key=lambda word: (len(word), word), reverse=True)
        shortest = {self._stems[word]: word for word in words}
        return [shortest[stem] for stem in self.stems]

    def _count(self, documents: list[list[str]]) -> sparse.csr_matrix:
        return CountVectorizer(analyzer=list, vocabulary=self.stems, dtype=np.float64).transform(documents)

    def _documents(self, items: pd.DataFrame) -> list[list[str]]:
        documents = []
        columns = (column_text(items, column) for column in ("title", "text", "tags", "category"))
        for title, text, tags, category in zip(*columns, strict=True):
            prose = [word for word in _split(f"{title} {text}") if word not in self._proper_nouns]
            documents.append(
                [self._stem(word) for word in prose + _split(f"{tags} {'' if text else category}")]
            )
        return documents

    def _stem(self, word: str) -> str:
        if word not in self._stems:
            self._stems[word] = self._stemmer.stem(word)
        return self._stems[word]


def _split(text: str) -> list[str]:
    return [word for word in _WORD.findall(text.lower()) if word not in ENGLISH_STOP_WORDS]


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
