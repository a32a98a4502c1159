"""What compiling and running cost on a device, and so how a run's steps are compiled and dispatched.

The costs are constants and not timings, so that every host and every resumed run chooses alike.
"""

import math
from dataclasses import dataclass

from xflax.models.flops import FlopCount
from xflax.models.params import Params
from xflax.models.stacking import find_stacks, members
from xflax.runtime.layout import Layout
from xflax.runtime.peaks import peak_flops


@dataclass(frozen=True)
class Pace:
    # The runs of layers that are held as stacks, and whether a scan or unrolled layers read them.
    stacks: tuple[str, ...] = ()
    scans: bool = False
    steps_per_dispatch: int = 1


PLAIN = Pace()


@dataclass(frozen=True)
class _Device:
    flops: float  # A second, where the data sheet's rate is unknown.
    weights: float  # How many the optimiser updates in a second.
    shape_seconds: float  # What one more shape adds to the wait for a scanned train step.
    layer_seconds: float  # What each unrolled layer adds to that.
    # What a scan adds to a step: a share of its time, and the copying of each layer's weights out of their stacks.
    scan_share: float
    copied_weights: float


_DEVICES = {
    "cpu": _Device(flops=1e11, weights=4e8, shape_seconds=2, layer_seconds=0.6, scan_share=0, copied_weights=2e8),
    "gpu": _Device(flops=1e14, weights=6e10, shape_seconds=2, layer_seconds=1.5, scan_share=0.2, copied_weights=3e11),
    # Not measured. Scanned layers are the rule on a TPU, so they are never unrolled unless asked for.
    "tpu": _Device(flops=1e14, weights=2e10, shape_seconds=10, layer_seconds=5, scan_share=0, copied_weights=math.inf),
}
_SHARE_OF_PEAK = 0.4
# Shapes compile side by side, but for tracing, which holds Python's lock.
_SERIAL_SHARE = 0.3
# A dispatch should last long enough to hide the host's work, and no longer, as SIGTERM waits for those in flight.
_DISPATCH_SECONDS, _MOST_STEPS = 0.1, 32
# A prediction batch is as large as lasts this long, within these numbers of tokens a device.
_BATCH_SECONDS, _BATCH_TOKENS = 0.015, (4096, 32768)
_CPU_BATCH_TOKENS = 1024
# How much is predicted is not known when the program is chosen.
_ASSUMED_BATCHES = 100


class Costs:
    """For a model of these `shapes`, frozen weights included. `layers` is Model.layers."""

    def __init__(
        self, shapes: Params, flops: FlopCount, layout: Layout, layers: str = "auto", *, may_stack: bool = True
    ) -> None:
        self._layout, self._layers, self._device = layout, layers, _DEVICES[layout.platform]
        self._stacks = find_stacks(shapes) if may_stack else ()
        in_stacks = [member for stack in self._stacks for member in members(stack)]
        self._layer_weights = sum(shapes[member].size for member in in_stacks)
        self._layer_count = sum("/expand/kernel" in member for member in in_stacks)
        peak = peak_flops(layout.mesh.devices.flat[0])
        rate = _SHARE_OF_PEAK * peak if peak else self._device.flops
        # Of training, on one device. Devices that are one CPU are no faster together.
        self._token_seconds = max(flops.per_token, flops.per_target_token, 1) / rate
        self._devices = 1 if layout.platform == "cpu" else layout.mesh.size

    def shape_cost(self, steps: int, tokens: float) -> float:
        """The tokens that could be trained on while one more shape compiles, in a run of `steps` of about `tokens`.

        It ignores Model.layers, which may change when a run resumes: other widths would draw other dropout masks.
        """
        unrolled = self._layer_count if self._repays_unrolling(steps, self._step_seconds(tokens)) else 0
        seconds = self._device.shape_seconds + _SERIAL_SHARE * self._unrolling(unrolled)
        return seconds * self._devices / self._token_seconds

    def training(self, steps: int, tokens: float) -> Pace:
        seconds = self._step_seconds(tokens)
        scans = not self._repays_unrolling(steps, seconds) if self._layers == "auto" else self._layers == "scan"
        # Unrolled layers still gain from stacks on an accelerator, where the optimiser then needs few kernels.
        stacks = self._stacks if scans or self._layout.platform != "cpu" else ()
        together = min(int(_DISPATCH_SECONDS / max(seconds, 1e-6)), _MOST_STEPS)
        return Pace(stacks, scans, max(together, 1))

    def prediction_stacks(self) -> tuple[str, ...]:
        """A forward pass has no activations to store, so a scan adds only the copying of weights."""
        copying = _ASSUMED_BATCHES * self._layer_weights / self._device.copied_weights
        is_repaid = self._layers == "auto" and copying > self._unrolling(self._layer_count)
        return () if is_repaid or (self._layers == "unroll" and self._layout.platform == "cpu") else self._stacks

    def prediction_tokens(self, *, scores_vocabulary: bool = False) -> int:
        """In a batch, on all devices together. Logits of a whole vocabulary leave memory for only the least."""
        if self._layout.platform == "cpu":
            return _CPU_BATCH_TOKENS * self._layout.row_shards
        least, most = _BATCH_TOKENS
        # The forward pass is a third of a step.
        tokens = least if scores_vocabulary else int(3 * _BATCH_SECONDS / self._token_seconds)
        return min(max(1 << max(tokens.bit_length() - 1, 0), least), most) * self._layout.row_shards

    def _step_seconds(self, tokens: float) -> float:
        return (tokens * self._token_seconds + self._layer_weights / self._device.weights) / self._devices

    def _unrolling(self, layers: int) -> float:
        return layers * self._device.layer_seconds

    def _repays_unrolling(self, steps: int, step_seconds: float) -> bool:
        device = self._device
        slower = device.scan_share * step_seconds + self._layer_weights / device.copied_weights / self._devices
        return steps * slower > self._unrolling(self._layer_count)
