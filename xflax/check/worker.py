"""The check's work that needs JAX, as a process: python -m xflax.check.worker FOLDER prepare|compute PART..."""

import dataclasses
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from xflax import files
from xflax.check import invented
from xflax.check.rows import Row, failed
from xflax.experiment.command import as_command


def prepare(folder: Path, parts: Sequence[str]) -> None:
    """Writes devices.json, the models and the data."""
    from xflax.check.invented import write_bart, write_bert
    from xflax.experiment.environment import check_hosts, describe
    from xflax.runtime.layout import Layout

    check_hosts([])
    layout = Layout()
    runtime = " ".join(layout.mesh.devices.flat[0].client.platform_version.split())
    files.write_json(folder / "devices.json", describe(layout)["devices"] | {"runtime": runtime})
    write_bert(folder / "bert", width=32, layers=2, heads=2, mlp_width=64)
    write_bart(folder / "bart")
    write_bert(folder / "short-model", width=128, layers=2, heads=2, mlp_width=128)
    invented.write_topics(folder / "short-data", range(12, 40))
    if "speed" in parts:
        # An accelerator gets XLM-R base's layers.
        width, layers = (256, 2) if layout.platform == "cpu" else (768, 12)
        write_bert(folder / "speed-model", width=width, layers=layers, heads=width // 64, mlp_width=4 * width)
        invented.write_topics(folder / "speed-data", range(112, 127))


def compute(folder: Path, parts: Sequence[str]) -> None:
    """Writes each part's rows as soon as it has them, since a driver's fault can end the process."""
    from xflax.check import attention, families
    from xflax.runtime.layout import Layout

    starters = {"attention": attention.start_plain, "causal": attention.start_causal, "fused": attention.start_fused}
    layout, started = Layout(), dict[str, Callable[[], list[Row]]]()

    def write(part: str, rows: list[Row]) -> None:
        files.write_json(folder / f"{part}.json", [dataclasses.asdict(row) for row in rows])

    def fail(part: str, error: Exception) -> None:
        traceback.print_exc()
        write(part, [failed(part, error)])

    with ThreadPoolExecutor(os.cpu_count()) as compiler:
        for part in parts:
            try:
                started[part] = starters.get(part, families.start)(part, folder, layout, compiler)
            except Exception as error:
                fail(part, error)
        for part, finish in started.items():
            try:
                write(part, finish())
            except Exception as error:
                fail(part, error)


def main(folder: str, job: str, *parts: str) -> None:
    with as_command():
        {"prepare": prepare, "compute": compute}[job](Path(folder), parts)


if __name__ == "__main__":
    main(*sys.argv[1:])
