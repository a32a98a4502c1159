"""XTREME-R: seven of XTREME's tasks, some in more languages, and three new ones."""

from dataclasses import replace

from xflax.benchmarks.xtreme import languages, lareqa, mewslix, xcopa
from xflax.benchmarks.xtreme.benchmark import Xtreme
from xflax.benchmarks.xtreme.tasks import TASKS
from xflax.config import Data
from xflax.tasks.choice_scorer import ChoiceAccuracy
from xflax.tasks.families import FAMILIES
from xflax.tasks.ranking_scorer import Ranking
from xflax.tasks.supply import Supply
from xflax.tasks.task import Task

_NAME = "XTREME-R"
_KEPT = tuple(
    replace(task, edition=_NAME, languages=tuple(sorted([*task.languages, *languages.ADDED.get(task.name, ())])))
    for task in TASKS
    if task.name not in ("pawsx", "bucc2018")
)
_NEW = (
    Task(
        "xcopa",
        FAMILIES["choice"],
        languages.XCOPA,
        xcopa.read_xcopa,
        ChoiceAccuracy(choices=2),
        archives=("COPA.zip", "COPA-resources.tgz", "xcopa*.zip"),
        expected_files="{val,test}.<language>.jsonl of github.com/cambridgeltl/xcopa, and COPA.zip or copa-dev.xml",
    ),
    Task(
        "lareqa",
        FAMILIES["search"],
        languages.XQUAD,
        lareqa.read_lareqa,
        Ranking(),
        dev_is_test=True,
        borrows_from="xquad",
        read_pool=lareqa.read_pool,
        archives=("lareqa*.zip",),
        expected_files="xquad-r/<language>.json of github.com/google-research-datasets/lareqa",
    ),
    Task(
        "mewslix",
        FAMILIES["search"],
        languages.MEWSLIX,
        mewslix.read_mewslix,
        Ranking(has_one_relevant=True),
        read_pool=mewslix.read_pool,
        expected_files="candidate_set_entities.jsonl, wikipedia_pairs-train.jsonl and wikinews_mentions-<split>.jsonl",
    ),
)
_SIQA = Task(
    "siqa",
    FAMILIES["choice"],
    ("en",),
    xcopa.read_siqa,
    ChoiceAccuracy(choices=3),
    archives=("socialIQa_v1.4.tgz",),
    shared_folders=("xcopa",),
    expected_files="socialIQa_v1.4.tgz or its contents",
)
# All but the second `retrieval` are the official scorer's, which cannot score LAReQA and so never gives `all_task`.
_GROUPS = {
    "classification": ("xnli", "xcopa"),
    "tagging": ("panx", "udpos"),
    "qa": ("xquad", "mlqa", "tydiqa"),
    "retrieval": ("tatoeba", "mewslix"),
    "retrieval_with_lareqa": ("tatoeba", "mewslix", "lareqa"),
    "multi_choice": ("xcopa",),
    "all_task": tuple(task.name for task in (*_KEPT, *_NEW)),
}
_COUNTS = {
    ("siqa", "train"): {"en": 33_410},
    ("siqa", "dev"): {"en": 1954},
    ("xcopa", "train"): {"en": 400},
    ("xcopa", "dev"): {"*": 100},
    ("xcopa", "test"): {"*": 500},
    ("lareqa", "train"): {"en": 87_599},
    ("lareqa", "test"): {"*": 1190},
    ("mewslix", "train"): {"en": 167_719},
}


class _Revised(Xtreme):
    """The tasks that it keeps get their data from XTREME."""

    has_sources = False

    def supply(self, task: Task, settings: Data) -> Supply:
        return (lareqa.SquadSupply if task.borrows_from else Supply)(task, settings)


XTREME_R = _Revised(_NAME, (*_NEW, _SIQA), _GROUPS, "all_task", _COUNTS, _KEPT)
