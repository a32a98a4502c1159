"""Belebele: 900 questions on FLORES-200 passages, with four answers each, in 122 varieties."""

from pathlib import Path
from typing import Any

from xflax.benchmarks.published import Published, among, filled, open_columns
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.own.choices import ChoiceQuestion, right_choices
from xflax.formats.table import Sheet, table_of_records
from xflax.formats.text import read_records
from xflax.tasks.choice_scorer import ChoiceAccuracy
from xflax.tasks.families import FAMILIES
from xflax.tasks.task import Task

_ENGLISH, _TRAINING = "eng_Latn", "belebele_training_set.tsv"
_TEST_COLUMNS = (
    "flores_passage", "question", "correct_answer_num", "mc_answer1", "mc_answer2", "mc_answer3", "mc_answer4",
    "link", "question_number", "dialect",
)  # fmt: skip
_TRAINING_COLUMNS = ("passage", "question", "correct_answer_num", "answer1", "answer2", "answer3", "answer4", "split")
_VARIETIES = """
acm_Arab afr_Latn als_Latn amh_Ethi apc_Arab arb_Arab arb_Latn ars_Arab ary_Arab arz_Arab asm_Beng azj_Latn bam_Latn
ben_Beng ben_Latn bod_Tibt bul_Cyrl cat_Latn ceb_Latn ces_Latn ckb_Arab dan_Latn deu_Latn ell_Grek eng_Latn est_Latn
eus_Latn fin_Latn fra_Latn fuv_Latn gaz_Latn grn_Latn guj_Gujr hat_Latn hau_Latn heb_Hebr hin_Deva hin_Latn hrv_Latn
hun_Latn hye_Armn ibo_Latn ilo_Latn ind_Latn isl_Latn ita_Latn jav_Latn jpn_Jpan kac_Latn kan_Knda kat_Geor kaz_Cyrl
kea_Latn khk_Cyrl khm_Khmr kin_Latn kir_Cyrl kor_Hang lao_Laoo lin_Latn lit_Latn lug_Latn luo_Latn lvs_Latn mal_Mlym
mar_Deva mkd_Cyrl mlt_Latn mri_Latn mya_Mymr nld_Latn nob_Latn npi_Deva npi_Latn nso_Latn nya_Latn ory_Orya pan_Guru
pbt_Arab pes_Arab plt_Latn pol_Latn por_Latn ron_Latn rus_Cyrl shn_Mymr sin_Latn sin_Sinh slk_Latn slv_Latn sna_Latn
snd_Arab som_Latn sot_Latn spa_Latn srp_Cyrl ssw_Latn sun_Latn swe_Latn swh_Latn tam_Taml tel_Telu tgk_Cyrl tgl_Latn
tha_Thai tir_Ethi tsn_Latn tso_Latn tur_Latn ukr_Cyrl urd_Arab urd_Latn uzn_Latn vie_Latn war_Latn wol_Latn xho_Latn
yor_Latn zho_Hans zho_Hant zsm_Latn zul_Latn
"""


def _read(folder: DataFolder, split: str, language: str) -> list[ChoiceQuestion] | None:
    if split != "test":
        return _read_training(folder, split) if language == _ENGLISH else None
    if not (path := folder.find(f"{language}.jsonl")):
        return None
    table, columns = open_columns(_one_row_each(path, language), _TEST_COLUMNS)
    among(table, columns[-1], [language])
    ids = list(map("#".join, zip(filled(table, columns[-3]), filled(table, columns[-2]), strict=True)))
    return _questions(table, columns, ids, language)


def _read_training(folder: DataFolder, split: str) -> list[ChoiceQuestion] | None:
    """What the authors' assemble_training_set.py writes. Some of its sources' test parts are in it, and go unused."""
    if folder.contents is None and (path := folder.find(_TRAINING)):
        table, columns = open_columns(path, _TRAINING_COLUMNS, quoted=True)
        splits, ids = filled(table, columns[-1]), list(map(str, range(len(table.rows))))
        folder.contents = list(zip(splits, _questions(table, columns, ids, _ENGLISH), strict=True))
        if unused := sum(name not in ("train", "dev") for name in splits):
            folder.note(f"{_TRAINING}: {unused} rows are of neither train nor dev, and are left out")
    return [question for name, question in folder.contents or () if name == split] or None


def _questions(table: Sheet, columns: list[int], ids: list[str], language: str) -> list[ChoiceQuestion]:
    passage, question, right, *answers = columns[:7]
    passages, questions, *choices = (
        [text.strip() for text in table.texts(one)] for one in (passage, question, *answers)
    )
    labels = right_choices(table, right, [4] * len(ids), first=1)
    rows = zip(ids, passages, zip(*choices, strict=True), labels, questions, strict=True)
    return [ChoiceQuestion(key, language, text, own, label, asked) for key, text, own, label, asked in rows]


def _one_row_each(path: Path, language: str) -> Sheet:
    """Copies that have a passage with its questions on each line are brought to the authors' shape."""
    rows = []
    for place, record in read_records(path):
        try:
            is_grouped = isinstance(record, dict) and "items" in record
            rows += [(place, row) for row in (_ungrouped(record, language) if is_grouped else [record])]
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{path}, {place}: expected a text, its url, and items with one correct answer each."
            ) from None
    return table_of_records(path, rows)


def _ungrouped(record: Any, language: str) -> list[dict[str, Any]]:
    rows = []
    for number, item in enumerate(record["items"], 1):
        (right,) = (place for place, answer in enumerate(item["answers"], 1) if answer["correct"])
        answers, about = (answer["text"] for answer in item["answers"]), record["metadata"]["extra"]
        values = (
            record["text"],
            item["question"],
            right,
            *answers,
            about["url"],
            number,
            about.get("language", language),
        )
        rows.append(dict(zip(_TEST_COLUMNS, values, strict=True)))
    return rows


_TASK = Task(
    "belebele",
    FAMILIES["choice"],
    tuple(_VARIETIES.split()),
    _read,
    ChoiceAccuracy(choices=4),
    source_language=_ENGLISH,
    archives=("Belebele.zip",),
    expected_files=f"<variety>.jsonl and {_TRAINING}; see github.com/facebookresearch/belebele",
)
BENCHMARK = Published("Belebele", [_TASK], counts={("belebele", "test"): {"*": 900}})
