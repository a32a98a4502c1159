"""Divides one host's devices into groups, each shown to a process through its environment."""

from collections.abc import Mapping
from dataclasses import dataclass

from xflax.errors import UserError

# JAX refuses to start if both are set.
_FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_JAX_FRACTION = 0.75
# The grid of chips that libtpu expects for a part of a host.
_TPU_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}
_TPU_FIRST_PORT = 8476


@dataclass(frozen=True)
class Devices:
    """What a process finds."""

    # 'cpu', 'cuda', 'rocm' or 'tpu'.
    platform: str
    count: int
    # Some TPUs' chips are two devices.
    per_chip: int = 1
    hosts: int = 1

    @classmethod
    def found(cls) -> "Devices":
        """Starts JAX, which keeps the devices until this process ends."""
        import jax

        devices = jax.local_devices()
        platform, per_chip = devices[0].platform, 1
        if platform == "gpu":
            platform = "rocm" if "rocm" in devices[0].client.platform_version.lower() else "cuda"
        if platform == "tpu":
            per_chip = len({device.core_on_chip for device in devices})
        return cls(platform, len(devices), per_chip, jax.process_count())

    def __str__(self) -> str:
        return f"{self.count} {self.platform} device(s)"


@dataclass(frozen=True)
class Group:
    devices: Devices
    # To add to the process's environment.
    variables: dict[str, str]


def divide(devices: Devices, parts: int, environment: Mapping[str, str]) -> list[Group]:
    """Equal groups. With more parts than devices they share, and the first ones lie on different devices."""
    if devices.platform not in ("cpu", "cuda", "tpu"):
        raise UserError(f"--parallel works on CPUs, NVIDIA GPUs and TPUs, not on {devices.platform}.")
    chips, is_tpu = devices.count // devices.per_chip, devices.platform == "tpu"
    if is_tpu and chips / parts not in _TPU_BOUNDS:
        raise UserError(
            f"--parallel {parts} does not divide {chips} TPU chip(s) into groups of 1, 2 or 4. "
            "Processes cannot share a chip."
        )
    if chips % parts and parts % chips:
        raise UserError(
            f"--parallel {parts} does not divide {devices} evenly. Give a divisor of {chips}, or a multiple to share."
        )
    size, groups = max(chips // parts, 1), []
    for part in range(parts):
        first = part * size % chips
        own = range(first, first + size)
        if is_tpu:
            variables = _tpu_variables(own, part, environment)
        elif devices.platform == "cuda":
            variables = _cuda_variables(own, parts // chips, environment)
        else:
            variables = {"JAX_NUM_CPU_DEVICES": str(size)}
        groups.append(Group(Devices(devices.platform, size * devices.per_chip, devices.per_chip), variables))
    return groups


def _cuda_variables(own: range, sharers: int, environment: Mapping[str, str]) -> dict[str, str]:
    if environment.get("JAX_CUDA_VISIBLE_DEVICES", "all") != "all":
        raise UserError("With --parallel, choose GPUs with CUDA_VISIBLE_DEVICES, not JAX_CUDA_VISIBLE_DEVICES.")
    variables = {"CUDA_VISIBLE_DEVICES": _among_visible(own, environment.get("CUDA_VISIBLE_DEVICES"))}
    if sharers > 1:
        # Each would otherwise take three quarters of the memory as it starts.
        name = next(filter(environment.get, _FRACTIONS), _FRACTIONS[1])
        variables[name] = f"{float(environment.get(name) or _JAX_FRACTION) / sharers:.4g}"
    return variables


def _tpu_variables(own: range, part: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Each group is a slice of its own, with one process."""
    # libtpu has an older name for each of the first three, which the machine may have set.
    visible = ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES")
    chips = _among_visible(own, next(filter(None, map(environment.get, visible)), None))
    return {
        **{name: chips for name in visible if name == visible[0] or name in environment},
        **dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"), _TPU_BOUNDS[len(own)]),
        **dict.fromkeys(("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"), "1,1,1"),
        "TPU_PROCESS_PORT": str(_TPU_FIRST_PORT + part),
        "TPU_PROCESS_ADDRESSES": f"localhost:{_TPU_FIRST_PORT + part}",
        "CLOUD_TPU_TASK_ID": "0",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    }


def _among_visible(own: range, visible: str | None) -> str:
    """A process numbers the devices that it is shown from 0. The machine's names for them may be UUIDs."""
    return ",".join(visible.split(",")[number].strip() if visible else str(number) for number in own)
