import jax
import numpy as np
import pytest

from xflax.models.lookup import sum_by_id, take_rows


@pytest.mark.parametrize(("count", "size"), [(1, 900), (50, 7), (700, 1000), (2001, 800)])
def test_a_gpus_way_to_add_rows_gives_numpys_sums(count, size):
    random = np.random.default_rng(count)
    ids = np.minimum(random.zipf(1.2, count), size) - 1
    rows, expected = random.integers(-9, 9, (count, 3)).astype(np.float32), np.zeros((size, 3))
    np.add.at(expected, ids, rows)
    np.testing.assert_array_equal(jax.jit(sum_by_id, static_argnums=2)(ids, rows, size), expected)


def test_the_gradient_is_that_of_indexing():
    table, ids = np.arange(12.0).reshape(4, 3), np.array([[3, 1, 3], [-1, 0, 3]])
    expected = jax.grad(lambda table: (table[ids] ** 2).sum())(table)
    np.testing.assert_array_equal(jax.grad(lambda table: (take_rows(table, ids) ** 2).sum())(table), expected)
