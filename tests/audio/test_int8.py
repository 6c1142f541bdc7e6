"""`Int8Linear` against floating-point products."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sklearn_phonotactic.audio._int8 import Int8Linear, supports_int8

pytestmark = pytest.mark.skipif(not supports_int8("cpu"), reason="Requires x86.")


@given(st.integers(0, 99), st.integers(1, 70), st.integers(1, 40), st.booleans())
def test_forward_is_within_rounding_error(seed, input_count, output_count, transposed):
    rng = torch.Generator().manual_seed(seed)
    weight = torch.randn(output_count, input_count, generator=rng)
    bias = torch.randn(output_count, generator=rng)
    inputs = torch.randn(2, 5, input_count, generator=rng)
    inputs *= torch.logspace(-2, 4, 5)[:, None]
    inputs = inputs.mT.contiguous().mT if transposed else inputs
    input_errors = inputs.abs().amax(-1, True) / 254
    weight_errors = weight.abs().amax(-1) / 126
    bound = input_errors * (weight.abs().sum(-1) + input_count * weight_errors)
    bound += inputs.abs().sum(-1, True) * weight_errors
    errors = Int8Linear(weight, bias)(inputs) - (inputs @ weight.T + bias)
    assert (errors.abs() <= bound + 1e-6).all()


def test_forward_of_extreme_and_zero_rows_is_exact():
    rows = torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 4096)
    outputs = Int8Linear(rows, torch.ones(3))(rows)
    torch.testing.assert_close(outputs, rows @ rows.T + 1)


def test_forward_of_row_is_independent_of_batch():
    inputs = torch.randn(9, 64, generator=torch.Generator().manual_seed(0))
    layer = Int8Linear(inputs, torch.zeros(9))
    assert torch.equal(layer(torch.cat([inputs, 1e6 * inputs]))[:1], layer(inputs[:1]))


def test_supports_int8_is_false_for_gpu():
    assert not supports_int8("cuda")
