"""Whisper's encoder on real lengths, and the first step of its decoder.

transformers' implementation accepts only 30 s of input. The windows of a batch are
concatenated here, not padded to one length, and attention runs on each separately.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from .._utils.errors import FileError
from ._checkpoints import CONFIG_FILE, WEIGHTS_FILE, Checkpoint
from ._int8 import Int8Linear
from ._log_mel import compute_log_mel, make_mel_filters
from ._windows import FRAME_SAMPLES

# Whisper was trained on speech that ends in silence. Without any, short windows get a
# fifth more errors, and more than half a second gains little.
SILENCE_FRAMES = 25
MAX_POOLED_DECODER_LAYERS = 6  # Limits the size of the "attention" statistic.

type Layer = Callable[[Tensor], Tensor]


class _Weights:
    """The tensors of a checkpoint, as float32 layers on a device."""

    def __init__(self, checkpoint: Checkpoint, device: str, int8: bool) -> None:
        self.path, self.device = checkpoint.directory / WEIGHTS_FILE, device
        self.int8 = int8
        tensors = checkpoint.read_weights()
        self.tensors = {name.removeprefix("model."): x for name, x in tensors.items()}
        if "conv1.weight" in tensors:  # The encoder was saved alone.
            self.tensors = {f"encoder.{name}": x for name, x in tensors.items()}

    def get_tensor(self, name: str, rows: list[int] | slice = slice(None)) -> Tensor:
        if name not in self.tensors:
            raise FileError(self.path, None, f"the tensor {name} is missing.")
        return self.tensors[name][rows].to(self.device, torch.float32, copy=True)

    def make_norm(self, name: str) -> Layer:
        weight, bias = (self.get_tensor(f"{name}.{x}") for x in ("weight", "bias"))
        return lambda x: functional.layer_norm(x, weight.shape, weight, bias)

    def make_linear(self, *names: str, is_exact: bool = False) -> Layer:
        """Concatenate layers. A convolution takes its frames concatenated in time."""
        weights = [self.get_tensor(f"{name}.weight") for name in names]
        biases = [
            self.get_tensor(f"{name}.bias")
            if f"{name}.bias" in self.tensors
            else weight.new_zeros(len(weight))
            for name, weight in zip(names, weights, strict=True)
        ]
        weight, bias = torch.cat(weights).movedim(1, -1).flatten(1), torch.cat(biases)
        if self.int8 and not is_exact:
            return Int8Linear(weight, bias)
        return partial(functional.linear, weight=weight, bias=bias)


class _FeedForward:
    def __init__(self, weights: _Weights, prefix: str, *, is_exact: bool) -> None:
        self.norm = weights.make_norm(f"{prefix}.final_layer_norm")
        self.expand = weights.make_linear(f"{prefix}.fc1", is_exact=is_exact)
        self.contract = weights.make_linear(f"{prefix}.fc2", is_exact=is_exact)

    def __call__(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new states, and the hidden activations."""
        activations = torch.ops.aten.gelu_(self.expand(self.norm(states)))
        return self.contract(activations).add_(states), activations


