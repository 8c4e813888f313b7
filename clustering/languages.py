"""Splits text in any script into words, detects its languages, drops their stop words and stems the rest."""

import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import regex
import stopwordsiso

# These scripts put no spaces between words, or attach endings to them.
_UNSPACED = r"\p{Han}\p{Hangul}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# This matches a run of unspaced script, or a word of two or more other letters. It skips Hiragana, mostly grammar.
_WORD = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}]--[{_UNSPACED}\p{{Hiragana}}]]{{2,}})", regex.V1)
_PARTICLES = regex.compile("[的了是在和与與也都]")  # These common Chinese function words end a phrase.
_CHARACTER = regex.compile(r"\X")  # This matches one character together with its combining marks.
_MIN_STOP_WORD_SHARE = 0.04  # A language is detected if its stop words make up this share of the text.
_MIN_STOP_WORDS_OF_MAIN = 2  # The text must have this many distinct stop words of its main language.
_MIN_STOP_WORDS_OF_OTHER = 5  # It must have this many of each further language.
_SHORT_WORD_WEIGHT = 0.5  # Almost any two ASCII letters are a stop word in some language, so they count for less.
# These are the languages that nltk's Snowball stemmer knows, by their ISO 639-1 codes.
_SNOWBALL = {
    "ar": "arabic",
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nl": "dutch",
    "no": "norwegian",
    "pt": "portuguese",
    "ro": "romanian",
    "ru": "russian",
    "sv": "swedish",
}


def split_words(text: str) -> list[str]:
    """Return the words of the `text` in lower case. In scripts without spaces, character bigrams stand for words."""
    words = []
    for unspaced_run, word in _WORD.findall(unicodedata.normalize("NFKC", text).lower()):
        if word:
            words.append(word)
            continue
        for phrase in _PARTICLES.split(unspaced_run):
            characters = _CHARACTER.findall(phrase)
            if len(characters) == 1:
                words.append(characters[0])
            else:
                words.extend(first + second for first, second in pairwise(characters))
    return words


@cache
def stop_words(language: str) -> frozenset[str]:
    """Return the stop words of a `language`, which is given by its ISO 639-1 code, such as "en"."""
    if language != "en":
        return frozenset(stopwordsiso.stopwords(language))
    # The English list of stopwordsiso has meaningful words, such as "web" and "world".
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS


def find_languages(counts: Counter[str]) -> list[str]:
    """Return the codes of the languages of a text with these word `counts`, the main one first, or else ["en"].

    The language whose stop words make up the largest share of the text is taken, and those words are set aside. This
    repeats until no language's share is large enough.
    """
    languages: list[str] = []
    remaining = dict(counts)
    while True:
        min_stop_words = _MIN_STOP_WORDS_OF_OTHER if languages else _MIN_STOP_WORDS_OF_MAIN
        shares = {}
        for language in sorted(stopwordsiso.langs()):
            present = remaining.keys() & stopwordsiso.stopwords(language)
            if len(present) >= min_stop_words:
                weighted_count = sum(remaining[word] * _stop_word_weight(word) for word in present)
                shares[language] = weighted_count / counts.total()
        best = max(shares, key=lambda language: (shares[language], language == "en"), default="")
        if not best or shares[best] < _MIN_STOP_WORD_SHARE:
            return languages or ["en"]
        languages.append(best)
        explained = stopwordsiso.stopwords(best)
        remaining = {word: count for word, count in remaining.items() if word not in explained}


def _stop_word_weight(word: str) -> float:
    """Return how much one occurrence of this stop word counts as evidence that a text is in its language."""
    return _SHORT_WORD_WEIGHT if len(word) <= 2 and word.isascii() else 1


def stemmer(languages: list[str]) -> Callable[[str], str]:
    """Return a function that maps a word to its stem, or to "" if it is a stop word in any of the `languages`.

    Words are stemmed by the rules of the first language. If nltk has none for it, they are left as they are.
    """
    from nltk.stem.snowball import SnowballStemmer  # This is slow to import.

    all_stop_words = frozenset().union(*map(stop_words, languages))
    main_language = languages[0]
    stem = SnowballStemmer(_SNOWBALL[main_language]).stem if main_language in _SNOWBALL else str
    return lambda word: "" if word in all_stop_words else stem(word)
