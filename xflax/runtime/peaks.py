"""The most arithmetic that each accelerator can do."""

from typing import Any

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


def peak_flops(device: Any) -> float | None:
    """None for a device that is not listed, such as a MIG part of a GPU."""
    return _PEAKS.get(device.device_kind)
