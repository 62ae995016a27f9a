"""The instructor's secret. A student who has a notebook can test guesses at it, so a new one must be random."""

import math
import re
import string
from pathlib import Path

from maialab._support import files
from maialab._support.errors import InputError

SHORTEST = 16
FEWEST_BITS = 48
_ADVICE = 'Make one with: python -c "import secrets; print(secrets.token_hex())" > secret.txt'

_JUDGED = 500  # characters
_RUN = 4
_SEQUENCES = (
    string.ascii_lowercase,
    "01234567890 !@#$%^&*()",
    "qwertyuiop[] asdfghjkl;' zxcvbnm,./ qwertzuiop yxcvbnm azertyuiop qsdfghjklm wxcvbn",
    "1qaz2wsx3edc4rfv5tgb6yhn7ujm8ik,9ol.0p;/ qazwsxedcrfvtgbyhnujmikolp 1q2w3e4r5t6y7u8i9o0p",
    "a1b2c3d4e5f6g7h8i9j0 1a2b3c4d5e6f7g8h9i0j aabbccddeeffgghh 11223344556677889900",
    f"{math.pi * 1e15:.0f} {math.e * 1e15:.0f}",
)
_RUNS = " ".join((*_SEQUENCES, *(sequence[::-1] for sequence in _SEQUENCES)))
_SEPARATED_WORD = re.compile(r"(?<![^ ._-])(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12})(?![^ .,!?_-])")
_JOINED_WORDS = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}")
_COMMON_LETTERS = "etaoinshrdlcum"
_DISGUISED_VOWEL = re.compile(r"(?<=[A-Za-z])[0134@](?=[a-z])")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_ALPHABETS = (string.digits, string.hexdigits[:16], string.ascii_lowercase + string.digits)


def read_secret(path: Path) -> str:
    """The text of a file."""
    with files.error_context(path):
        if len(secret := files.read_text(path).strip()) < SHORTEST:
            raise InputError(f"a secret needs at least {SHORTEST} characters. {_ADVICE}")
    return secret


def check_strength(secret: str) -> None:
    """Raise if a secret is too easily guessed for new homework to be set with it."""
    if random_bits(secret) < FEWEST_BITS:
        raise InputError(
            "this secret is too weak: a student could guess it from a notebook, and work out everyone's answers. "
            f"Words, years, repeats and runs of keys add nothing to it. {_ADVICE}"
        )


def random_bits(secret: str) -> float:
    """An estimate of the bits in a secret's random-looking characters.

    Words count for nothing, since a quotation cannot be told from words drawn by dice.

    >>> random_bits("correct horse battery"), random_bits("9f27c04b")
    (0.0, 32.0)
    """
    text = "".join(character if character.isascii() else " " for character in secret[:_JUDGED])
    lower = text.lower()
    guessable = [match.span() for match in (*_words(text), *_YEAR.finditer(text))]
    for start in range(len(text) - _RUN + 1):
        run = lower[start : start + _RUN]
        if run in _RUNS or lower.find(run) < start or len(set(run)) == 1:
            guessable.append((start, start + _RUN))
    skipped = {index for span in guessable for index in range(*span)}
    rest = [character for index, character in enumerate(text) if index not in skipped and character not in " ._-"]
    alphabet = next((len(each) for each in _ALPHABETS if set("".join(rest).lower()) <= set(each)), 64)
    return len(rest) * math.log2(min(alphabet, 2 * len(set(rest)) + 1))


def _words(text: str) -> list[re.Match[str]]:
    """The stretches of a text that read like language. Random letters hold a few short ones, which are let be."""
    if set(text) <= set(string.hexdigits):
        return list(re.finditer("[a-f]{8,}", text.lower()))
    joined = [word for word in _JOINED_WORDS.finditer(_DISGUISED_VOWEL.sub("e", text)) if _is_wordlike(word[0].lower())]
    is_mostly_words = sum(len(word[0]) for word in joined) > sum(map(str.isalpha, text)) * 2 / 3
    return [*_SEPARATED_WORD.finditer(text), *(word for word in joined if is_mostly_words or len(word[0]) > 7)]


def _is_wordlike(letters: str) -> bool:
    vowels = sum(letter in "aeiouy" for letter in letters) / len(letters)
    common = sum(letter in _COMMON_LETTERS for letter in letters) / len(letters)
    return (vowels > 0.1 and common >= 0.7) or (vowels >= 0.25 and not re.search("[^aeiouy]{5}", letters))
