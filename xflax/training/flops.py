"""The arithmetic that a train step needs, for model FLOPs utilisation (MFU)."""

from dataclasses import dataclass
from typing import Any

from xflax.models.encoder import EncoderConfig
from xflax.models.seq2seq.blocks import StackConfig

# Dense bfloat16 FLOP/s of one JAX device, from the makers' data sheets, by its exact device_kind.
_PEAKS = {
    kind: peak
    for peak, kinds in [
        # Each of these chips is two devices.
        (46e12 / 2, ["TPU v2"]),
        (123e12 / 2, ["TPU v3"]),
        (2307e12 / 2, ["TPU7", "TPU7x"]),
        (137e12, ["TPU v4 lite"]),
        (275e12, ["TPU v4"]),
        (197e12, ["TPU v5 lite", "TPU v5e"]),
        (459e12, ["TPU v5", "TPU v5p"]),
        (918e12, ["TPU v6 lite", "TPU v6e"]),
        (121e12, ["NVIDIA L4"]),
        (362e12, ["NVIDIA L40S"]),
        (312e12, ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA A100-PCIE-40GB", "NVIDIA A100 80GB PCIe"]),
        (756e12, ["NVIDIA H100 PCIe"]),
        (835e12, ["NVIDIA H100 NVL", "NVIDIA H200 NVL"]),
        (989e12, ["NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA GH200 480GB"]),
        (2250e12, ["NVIDIA B200"]),
    ]
    for kind in kinds
}


@dataclass(frozen=True)
class FlopCount:
    """Matrix products of the forward and backward pass. Padding, lookups and remat count for nothing."""

    per_token: float
    per_token_pair: float
    # A decoder's, without its attention scores.
    per_target_token: float = 0

    @classmethod
    def of_encoder(cls, config: EncoderConfig) -> "FlopCount":
        weights = config.layers * config.width * (4 * config.width + 2 * config.mlp_width)
        return cls(6 * weights, 12 * config.layers * config.width)

    def with_decoder(self, decoder: StackConfig, output_weights: int) -> "FlopCount":
        """Its layers also project each source token to a key and a value."""
        per_token = self.per_token + 12 * decoder.layers * decoder.width**2
        return FlopCount(per_token, self.per_token_pair, 6 * (decoder.weights_per_token + output_weights))

    def when_frozen(self, trained: float, also_frozen: float) -> "FlopCount":
        """With further weights per token. A frozen weight needs two of the three products: no gradient of its own."""
        return FlopCount(self.per_token * 2 / 3 + 4 * also_frozen + 6 * trained, self.per_token_pair)

    def total(self, tokens: float, token_pairs: float, target_tokens: float = 0) -> float:
        return self.per_token * tokens + self.per_token_pair * token_pairs + self.per_target_token * target_tokens


def peak_flops(device: Any) -> float | None:
    """None for a device that is not listed, such as a MIG part of a GPU."""
    return _PEAKS.get(device.device_kind)
