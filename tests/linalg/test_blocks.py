"""Long, narrow blocks and their cross-products."""

import numpy as np
import pytest

from esl_linear._linalg import blocks


@pytest.mark.parametrize("rows", [0, 3, 4096, 16385])
def test_a_block_has_its_shape_and_contiguous_columns(rows):
    block = blocks.empty_block(rows, 5)
    assert block.shape == (rows, 5)
    assert block.flags.f_contiguous


@pytest.mark.parametrize("small_kernels", [False, True])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [0, 511, 512, 2048])
@pytest.mark.parametrize("columns", [1, 2, 22, 32, 33])
def test_cross_products_equal_integer_arithmetic(monkeypatch, small_kernels, order, rows, columns):
    monkeypatch.setattr(blocks, "_has_small_matrix_kernels", lambda: small_kernels)
    whole = np.random.default_rng(0).integers(-1000, 1000, (rows, columns))
    np.testing.assert_array_equal(blocks.gram_of(whole.astype(float, order)), whole.T @ whole)
