"""The family and usual script of XTREME's languages, and of other widely used ones."""

import re
from dataclasses import dataclass

from xflax.tasks.language_codes import THREE_LETTER_CODES

_FAMILIES = {
    "Afro-Asiatic": "am ar ha he mt om so ti",
    "Austroasiatic": "km vi",
    "Austronesian": "ceb fil id jv mg mi ms su tl",
    "Basque": "eu",
    "Dravidian": "kn ml ta te",
    "Indo-European: Baltic": "lt lv",
    "Indo-European: Celtic": "br cy ga gd",
    "Indo-European: Germanic": "af da de en fo is nb nl nn no sv yi",
    "Indo-European: Greek": "el",
    "Indo-European: Indo-Aryan": "as bn gu hi mr ne or pa sd si ur",
    "Indo-European: Iranian": "fa ps tg",
    "Indo-European: Romance": "ca es fr gl it pt ro",
    "Indo-European: Slavic": "be bg bs cs hr mk pl ru sk sl sr uk",
    "Indo-European: other": "hy sq",
    "Japonic": "ja",
    "Kartvelian": "ka",
    "Koreanic": "ko",
    "Kra-Dai": "lo th",
    "Mongolic": "mn",
    "Niger-Congo": "ig lg rw sn sw wo xh yo zu",
    "Sino-Tibetan": "bo my zh",
    "Turkic": "az kk ky tr tt ug uz",
    "Uralic": "et fi hu",
}
# The other languages above are written in Latin letters.
_SCRIPTS = {
    "Arab": ("Arabic", "ar fa ps sd ug ur"),
    "Armn": ("Armenian", "hy"),
    "Brah": ("Brahmic", "as bn bo gu hi km kn lo ml mr my ne or pa si ta te th"),
    "Cyrl": ("Cyrillic", "be bg kk ky mk mn ru sr tg tt uk"),
    "Ethi": ("Ethiopic", "am ti"),
    "Geor": ("Georgian", "ka"),
    "Grek": ("Greek", "el"),
    "Hani": ("Han and kana", "ja zh"),
    "Hang": ("Hangul", "ko"),
    "Hebr": ("Hebrew", "he yi"),
    "Latn": ("Latin", ""),
}
_FAMILY_OF = {code: family for family, codes in _FAMILIES.items() for code in codes.split()}
_SCRIPT_OF = {code: script for script, codes in _SCRIPTS.values() for code in codes.split()}
_TWO_LETTERS = {long: short for short, long in THREE_LETTER_CODES.items()} | {"zho": "zh", "swa": "sw", "fas": "fa"}
UNLISTED = "not listed"


@dataclass(frozen=True)
class Language:
    family: str
    script: str


def describe_language(code: str) -> Language:
    """Of a code such as de, deu, pt-BR or hi_Latn."""
    base, *subtags = re.split("[-_]", code)
    base = _TWO_LETTERS.get(base.lower(), base.lower())
    named = [_SCRIPTS[tag.title()][0] for tag in subtags if tag.title() in _SCRIPTS]
    usual = _SCRIPT_OF.get(base, "Latin" if base in _FAMILY_OF else UNLISTED)
    return Language(_FAMILY_OF.get(base, UNLISTED), named[0] if named else usual)
