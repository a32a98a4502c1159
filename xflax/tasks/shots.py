"""Few-shot transfer: a few labelled examples of each tested language, to train on."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from xflax.errors import UserError
from xflax.progress import log
from xflax.tasks.families.base import Family
from xflax.tasks.labels import trainable
from xflax.tasks.split_reader import ByLanguage, SplitReader


def shots_for(reader: SplitReader, trained: list[str], tested: list[str]) -> ByLanguage:
    """From a language's training set, or else its dev set. Checkpoints are still chosen on the source's dev."""
    name, wanted, note = reader.task.name, reader.experiment.transfer.shots, reader.supply.folder.note
    if not trained:
        raise UserError(f"Transfer.shots is set, but {name} is not trained in this run.")
    if reader.experiment.transfer.setting != "zero-shot":
        raise UserError("Transfer.shots adds to the zero-shot setting's data. Leave Transfer.setting at that.")
    targets = [code for code in tested if code not in trained]
    found = {code: drawn for code in targets if (drawn := _shots_in(reader, code))}
    if not found:
        raise UserError(
            f"{name}: Transfer.shots needs labelled examples in a tested language other than {reader.source}, and "
            f"never takes them from the test set. {reader.home} has no such train or dev data"
            f"{' for ' + ' '.join(targets) if targets else ''}. {reader.supply.obstacle}".rstrip()
        )
    if lacking := [code for code in targets if code not in found]:
        note(f"no examples to draw shots from in {' '.join(lacking)}", partial=True)
    if short := [f"{code} {len(drawn)}" for code, drawn in found.items() if len(drawn) < wanted]:
        note(f"fewer than {wanted} shots: {', '.join(short)}", partial=True)
    return found


def _shots_in(reader: SplitReader, code: str) -> list[Any]:
    tested = [example for split in {"test", reader.experiment.data.split} for example in reader.read(split, code) or ()]
    for split in ("train", "dev"):
        if reader.supply.gather(split, [code], all_needed=False, optional=True):
            pool = trainable(reader, reader.limited(reader.read(split, code)))
            count, seed = reader.experiment.transfer.shots, reader.experiment.train.seed
            if drawn := draw_shots(reader.task.family, pool, tested, count, seed):
                log.info(f"{reader.task.name} {code}: {len(drawn)} shots from {len(pool)} {split} examples.")
                return drawn
    return []


def draw_shots(family: Family, pool: Sequence[Any], tested: Iterable[Any], count: int, seed: int) -> list[Any]:
    """Up to `count` distinct examples, none of which is tested. With one seed, fewer are a subset of more."""
    barred = set(map(family.inputs, tested))
    lacking = (None,) if family.label_may_be_empty else (None, (), "")
    labelled = (example for example in pool if example.label not in lacking)
    allowed = {key: example for example in labelled if (key := family.inputs(example)) not in barred}
    # By hash, so that the draw depends neither on the order of the file nor on a library's generator.
    ranked = sorted(allowed, key=lambda key: hashlib.sha256("\n".join((str(seed), *key)).encode()).digest())
    return [allowed[key] for key in ranked[:count]]
