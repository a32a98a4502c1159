"""Writes a run folder's labels/, and keeps whatever the user has put or changed there."""

import hashlib

from xflax import files
from xflax.experiment.predictions import Record
from xflax.experiment.run_folder import RunFolder
from xflax.progress import log
from xflax.tasks.scoring import label_texts, write_labels
from xflax.tasks.splits import Splits
from xflax.tasks.task import Task


def store_labels(folder: RunFolder, task: Task, splits: Splits, record: Record) -> Record:
    """On the first host. Gives what the record gains: the digests by which a later run knows its own files."""
    source = splits.facts.get("source_language")
    texts = label_texts(folder.labels, task, splits.test, splits.partial_reasons, source)
    digests = {path.name: hashlib.sha256(text.encode()).hexdigest() for path, text in texts.items() if text}
    for path in (path for path in texts if path.exists()):
        if (digest := files.sha256(path)) not in (digests.get(path.name), record["label_files"].get(path.name)):
            kept = folder.set_aside("labels") / f"{task.name}-{digest[:16]}" / path.name
            files.write_bytes(kept, path.read_bytes())
            log.warning(f"{task.name}: a run takes its labels from --data, so {path} is moved to {kept}.")
    write_labels(texts)
    folder.store_record(task.name, record | {"label_files": digests})
    return {"label_files": digests}
