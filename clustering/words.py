"""Finds the words in items' titles, synopses, tags and categories, and counts them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

import pandas as pd
from scipy import sparse

from .clusters import column_text
from .languages import find_languages, split_words

TEXT_COLUMNS = ("title", "text", "tags", "category")  # These are the columns that words are taken from.
_MID_SENTENCE_WORD = re.compile(r"(?<=[\w,;] )[^\W\d_]{2,}")  # This matches a word that does not start a sentence.
_MAX_TERMS = 20_000  # The vocabulary keeps the terms that occur in the most items.
_MAX_CAPITALISED_SHARE = 0.3  # If more of the words have a capital, it marks all nouns or a headline's style.


class Words:
    """A bag-of-words model of a catalogue: its vocabulary, and how often each item has each term.

    A term is a word after normalising, such as its stem. Proper nouns, and terms that only one item has, are left out.

    Attributes:
        terms: The vocabulary, starting with the term that occurs in the most items.
        counts: A sparse matrix of shape (items, terms).
    """

    def __init__(self, items: pd.DataFrame, terms_for: Callable[[list[str]], Callable[[str], str]]) -> None:
        """Learn the vocabulary of the `items`, and count their terms.

        `terms_for` gets the codes of the text's languages. It returns a function that maps a word to its term, or to ""
        to drop the word.
        """
        words = _words_of(items)
        languages = find_languages(Counter(word for prose, _ in words for word in prose))
        # German capitalises every noun, so its capitals do not mark names.
        self._proper_nouns = set() if languages[0] == "de" else _proper_nouns(column_text(items, "text"))
        self._to_term = cache(terms_for(languages))
        documents = self._documents(words)
        document_frequency = Counter(term for document in documents for term in set(document) if term)
        # A term that only one item has cannot make two items similar.
        shared_terms = [term for term, frequency in document_frequency.items() if frequency > 1]
        shared_terms.sort(key=lambda term: (-document_frequency[term], term))
        self.terms = shared_terms[:_MAX_TERMS]
        self._columns = {term: column for column, term in enumerate(self.terms)}
        self.counts = self._count(documents)

    def count(self, items: pd.DataFrame) -> sparse.csr_matrix:
        """Return how often each of these new `items` has each term of the vocabulary, shape (items, terms)."""
        return self._count(self._documents(_words_of(items)))

    def _count(self, documents: list[list[str]]) -> sparse.csr_matrix:
        """Return how often each document has each term of the vocabulary, shape (documents, terms)."""
        columns: list[int] = []
        row_starts = [0]
        for document in documents:
            columns.extend(self._columns[term] for term in document if term in self._columns)
            row_starts.append(len(columns))
        ones = [1.0] * len(columns)
        counts = sparse.csr_matrix((ones, columns, row_starts), shape=(len(documents), len(self.terms)))
        counts.sum_duplicates()
        return counts

    def _documents(self, words: list[tuple[list[str], list[str]]]) -> list[list[str]]:
        """Return each item's list of terms, given its prose words and label words. Names in the prose are dropped."""
        documents = []
        for prose, labels in words:
            common_words = [word for word in prose if word not in self._proper_nouns]
            documents.append([self._to_term(word) for word in common_words + labels])
        return documents


def _words_of(items: pd.DataFrame) -> list[tuple[list[str], list[str]]]:
    """Return two lists for each item: the words of its prose (title and synopsis), and those of its labels (tags).

    For an item without a synopsis, the categories count as labels too.
    """
    columns = [column_text(items, column) for column in TEXT_COLUMNS]
    words = []
    for title, synopsis, tags, category in zip(*columns, strict=True):
        labels = tags if synopsis else f"{tags} {category}"
        words.append((split_words(f"{title} {synopsis}"), split_words(labels)))
    return words


def _proper_nouns(texts: Iterable[str]) -> set[str]:
    """Return, in lower case, the words that the `texts` usually capitalise in the middle of a sentence.

    The set is empty if so many words are capitalised that capitals cannot be marking names.
    """
    capitalised = Counter[str]()
    lower_case = Counter[str]()
    for text in texts:
        words = _MID_SENTENCE_WORD.findall(text)
        if all(word[0].isupper() for word in words):  # A text that capitalises every word says nothing about names.
            continue
        for word in words:
            if word[0].isupper():
                capitalised[word.lower()] += 1
            else:
                lower_case[word.lower()] += 1
    if capitalised.total() > _MAX_CAPITALISED_SHARE * (capitalised.total() + lower_case.total()):
        return set()
    return set(capitalised - lower_case)
