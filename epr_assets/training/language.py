"""Chooses the encoder that suits the language of a dataset's inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from epr_assets.runtime.example import Example

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_SAMPLE = 2000
_FOREIGN_SHARE = 0.1
"""The multilingual encoder is twice as slow and weaker on English, so a few stray rows do not bring it in."""

# Common words of other languages in Latin script that are no words of English.
_FOREIGN_WORDS = frozenset(
    """
    ich ist das der und nicht ein eine einen mein meine meinen mir mich wie bitte für von zu dem heute
    je les une est et pas vous mon pour avec dans quel quelle du
    el los las una que qué por para mi es cómo quiero cuál del
    il che non sono di della mio vorrei
    não um uma meu minha você quero como
    ik het een niet mijn wat hoe voor
    jag jeg och og det är er ikke inte hvad hva vad
    nie się jest czy jak jsem se na
    bir ve bu için nasıl ne
    saya yang ini untuk tidak apa bagaimana ang ng mga ako
    tôi không của là có
    en de le la ja ei mitä az egy și nu kwa ya
    """.split()  # noqa: RUF001
)
_ENGLISH_WORDS = frozenset("the and of to is are you my i it for with what how this that can from please".split())
_WORD, _OTHER_SCRIPT = regex.compile(r"[\p{L}\p{M}]+"), regex.compile(r"[\p{L}--\p{Latin}]", regex.VERSION1)


class EncoderChoice(NamedTuple):
    name: str
    reason: str


def choose_encoder(pool: Sequence[Example]) -> EncoderChoice:
    """Return the multilingual encoder if a tenth of the inputs or more are not English, and else the English one."""
    sample = pool[:_SAMPLE]
    share = sum(_is_foreign(example.input[-1000:]) for example in sample) / max(1, len(sample))
    if share >= _FOREIGN_SHARE:
        return EncoderChoice(MULTILINGUAL_ENCODER, f"{share:.0%} of the inputs look like another language than English")
    return EncoderChoice(ENGLISH_ENCODER, "the inputs look like English")


def _is_foreign(text: str) -> bool:
    """Tell whether more of a text's words point to another language, by their letters or as such, than to English."""
    words = _WORD.findall(text.lower())
    # A script without spaces makes one word of a whole sentence, so each few letters count as a word.
    foreign = len(_OTHER_SCRIPT.findall(text)) / 4 + sum(word in _FOREIGN_WORDS or not word.isascii() for word in words)
    return foreign > sum(word in _ENGLISH_WORDS for word in words)
