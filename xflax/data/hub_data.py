"""A data set on the Hugging Face hub: --data hf://datasets/owner/name."""

import contextlib
import json
import re
import urllib.parse
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from xflax import files
from xflax.errors import Outage, UserError
from xflax.hub_errors import is_passing, transfer_error
from xflax.progress import log

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/\w+|[^/]+))?(?:/(.*))?")


def is_on_hub(location: str | None) -> bool:
    return str(location).startswith("hf://")


def cache_of(location: str) -> Path:
    """Holds only the list of its files. They lie in huggingface_hub's own cache."""
    return files.cache_folder("hub-data") / urllib.parse.quote(location.removeprefix("hf://datasets/"), safe="")[:200]


class HubData:
    """Downloads each file when it is first needed, all from one commit."""

    def __init__(self, location: str, *, download: bool) -> None:
        if not (match := _ADDRESS.fullmatch(location.rstrip("/"))):
            raise UserError(f"{location}: give hf://datasets/OWNER/NAME, and after it @REVISION or /FOLDER if needed.")
        self._location, self._download, self._repository, self._inside = location, download, match[1], match[3]
        self._revision = match[2] and urllib.parse.unquote(match[2]).replace("~parquet", "refs/convert/parquet")

    @cached_property
    def _paths(self) -> dict[str, str]:
        """By name within the folder or file that the address ends in."""
        paths = [path for path in self._listing["files"] if not re.search(r"(^|/)\.", path)]
        if self._inside in paths:
            return {self._inside.rpartition("/")[2]: self._inside}
        prefix = f"{self._inside}/" if self._inside else ""
        if not (found := {path.removeprefix(prefix): path for path in sorted(paths) if path.startswith(prefix)}):
            raise UserError(f"{self._location}: the data set has no {self._inside or 'files'}.")
        return found

    @property
    def names(self) -> list[str]:
        return list(self._paths)

    def title(self, name: str) -> str:
        return f"{self._repository}@{self._listing['commit']}/{self._paths[name]}"

    def fetch(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        where = {"repo_type": "dataset", "revision": self._listing["commit"], "local_files_only": not self._download}
        with self._asking(name):
            return Path(hf_hub_download(self._repository, self._paths[name], **where))

    @cached_property
    def _listing(self) -> dict[str, Any]:
        """The hub comes first, so that a data set that its owner has mended is not scored in its old state."""
        path = cache_of(self._location) / "files.json"
        stored = json.loads(path.read_bytes()) if path.exists() else None
        if stored and (stored["commit"] == self._revision or not self._download):
            return stored
        if not self._download:
            raise UserError(
                f"{self._location} is not in the cache, and Data.download is False or XFLAX_OFFLINE is set."
            )
        try:
            listing = self._ask_for_files()
        except Outage:
            if not stored:
                raise
            log.warning(f"The hub cannot be reached, so {self._location} is read as it was at {stored['commit']}.")
            return stored
        files.write_json(path, listing)
        return listing

    def _ask_for_files(self) -> dict[str, Any]:
        from huggingface_hub import HfApi

        with self._asking("list of files"):
            commit = HfApi().dataset_info(self._repository, revision=self._revision, timeout=30).sha
            names = HfApi().list_repo_files(self._repository, repo_type="dataset", revision=commit)
        return {"commit": commit, "files": names}

    @contextlib.contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except (transfer_error(), errors.HFValidationError, OSError) as error:
            cause = (
                f"{self._location}: its {what} cannot be fetched from the Hugging Face hub ({files.cause_of(error)})."
            )
            if is_passing(error) or isinstance(error, errors.OfflineModeIsEnabled):
                raise Outage(f"{cause} Run the same command again when the hub can be reached.") from None
            raise UserError(f"{cause} Check the name, and run `hf auth login` if it is private or gated.") from None
