"""A linear layer that multiplies 8-bit integers on x86 processors."""

import platform

import torch
from torch import Tensor

# Without VNNI, two products are summed in 16 bits, which 8-bit weights would overflow.
MAX_WEIGHT, MAX_INPUT, INPUT_ZERO_POINT = 63, 127, 128
MIN_SCALE = 1e-12


def supports_int8(device: str) -> bool:
    """Return whether oneDNN's integer product is available and fast on ``device``."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


class Int8Linear(torch.nn.Module):
    """``inputs @ weight.T + bias``, with a scale for each row of both matrices.

    PyTorch's dynamic quantization has one scale for all the inputs. That is less
    accurate, and makes a frame's result depend on the rest of its batch.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.scales = weight.abs().amax(dim=1).clamp_min(MIN_SCALE) / MAX_WEIGHT
        integers = (weight / self.scales[:, None]).round().to(torch.int8)
        self.packed_weight = torch.ops.onednn.qlinear_prepack(integers, None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = bias

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (..., n_inputs) to (..., n_outputs), in float32."""
        peaks = torch.maximum(inputs.amax(-1, True), -inputs.amin(-1, True))
        scales = peaks.clamp_min(MIN_SCALE) / MAX_INPUT
        shifted = (inputs / scales).add_(INPUT_ZERO_POINT + 0.5)  # Casting truncates.
        outputs = torch.ops.onednn.qlinear_pointwise(
            # Only the casts to and from int16 are vectorized.
            *(shifted.to(torch.int16).to(torch.uint8), 1.0, INPUT_ZERO_POINT),
            *(self.packed_weight, self.scales, self.zero_points, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        return torch.addcmul(self.bias, outputs, scales, out=outputs)
