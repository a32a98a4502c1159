import pytest
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

from xflax.languages import UNLISTED, Language, describe_language, short_code, spellings_of
from xflax.tasks.registry import TASKS

SIB_200 = [*FAIRSEQ_LANGUAGE_CODES, "arb_Latn", "min_Arab", "nqo_Nkoo", "sat_Olck"]
MASAKHANER = "amh bam bbj ewe fon hau ibo kin lug luo mos nya pcm sna swa tsn twi wol xho yor zul"
NUSAX = "acehnese balinese buginese english indonesian javanese madurese minangkabau ngaju sundanese"
AMERICAS_NLI = "aym bzd cni gn hch nah oto quy shp tar"


def test_the_languages_of_benchmarks_all_have_a_family_and_a_script():
    codes = [*TASKS["panx"].languages, *SIB_200, *f"{MASAKHANER} {NUSAX} toba_batak {AMERICAS_NLI}".split()]
    assert [code for code in codes if UNLISTED in vars(describe_language(code)).values()] == []


def test_xtremes_languages_are_in_the_twelve_families_and_two_isolates_of_its_paper():
    families = {describe_language(code).family.partition(":")[0] for code in TASKS["panx"].languages}
    assert len(families) == 14 and {"Basque", "Koreanic"} < families


@pytest.mark.parametrize(
    ("names", "family", "script"),
    [
        ("hi hin hin_Deva Hindi", "Indo-European: Indo-Aryan", "Brahmic"),
        ("hin_Latn", "Indo-European: Indo-Aryan", "Latin"),
        ("pt-BR por", "Indo-European: Romance", "Latin"),
        ("sw swa swh_Latn sw-KE swahili", "Atlantic-Congo", "Latin"),
        ("kk kaz", "Turkic", "Cyrillic"),
        ("zh zho_Hans zh-TW cmn chinese", "Sino-Tibetan", "Han and kana"),
        ("am amh", "Afro-Asiatic", "Ethiopic"),
        ("ar arb_Arab", "Afro-Asiatic", "Arabic"),
        ("el greek", "Indo-European: Greek", "Greek"),
        ("medical xx python und", UNLISTED, UNLISTED),
    ],
)
def test_codes_and_names(names, family, script):
    assert {describe_language(name) for name in names.split()} == {Language(family, script)}


def test_spellings_of_one_language():
    assert spellings_of("en", ["eng_Latn", "en-US", "English", "es"]) == ["eng_Latn", "en-US", "English"]
    assert spellings_of("en", ["en-US", "en"]) == ["en"] and spellings_of("en-US", ["en-GB"]) == []
    assert spellings_of("swa", ["swh_Latn", "swe_Latn"]) == ["swh_Latn"]
    assert spellings_of("zh-Hant", ["zho_Hans", "zho_Hant"]) == ["zho_Hant"]
    assert spellings_of("ar", ["arb_Arab", "arz_Arab"]) == ["arb_Arab"]
    assert [short_code(name) for name in ("deu_Latn", "tl", "cmn", "medical")] == ["de", "tl", "zh", "medical"]
