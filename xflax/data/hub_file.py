"""One file of a data set on the Hugging Face hub, by its address: hf://datasets/owner/name@revision/file."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax import files
from xflax.data.source_faults import DeadError, UnavailableError, error_of_status
from xflax.hub_errors import transfer_error

SCHEME = "hf://datasets/"


@dataclass(frozen=True)
class HubFile:
    repository: str
    revision: str
    name: str

    @classmethod
    def at(cls, address: str) -> "HubFile":
        repository, _, rest = address.removeprefix(SCHEME).partition("@")
        return cls(repository, *rest.split("/", 1))

    @property
    def address(self) -> str:
        return f"{SCHEME}{self.repository}@{self.revision}/{self.name}"

    def ask(self) -> Any:
        """What the hub says of the file. It is asked once: the library's own tries take half a minute."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        with _in_our_words():
            facts = get_hf_file_metadata(
                hf_hub_url(self.repository, self.name, repo_type="dataset", revision=self.revision)
            )
        if not (facts.commit_hash and facts.etag):
            raise DeadError("the answer is not the hub's, and may be a web page")
        return facts

    def download(self, target: Path) -> "HubFile":
        """Gives the file at the commit that was read."""
        from huggingface_hub import hf_hub_download

        facts = self.ask()
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch, _in_our_words():
            got = hf_hub_download(
                self.repository, self.name, repo_type="dataset", revision=facts.commit_hash, local_dir=scratch
            )
            # The hub knows a large file by its SHA-256, which the library does not compare.
            if len(facts.etag) == 64 and (digest := files.sha256(Path(got))) != facts.etag:
                raise DeadError(f"its SHA-256 is {digest}, not the hub's own {facts.etag}")
            Path(got).replace(target)
        return HubFile(self.repository, facts.commit_hash, self.name)


@contextlib.contextmanager
def _in_our_words() -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.OfflineModeIsEnabled:
        raise DeadError("HF_HUB_OFFLINE is set") from None
    except (transfer_error(), OSError, RuntimeError) as error:  # Xet raises RuntimeError.
        if isinstance(error, OSError) and error.errno is not None:
            raise  # A full disk is no fault of the hub.
        for cause in (error, error.__cause__):
            if (reply := getattr(cause, "response", None)) is not None:
                raise error_of_status(reply.status_code, reply.reason_phrase) from None
        raise UnavailableError(f"the hub cannot be reached ({files.cause_of(error)})") from None
