"""Where the benchmark's files are published.

The addresses follow the authors' repositories and scripts. None has been tried. The checksums are those of copies.
"""

from xflax.benchmarks.mconala.copies import copies_of
from xflax.benchmarks.mconala.parts import STAND_INS, Part
from xflax.data.download import Remote
from xflax.data.sources import Source

# MCoNaLa's own training files are here, under names that its repository does not give.
ZENODO = "https://zenodo.org/record/6359692"

_GITHUB = "https://raw.githubusercontent.com"
_CONALA = Remote("mconala/conala-corpus-v1.1.zip", "https://www.phontron.com/download/conala-corpus-v1.1.zip")
_API = Remote(
    f"mconala/{STAND_INS['api']}",
    f"{_GITHUB}/neulab/external-knowledge-codegen/HEAD/apidocs/processed/distsmpl/snippet_15k/{STAND_INS['api']}",
    "ba6ade7d8472225e4dc420b6a9a95e6e129d5a1a08ce8400e8a555a834814036",
)
# The files of MCoNaLa's repository.
SHA256 = {
    ("curated", "en"): "790c9d444744717ef88b8b64422b26dafa1bd35af32ff12bdc53ef3cab9aff09",
    ("test", "es"): "edc53be1c4675b33dbdd1891c49b66dcf4eed06001519891bc0156755ca40f3f",
    ("test", "ja"): "bf744c248cdda3dfba015fdc3c8b2e58bc8f0355ef8af2d6bb0403136b3074ea",
    ("test", "ru"): "408ab8b71bb0564ab974d7898f75432d528ce9126809a313726cd97a23aec70f",
    ("flores101", "es"): "e66ec418ceb91b0f7037c27c4bcbb196fbd98db656a50a98440ccd68bbe8b289",
    ("flores101", "ja"): "1cba59d6b4659e91d77bee19375a9e10c30f6835992d079b05164ae2155058a1",
    ("flores101", "ru"): "b254d25fa064869dc93a7dbbc4bb6b8c6e02ded67cfae8c6cbc625e5825b2ebd",
    ("marianmt", "es"): "03d425a19eac5ea94cd071fac4a7899890f2b0f62cd8f848293337175e51d553",
    ("marianmt", "ja"): "65c12b932f1c65013c56fa8610772ba52463a716a875279e2126a2e02292ddb4",
    ("marianmt", "ru"): "a8919ca7ec0404fdad5d8015779d49a48d46a303bc6b6f4cf8608827898f99f2",
    ("m2m", "es"): "db74e2d757a3be0e036828d33940072f5de415ea9eb73738bbae0b1761fc2144",
    ("m2m", "ja"): "8bbeb21e75e3eefac8c354f2a58bf90958428f5e874e737c980177b397eb0a71",
    ("m2m", "ru"): "27bb5e50da6319e49dc817baa864daf08b14b5e29d34ab1d616f53d2cb79d0d8",
}


def sources_of(part: Part) -> list[Source]:
    """Best first. There are none for the translated training files."""
    remotes = []
    if (key := (part.kind, part.language)) in SHA256:
        url = f"{_GITHUB}/zorazrw/multilingual-conala/HEAD/{part.path}"
        remotes.append(Remote(f"mconala/{part.path}", url, SHA256[key]))
    if part.language == "en":
        remotes.append(_API if part.kind == "api" else _CONALA)
    return [*(Source((remote,)) for remote in remotes), *copies_of(part)]