class _EncoderLayer:
    def __init__(self, weights: _Weights, prefix: str, head_count: int) -> None:
        self.head_count = head_count
        self.norm = weights.make_norm(f"{prefix}.self_attn_layer_norm")
        names = (f"{prefix}.self_attn.{x}_proj" for x in "qkv")
        self.project_inputs = weights.make_linear(*names)
        self.project_output = weights.make_linear(f"{prefix}.self_attn.out_proj")
        self.feed_forward = _FeedForward(weights, prefix, is_exact=False)

    def __call__(self, states: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        inputs = self.project_inputs(self.norm(states))
        heads = inputs.view(1, len(states), 3, self.head_count, -1)
        contexts = [
            functional.scaled_dot_product_attention(*window)[0].transpose(0, 1)
            for window in heads.permute(2, 0, 3, 1, 4).split(lengths, dim=3)
        ]
        outputs = self.project_output(torch.cat(contexts).flatten(1))
        return self.feed_forward(outputs.add_(states))


class _DecoderLayer:
    """A decoder layer for the first token, which attends only to itself."""

    def __init__(self, weights: _Weights, prefix: str, head_count: int) -> None:
        make_linear = partial(weights.make_linear, is_exact=True)
        self.self_norm = weights.make_norm(f"{prefix}.self_attn_layer_norm")
        self.self_value = make_linear(f"{prefix}.self_attn.v_proj")
        self.self_output = make_linear(f"{prefix}.self_attn.out_proj")
        self.norm = weights.make_norm(f"{prefix}.encoder_attn_layer_norm")
        self.query = make_linear(f"{prefix}.encoder_attn.q_proj")
        self.key_weight, self.value_weight = (
            weights.get_tensor(f"{prefix}.encoder_attn.{x}_proj.weight").unflatten(
                0, (head_count, -1)
            )
            for x in "kv"
        )
        self.value_bias = weights.get_tensor(f"{prefix}.encoder_attn.v_proj.bias")
        self.output = make_linear(f"{prefix}.encoder_attn.out_proj")
        self.feed_forward = _FeedForward(weights, prefix, is_exact=True)

    def __call__(self, states: Tensor, windows: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the new states and the attention's contexts: a row per window."""
        states = states + self.self_output(self.self_value(self.self_norm(states)))
        head_count, head_width, _ = self.key_weight.shape
        queries = self.query(self.norm(states)).view(-1, head_count, head_width)
        # With one query, projecting it costs far less than projecting every frame.
        queries = (queries.transpose(0, 1) / head_width**0.5) @ self.key_weight
        means = [
            (query @ frames.T).softmax(dim=-1) @ frames
            for query, frames in zip(queries.unbind(1), windows, strict=True)
        ]
        contexts = torch.stack(means, dim=1) @ self.value_weight.mT
        contexts = contexts.transpose(0, 1).flatten(1) + self.value_bias
        return self.feed_forward(states + self.output(contexts))[0], contexts


class _LayerOutput(NamedTuple):
    states: Tensor  # (n_frames, width)
    activations: Tensor  # (n_frames, 4 * width)


class NetworkOutput(NamedTuple):
    """The frames of the requested layers, and vectors that describe the window."""

    states: list[Tensor]
    statistics: dict[str, Tensor]


class WhisperNetwork:
    """A Whisper checkpoint. Its methods can run on several threads at once."""

    def __init__(self, checkpoint: Checkpoint, device: str, int8: bool) -> None:
        config = checkpoint.read_json(CONFIG_FILE)
        weights = _Weights(checkpoint, device, int8)
        self.layer_count, self.width = config["encoder_layers"], config["d_model"]
        self.default_layer = round(self.layer_count * 5 / 6)
        self._filters = make_mel_filters(config["num_mel_bins"]).to(device)
        self._first_convolution = weights.make_linear("encoder.conv1", is_exact=True)
        self._second_convolution = weights.make_linear("encoder.conv2")
        self._positions = weights.get_tensor("encoder.embed_positions.weight")
        head_count = config["encoder_attention_heads"]
        self._layers = [
            _EncoderLayer(weights, f"encoder.layers.{index}", head_count)
            for index in range(self.layer_count)
        ]
        self._encoder_norm = weights.make_norm("encoder.layer_norm")

        self._decoder_layers, self.statistic_names = [], ["activations"]
        if language_tokens := checkpoint.read_language_tokens():
            self.statistic_names += ["attention", "logits"]
            head_count = config["decoder_attention_heads"]
            self._decoder_layers = [
                _DecoderLayer(weights, f"decoder.layers.{index}", head_count)
                for index in range(config["decoder_layers"])
            ]
            self._decoder_norm = weights.make_norm("decoder.layer_norm")
            tokens = [config["decoder_start_token_id"], *language_tokens.values()]
            embeddings = weights.get_tensor("decoder.embed_tokens.weight", tokens)
            position = weights.get_tensor("decoder.embed_positions.weight", [0])
            self._start_state, self._languages = (
                embeddings[0] + position,
                embeddings[1:],
            )

    @torch.inference_mode()
    def encode_windows(
        self, windows: list[NDArray], layers: list[int], *, with_statistics: bool
    ) -> list[NetworkOutput]:
        """Run the encoder up to the last of ``layers``, or all of it for statistics."""
        inputs = list(map(self._embed_window, windows))
        lengths = list(map(len, inputs))
        speech_lengths = [-(-len(samples) // FRAME_SAMPLES) for samples in windows]

        def split_windows(frames: Tensor) -> list[Tensor]:
            parts = zip(frames.split(lengths), speech_lengths, strict=True)
            return [part[:length] for part, length in parts]

        states, statistics = {}, {}
        for layer, output in enumerate(self._iter_layers(inputs), 1):
            if layer in layers:
                states[layer] = split_windows(output.states)
            if layer == max(layers) and not with_statistics:
                break
            if with_statistics and layer == round(self.layer_count * 2 / 3):
                parts = split_windows(output.activations)
                statistics["activations"] = torch.stack([x.mean(0) for x in parts])
        if with_statistics and self._decoder_layers:
            frames = self._encoder_norm(output.states)
            statistics |= self._run_decoder(list(frames.split(lengths)))
        return [
            NetworkOutput(
                [states[layer][index] for layer in layers],
                {name: rows[index] for name, rows in statistics.items()},
            )
            for index in range(len(windows))
        ]

    def _embed_window(self, samples: NDArray) -> Tensor:
        signal = torch.tensor(samples, dtype=torch.float32, device=self._filters.device)
        free_samples = len(self._positions) * FRAME_SAMPLES - len(signal)
        padding = min(SILENCE_FRAMES * FRAME_SAMPLES, free_samples)
        frames = compute_log_mel(functional.pad(signal, (0, padding)), self._filters)
        for layer, stride in (
            (self._first_convolution, 1),
            (self._second_convolution, 2),
        ):
            triples = functional.pad(frames, (0, 0, 1, 1)).unfold(0, 3, stride)
            frames = torch.ops.aten.gelu_(layer(triples.mT.flatten(1)))
        return frames.add_(self._positions[: len(frames)])

    def _iter_layers(self, inputs: list[Tensor]) -> Iterator[_LayerOutput]:
        states, lengths = torch.cat(inputs), list(map(len, inputs))
        for layer in self._layers:
            states, activations = layer(states, lengths)
            yield _LayerOutput(states, activations)

    def _run_decoder(self, windows: list[Tensor]) -> dict[str, Tensor]:
        """Return the language logits, and the attention contexts that led to them."""
        states, contexts = self._start_state.expand(len(windows), -1), []
        for layer in self._decoder_layers:
            states, context = layer(states, windows)
            contexts.append(context)
        states = self._decoder_norm(states)
        logits = states @ self._languages.T
        step = -(-len(contexts) // MAX_POOLED_DECODER_LAYERS)
        return {
            "attention": torch.cat([*contexts[::step], states], dim=1),
            "logits": logits - logits.mean(dim=1, keepdim=True),
        }
