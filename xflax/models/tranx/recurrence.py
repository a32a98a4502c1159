"""A scan whose weights get their gradients from one product each, after the loop.

Differentiating a plain scan adds a whole matrix to each weight's gradient at every step. With ten rows, that costs
more than the rest of the step.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from xflax.models.layers import precision_of

Kernels = dict[str, jax.Array]
# Multiplies by the kernel of that name.
Multiply = Callable[[str, jax.Array], jax.Array]
# (multiply, state, input) to (state, output). It uses each kernel once, and closes over no array.
Cell = Callable[[Multiply, Any, Any], tuple[Any, Any]]


def product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """In the kernel's precision, summed in float32. A kernel with three axes holds a matrix for each row."""
    return _product(x, kernel, _transposed(kernel))


def _transposed(matrices: jax.Array) -> jax.Array:
    """XLA would fold the transpose into the product that reads it, which on a CPU is then twice as slow."""
    return jax.lax.optimization_barrier(jax.lax.stop_gradient(matrices).mT)


def _multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    formula = "r...i,rio->r...o" if kernel.ndim == 3 else "...i,io->...o"
    x = x.astype(kernel.dtype)
    return jnp.einsum(formula, x, kernel, precision=precision_of(x), preferred_element_type=jnp.float32)


def _kernel_gradient(x: jax.Array, of_product: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x` and `of_product` are (rows, ...)."""
    x, of_product = (part.reshape(*kernel.shape[:-2], -1, part.shape[-1]) for part in (x, of_product))
    return _multiply(_transposed(x), of_product.astype(kernel.dtype)).astype(kernel.dtype)


@jax.custom_vjp
def _product(x: jax.Array, kernel: jax.Array, transposed: jax.Array) -> jax.Array:
    return _multiply(x, kernel)


def _product_backward(saved: Any, of_product: jax.Array) -> tuple[jax.Array, jax.Array, None]:
    x, kernel, transposed = saved
    return _multiply(of_product, transposed), _kernel_gradient(x, of_product, kernel), None


_product.defvjp(lambda *given: (_multiply(*given[:2]), given), _product_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def scan(cell: Cell, kernels: Kernels, state: Any, inputs: Any) -> Any:
    """The cell's outputs. They and `inputs` are (steps, rows, ...)."""
    return _tapped_scan(cell, kernels, state, inputs, _taps(kernels, inputs))[0]


def _taps(kernels: Kernels, inputs: Any) -> Kernels:
    """Zeros that are added to each product, so that their gradient is the product's."""
    steps_and_rows = jax.tree.leaves(inputs)[0].shape[:2]
    return {name: jnp.zeros((*steps_and_rows, kernel.shape[-1])) for name, kernel in kernels.items()}


def _tapped_scan(cell: Cell, kernels: Kernels, state: Any, inputs: Any, taps: Kernels) -> tuple[Any, Kernels]:
    transposed = jax.tree.map(_transposed, kernels)

    def step(state: Any, given: tuple[Any, Kernels]) -> tuple[Any, tuple[Any, Kernels]]:
        operands = {}

        def multiply(name: str, x: jax.Array) -> jax.Array:
            operands[name] = x
            return _product(x, kernels[name], transposed[name]) + given[1][name]

        state, output = cell(multiply, state, given[0])
        return state, (output, operands)

    return jax.lax.scan(step, state, (inputs, taps))[1]


def _forward(cell: Cell, kernels: Kernels, state: Any, inputs: Any) -> tuple[Any, Any]:
    run = functools.partial(_tapped_scan, cell, kernels)
    outputs, pull_back, operands = jax.vjp(run, state, inputs, _taps(kernels, inputs), has_aux=True)
    return outputs, (kernels, pull_back, operands)


def _backward(cell: Cell, saved: Any, of_outputs: Any) -> tuple[Kernels, Any, Any]:
    kernels, pull_back, operands = saved
    of_state, of_inputs, of_products = pull_back(of_outputs)
    of_kernels = {
        name: _kernel_gradient(operands[name].swapaxes(0, 1), of_products[name].swapaxes(0, 1), kernel)
        for name, kernel in kernels.items()
    }
    return of_kernels, of_state, of_inputs


scan.defvjp(_forward, _backward)
