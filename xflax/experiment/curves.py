"""Training curves, read back from a task's TensorBoard files so that they span every resumption."""

import functools
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from xflax import files

_NAMES = {"train/loss": "loss", "dev/score": "dev"}
_MOST_POINTS = 150
_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4

# [step, value] pairs.
Curve = list[list[float]]


def read_curves(folder: Path, *, lower_is_better: bool = False) -> dict[str, dict[str, Curve]]:
    """By stage, where "" is the last, and then `loss` and `dev`. A long curve is averaged over windows of steps."""
    stages: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for name in map(PurePath, sorted(files.sizes(folder))):
        if not (name.name.startswith("events.out.tfevents.") and name.suffix == ".xflax"):
            continue
        curves = stages[name.parent.name]
        for event in _events(files.read_bytes(folder / str(name))):
            if event.session_log.status == event.session_log.START:
                _forget_from(event.step, curves)
            for value in event.summary.value:
                if kind := _NAMES.get(value.tag):
                    # The loop maximises, so it logs a loss on dev with a minus sign.
                    curves[kind][event.step] = value.simple_value * (-1 if kind == "dev" and lower_is_better else 1)
    return {
        stage: {kind: _thinned(points) for kind, points in curves.items() if points} for stage, curves in stages.items()
    }


def _forget_from(first_step: int, curves: dict[str, dict[int, float]]) -> None:
    for kind, points in curves.items():
        curves[kind] = {step: value for step, value in points.items() if step < first_step}


def _events(content: bytes) -> Iterator[Any]:
    """Up to where a killed process stopped writing."""
    # Only now, since it imports PyTorch where that is installed, and scoring alone has no curves.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    # Of a record's length. It is slow, and few lengths occur.
    offset, checksum_of = 0, functools.cache(masked_crc32c)
    while offset + _HEADER_BYTES <= len(content):
        length, checksum = struct.unpack_from("<QI", content, offset)
        start = offset + _HEADER_BYTES
        if checksum != checksum_of(content[offset : offset + 8]) or start + length + _CHECKSUM_BYTES > len(content):
            return
        yield Event.FromString(content[start : start + length])
        offset = start + length + _CHECKSUM_BYTES


def _thinned(points: dict[int, float]) -> Curve:
    pairs = np.array(sorted(points.items()))
    pairs = pairs[np.isfinite(pairs[:, 1])]
    windows = np.array_split(pairs, min(len(pairs), _MOST_POINTS)) if len(pairs) else []
    return [window.mean(axis=0).round(5).tolist() for window in windows]
