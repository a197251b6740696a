"""Splitting text into words. Titles, queries and the models' features all go through here."""

import unicodedata
from collections.abc import Callable

import polars as pl
import regex

MAX_CHARACTERS = 256
"""How much of a title or a query is read."""
KEYWORD = "[^,;|，、]+"
"""The pattern of one keyword among the bid words of an ad."""

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー"
UNSPACED_START = f"^[{_UNSPACED}]"
"""The pattern of a word in a script that is written without spaces."""
_UNSPACED_START = regex.compile(UNSPACED_START)
_NUMBER = r"\d+(?:[./]\d+)*"
_SIGNS = r"(?:(?:\+\+|(?<!\w\w)[#+])(?!\w))?"  # C++, C# and A+
_WORD = regex.compile(rf"(?V1)[{_UNSPACED}]+|{_NUMBER}|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+{_SIGNS}")
_NUMBER_MARKS = [
    (regex.compile(r"(?<=\d),(?=\d{3}(?!\d))"), ""),
    (regex.compile(r"(?<=\d),(?=\d\d?(?!\d))"), "."),
    (regex.compile(r"(?<![\w.])\.(?=\d)"), "0."),
    (regex.compile(r"""(?<=\d) ?(?:["”″]|'')"""), " in "),
    (regex.compile(r"(?<=\d)['’′](?!s)"), " ft "),
    (regex.compile(r"(?<=\d ?)[×*](?= ?\d)"), " x "),
    (regex.compile(r"(?<=(?<![\d.])\d+)\.0+(?![\d.])"), ""),
]
_HAS_NUMBER_MARK = regex.compile(r"""\d ?[,"”″'’′×*]|\.0|(?<![\w.])\.\d""")
_NOT_PLAIN = r"[^A-Za-z0-9 &():;!?%_,./-]|[0-9] ?,|[./][0-9]"
# Decomposing would glue "TM" to the word before it, and "1/2" to the number before it.
_BEFORE_DECOMPOSING = str.maketrans(
    dict.fromkeys("™℠®©", " ") | {fraction: f" {fraction}" for fraction in "¼½¾⅓⅔⅛⅜⅝⅞"}
)
_PLAIN_LETTERS = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "ς": "σ", "⁄": "/"}
    | dict.fromkeys(map(chr, range(0x300, 0x370)), "")
)


def normalize(text: str, limit: int = MAX_CHARACTERS) -> str:
    """The first `limit` characters of `text` without case, accents, wide forms or spare spaces."""
    if not text.isascii():
        whole = text.encode(errors="replace").decode()  # JSON can hold halves of characters
        decomposed = unicodedata.normalize("NFKD", whole.translate(_BEFORE_DECOMPOSING))
        text = unicodedata.normalize("NFC", decomposed.lower().translate(_PLAIN_LETTERS))
    return " ".join(text.lower().split())[:limit]


def split_words(text: str, limit: int = MAX_CHARACTERS) -> list[str]:
    """The normalized words in the first `limit` characters of `text`, in their order.

    A number is a word of its own, in one spelling: `1,5l` gives `1.5` and `l`, and `24"` gives `24` and `in`.
    A script that is written without spaces gives each character and each two neighbours.
    """
    text = normalize(text, limit)
    if _HAS_NUMBER_MARK.search(text):
        for mark, replacement in _NUMBER_MARKS:
            text = mark.sub(replacement, text)
    words = _WORD.findall(text.replace("'", "").replace("’", ""))
    if text.isascii():
        return words
    return [part for word in words for part in (_short_grams(word) if is_unspaced(word) else [word])]


def is_unspaced(word: str) -> bool:
    """Whether a word is in a script that is written without spaces, such as Chinese."""
    return not word.isascii() and bool(_UNSPACED_START.match(word))


def normalize_all(texts: pl.Series) -> pl.Series:
    """`normalize` for each text. Nulls stay."""
    return _map_distinct(texts, normalize)


def split_all(texts: pl.Series, limit: int = MAX_CHARACTERS) -> pl.Series:
    """`split_words` for each text, joined by spaces. Nulls stay."""
    texts = texts.cast(pl.String)
    # Most titles have nothing that any rule is about, and those are split ten times as fast as a column.
    others = (texts.str.contains(_NOT_PLAIN) | (texts.str.len_bytes() > limit)).arg_true()
    split = texts.str.to_lowercase().str.extract_all("[a-z]+|[0-9]+").list.join(" ")
    if len(others):
        split.scatter(others, _map_distinct(texts[others], lambda text: " ".join(split_words(text, limit))))
    return split


def _short_grams(run: str) -> list[str]:
    return [run[start : start + size] for start in range(len(run)) for size in (1, 2)][:-1]


def _map_distinct(texts: pl.Series, function: Callable[[str], str]) -> pl.Series:
    texts = texts.cast(pl.String)
    distinct = texts.drop_nulls().unique()
    return texts.replace(distinct, pl.Series(list(map(function, distinct.to_list())), dtype=pl.String))
