"""When the fused attention kernel replaces XLA's attention, and how it is spread over a mesh."""

import contextlib
import functools
import hashlib
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
from jax.sharding import Mesh, PartitionSpec, SingleDeviceSharding

from xflax import __version__, files
from xflax.config import Model
from xflax.errors import UserError
from xflax.models.attention import attend
from xflax.models.encoder import EncoderConfig
from xflax.progress import log
from xflax.runtime import hosts
from xflax.runtime.attention_trial import Trial
from xflax.runtime.layout import Layout

if TYPE_CHECKING:
    from xflax.kernels.attention import Kernel

# Relative to the result's norm. bfloat16's rounding stays well below it; a wrong mask or scale is far above.
TOLERANCE = 0.03

_PLATFORMS = ("gpu", "tpu")
_TRIAL_TOKENS, _TRIAL_HEADS, _TRIAL_DROPOUT = 4096, 8, 0.1
_WAIT_FOR_VERDICT_MILLISECONDS = 30 * 60 * 1000
_FIT, _SLOWER, _WRONG = "is fit", "is slower than XLA's attention", "disagrees with XLA's attention"

_verdicts: dict[str, str] = {}
_locks: dict[str, threading.Lock] = {}


def choose_attention(model: Model, encoder: EncoderConfig, precision: str, layout: Layout) -> Callable[..., jax.Array]:
    """The function for EncoderConfig.attend that Model.attention asks for. Trials wait until a shape is traced."""
    if model.attention == "xla":
        return attend
    if not encoder.fusable:
        obstacle = "the fused kernel lacks this model's terms for the distance between tokens"
    elif layout.platform not in _PLATFORMS:
        obstacle = f"there is no fused kernel for {layout.platform}"
    elif precision != "bfloat16":
        obstacle = f"the fused kernel is used only in bfloat16, not {precision}"
    elif _kernel_for(layout.platform, 128, head_width := encoder.width // encoder.heads) is None:
        obstacle = f"the fused kernel cannot take heads of width {head_width}"
    else:
        return FusedAttention(layout, is_required=model.attention == "fused")
    if model.attention == "fused":
        raise _refusal(obstacle)
    if layout.platform in _PLATFORMS:
        log.info(f"Using XLA's attention, because {obstacle}.")
    return attend


def kernel_error(layout: Layout, *, length: int = 256, head_width: int = 64, dropout_rate: float = 0.1) -> float:
    """The kernel's largest relative error against `attend`, over the result and gradients. A CPU interprets it."""
    kernel = _kernel_for(layout.platform, length, head_width)
    if kernel is None:
        raise UserError(f"The fused kernel cannot take rows of {length} with heads of width {head_width}.")
    shape = (max(layout.row_shards, 2), length, 2, head_width)
    return Trial(functools.partial(on_mesh, kernel, layout), layout.replicated, shape, dropout_rate).error()


@dataclass(frozen=True)
class FusedAttention:
    """`attend`, by the kernel at each shape where it passes its trial. If it `is_required`, it need not be fast."""

    layout: Layout
    is_required: bool = False

    def __call__(self, query: jax.Array, *inputs: Any, **options: Any) -> jax.Array:
        _, length, _, width = query.shape
        kernel = _kernel_for(self.layout.platform, length, width)
        if kernel is not None:
            has_dropout = bool(options.get("dropout_rate")) and options.get("dropout_key") is not None
            verdict = _verdict(_Kind(kernel, length, width, has_dropout, options.get("window")), self.layout.mesh)
            if verdict == _FIT or (verdict == _SLOWER and self.is_required):
                return on_mesh(kernel, self.layout, query, *inputs, **options)
            if self.is_required:
                raise _refusal(f"the fused kernel {verdict}")
        return attend(query, *inputs, **options)


def on_mesh(
    kernel: "Kernel",
    layout: Layout,
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    segment_ids: jax.Array,
    dropout_rate: float = 0.0,
    dropout_key: jax.Array | None = None,
    window: int | None = None,
) -> jax.Array:
    """XLA cannot split a kernel, so each device is handed its own rows and heads, and told which they are."""
    mesh, rows, heads = layout.mesh, layout.rows.spec, query.shape[2]
    if mesh.size == 1:
        return kernel(
            query, keys, values, segment_ids, dropout_rate=dropout_rate, dropout_key=dropout_key, window=window
        )
    head_axis = None if heads % mesh.shape["tensor"] else "tensor"

    def on_device(
        query: jax.Array, keys: jax.Array, values: jax.Array, segment_ids: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        own_rows, _, own_heads, _ = query.shape
        return kernel(
            query,
            keys,
            values,
            segment_ids,
            dropout_rate=dropout_rate,
            dropout_key=key,
            window=window,
            first_row=jax.lax.axis_index(rows[0]) * own_rows,
            first_head=jax.lax.axis_index(head_axis) * own_heads if head_axis else 0,
            all_heads=heads,
        )

    by_head = PartitionSpec(rows[0], None, head_axis)
    in_specs = (by_head, by_head, by_head, rows, PartitionSpec())
    spread = jax.shard_map(on_device, mesh=mesh, in_specs=in_specs, out_specs=by_head, check_vma=False)
    return spread(query, keys, values, segment_ids, dropout_key)


@dataclass(frozen=True)
class _Kind:
    """The calls that one trial speaks for."""

    kernel: "Kernel"
    length: int
    head_width: int
    has_dropout: bool
    window: int | None = None


def _kernel_for(platform: str, length: int, head_width: int) -> "Kernel | None":
    from xflax.kernels.attention import kernel_for  # Pallas is slow to import.

    return kernel_for(platform, length, head_width)


def _refusal(obstacle: str) -> UserError:
    return UserError(f"Model.attention is 'fused', but {obstacle}. Set it to 'auto' or 'xla'.")


def _verdict(kind: _Kind, mesh: Mesh) -> str:
    """The same for every thread and host: the mesh's first host decides, once."""
    device = next((device for device in jax.local_devices() if device in mesh.devices), None)
    if device is None:  # A slice that is only being planned for can run nothing.
        return _FIT
    members = sorted({member.process_index for member in mesh.devices.flat})
    subject = f"{device.device_kind}, jax {jax.__version__}, xflax {__version__}, {kind}"
    name = hashlib.sha256(subject.encode()).hexdigest()[:24]
    # Hosts meet under the kind's name, because their threads trace in no fixed order.
    key = f"xflax/attention/{members[0]}-{members[-1]}/{name}"
    with _locks.setdefault(key, threading.Lock()):
        if key in _verdicts:
            return _verdicts[key]
        if device.process_index == members[0]:
            verdict = _remembered(name, subject, lambda: _try(kind, device))
            if len(members) > 1:
                hosts.store().key_value_set(key, verdict)
        else:
            verdict = hosts.store().blocking_key_value_get(key, _WAIT_FOR_VERDICT_MILLISECONDS)
        if verdict != _FIT:
            dropout = "with" if kind.has_dropout else "without"
            log.info(f"In rows of {kind.length} {dropout} dropout, the fused kernel {verdict}.")
        _verdicts[key] = verdict
        return verdict


def _remembered(name: str, subject: str, decide: Callable[[], str]) -> str:
    """Later runs take the first one's verdict, and so its rounding."""
    path = files.cache_folder("attention") / f"{name}.json"

    def stored() -> str | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if (verdict := json.loads(path.read_bytes())["verdict"]) in (_FIT, _SLOWER, _WRONG):
                return verdict
        return None

    if verdict := stored():
        return verdict
    verdict = decide()
    if earlier := stored():  # A run beside this one finished its trial first.
        return earlier
    if verdict in (_FIT, _SLOWER, _WRONG):  # A failure to run may pass, as a lack of memory does.
        with contextlib.suppress(UserError, OSError):
            files.write_json(path, {"subject": subject, "verdict": verdict})
    return verdict


def _try(kind: _Kind, device: Any) -> str:
    """Support and speed depend on the chip, the driver and the library, and only a trial tells."""

    def judge() -> str:
        shape = (max(_TRIAL_TOKENS // kind.length, 1), kind.length, _TRIAL_HEADS, kind.head_width)
        try:
            rate = _TRIAL_DROPOUT if kind.has_dropout else 0.0
            trial = Trial(kind.kernel, SingleDeviceSharding(device), shape, rate, kind.window)
            return _WRONG if trial.error() > TOLERANCE else _SLOWER if trial.is_clearly_slower() else _FIT
        except Exception as error:  # Each layer of the stack refuses with its own type.
            return f"does not run on this {device.device_kind} ({files.cause_of(error)})"

    # The caller is being traced, and a new thread is outside that trace.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(judge).result()
