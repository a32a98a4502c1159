"""XTREME's languages, and the other names that its sources give them."""


def _without(languages: tuple[str, ...], absent: str) -> tuple[str, ...]:
    return tuple(language for language in languages if language not in absent.split())


TYDIQA_NAMES = {
    "ar": "arabic", "bn": "bengali", "en": "english", "fi": "finnish", "id": "indonesian",
    "ko": "korean", "ru": "russian", "sw": "swahili", "te": "telugu",
}  # fmt: skip

_FORTY = "af ar bg bn de el en es et eu fa fi fr he hi hu id it ja jv "
_FORTY += "ka kk ko ml mr ms my nl pt ru sw ta te th tl tr ur vi yo zh"
PANX = tuple(_FORTY.split())
UDPOS = _without(PANX, "bn jv ka ml ms my sw")
TATOEBA = _without(PANX, "en ms my yo")
XNLI = ("ar", "bg", "de", "el", "en", "es", "fr", "hi", "ru", "sw", "th", "tr", "ur", "vi", "zh")
PAWSX = ("de", "en", "es", "fr", "ja", "ko", "zh")
XQUAD = _without(XNLI, "bg fr sw ur")
MLQA = ("ar", "de", "en", "es", "hi", "vi", "zh")
TYDIQA = tuple(TYDIQA_NAMES)
BUCC = ("de", "fr", "ru", "zh")

# What XTREME-R adds to the tasks that it keeps.
ADDED = {
    "panx": ("az", "gu", "lt", "pa", "pl", "qu", "ro", "uk"),
    "udpos": ("lt", "pl", "ro", "uk", "wo"),
    "tatoeba": ("az", "lt", "pl", "ro", "uk"),
    "xquad": ("ro",),
}
UD_RELEASES = ("ud-treebanks-v2.5", "ud-treebanks-v2.7")
XCOPA = ("et", "ht", "id", "it", "qu", "sw", "ta", "th", "tr", "vi", "zh")
MEWSLIX = ("ar", "de", "en", "es", "fa", "ja", "pl", "ro", "ta", "tr", "uk")


def ud_release(language: str) -> str:
    """XTREME-R keeps XTREME's treebanks, and takes only its new languages from a later release."""
    return UD_RELEASES[language in ADDED["udpos"]]
