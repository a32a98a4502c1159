"""Peak memory of BUCC's search and mining, on random vectors at a multiple of the zh-en sample's size.

python benchmarks/mining_memory.py --scale 10
"""

import argparse
import resource
import sys
import time

import numpy as np

from xflax.formats.examples import Bitext
from xflax.inference.neighbours import nearest
from xflax.learners import pair_finder
from xflax.runtime.layout import Layout

SAMPLE_SIZES = (8_624, 13_589)
WIDTH, NEIGHBOURS = 768, 4


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=int, default=1)
    scale = parser.parse_args().scale
    layout, rng = Layout(), np.random.default_rng(0)
    at_start, started = peak_megabytes(), time.perf_counter()
    foreign, english = (rng.standard_normal((size * scale, WIDTH), np.float32) for size in SAMPLE_SIZES)
    for vectors in (foreign, english):
        vectors /= np.sqrt(np.einsum("sd,sd->s", vectors, vectors))[:, None]
    bitext = Bitext("zh", *({str(n): str(n) for n in range(len(side))} for side in (foreign, english)))
    forward, backward = nearest(foreign, english, NEIGHBOURS, layout), nearest(english, foreign, NEIGHBOURS, layout)
    candidates, _ = pair_finder.mine(bitext, forward, backward)
    seconds = time.perf_counter() - started
    print(f"{len(foreign):,} x {len(english):,} sentences, {len(candidates):,} candidates, {seconds:.0f} s")
    print(f"peak memory {peak_megabytes():,.0f} MB, of which {at_start:,.0f} MB before any vector")
    print(f"the vectors take {(foreign.nbytes + english.nbytes) / 1e6:,.0f} MB")
    print(f"all similarities at once would take {4 * len(foreign) * len(english) / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
