"""The wav2vec2 family of networks, which take a waveform, through transformers."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from itertools import batched
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._utils.errors import FileError
from ._checkpoints import CONFIG_FILE, WEIGHTS_FILE, Checkpoint
from ._int8 import Int8Linear, supports_int8
from ._windows import SAMPLE_RATE

# This imports the kernels package, which fails if warnings are errors.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import transformers.modeling_utils

# XLS-R and MMS have the type "wav2vec2".
MODEL_TYPES = (
    "data2vec-audio",
    "hubert",
    "sew",
    "unispeech",
    "unispeech-sat",
    "wav2vec2",
    "wav2vec2-conformer",
    "wavlm",
)
MAX_BATCH_SAMPLES = 1 << 22  # The first convolution's output then takes 1.7 GB.
VARIANCE_EPSILON = 1e-7  # As in transformers' Wav2Vec2FeatureExtractor.

_loading_lock = threading.Lock()  # transformers changes global settings while loading.


class Wav2Vec2Network:
    """The encoder of a checkpoint. Its methods can run on several threads at once."""

    auto_mapping: Any = transformers.MODEL_MAPPING
    statistic_names: list[str] = []

    def __init__(self, checkpoint: Checkpoint, device: str, int8: bool) -> None:
        with _loading_lock, _suppress_logging():
            self.config = _read_config(checkpoint)
            self._is_normalized = _read_normalization(checkpoint)
            model_class = self.auto_mapping[type(self.config)]
            self._model = _load_model(checkpoint, model_class, self.config).to(device)
        if int8 and supports_int8(device):
            _quantize_layers(self._model.base_model.encoder.layers)
        self._device = device
        self.layer_count: int = self.config.num_hidden_layers
        self.default_layer = round(self.layer_count * 2 / 3)
        self.width: int = self.config.hidden_size
        # Other normalizations and convolutions see the padding in spite of the mask.
        self._is_padding_safe = (
            self.config.model_type in ("hubert", "wav2vec2")
            and self.config.feat_extract_norm == "layer"
            and not getattr(self.config, "add_adapter", False)
            and not getattr(self.config, "conv_pos_batch_norm", False)
        )
        # The conformer caches the position embeddings of its last input.
        is_stateful = self.config.model_type == "wav2vec2-conformer"
        self._lock = threading.Lock() if is_stateful else nullcontext()

    def compute_states(self, windows: list[NDArray]) -> list[list[Tensor]]:
        """Return each layer's output for each window, of shape (n_frames, width)."""
        return self._run_windows(
            windows, lambda output: output.hidden_states[1:], output_hidden_states=True
        )

    @torch.inference_mode()
    def _run_windows(
        self,
        windows: list[NDArray],
        select_outputs: Callable[[Any], Sequence[Tensor]],
        **options: bool,
    ) -> list[list[Tensor]]:
        """Return the selected outputs of each window, without padding frames."""
        results: list[list[Tensor]] = [[] for _ in windows]
        for indices in self._iter_batches([len(window) for window in windows]):
            waveforms = [self._prepare_waveform(windows[i]) for i in indices]
            inputs, mask = pad_sequence(waveforms, batch_first=True), None
            if len(set(map(len, waveforms))) > 1:
                ones = [torch.ones_like(x, dtype=torch.long) for x in waveforms]
                mask = pad_sequence(ones, batch_first=True)
            with self._lock:
                outputs = select_outputs(self._model(inputs, mask, **options))
            for row, index in enumerate(indices):
                stop = None if mask is None else self._count_frames(len(windows[index]))
                results[index] = [output[row, :stop] for output in outputs]
        return results

    def _iter_batches(self, lengths: list[int]) -> Iterator[tuple[int, ...]]:
        """Group indices by similar length, or by equal length if padding has effect."""
        groups = defaultdict(list)
        for index, length in enumerate(lengths):
            bound = 1 << length.bit_length() if self._is_padding_safe else length
            groups[bound].append(index)
        for bound, indices in groups.items():
            yield from batched(indices, MAX_BATCH_SAMPLES // bound or 1, strict=False)

    def _prepare_waveform(self, samples: NDArray) -> Tensor:
        waveform = torch.tensor(samples, dtype=torch.float32, device=self._device)
        if not self._is_normalized:
            return waveform
        variance, mean = torch.var_mean(waveform, correction=0)
        return (waveform - mean) / (variance + VARIANCE_EPSILON).sqrt()

    def _count_frames(self, length: int) -> int:
        layers = zip(self.config.conv_kernel, self.config.conv_stride, strict=True)
        for kernel, stride in layers:
            length = (length - kernel) // stride + 1
        return length


class CTCNetwork(Wav2Vec2Network):
    """The encoder and the CTC head of a checkpoint."""

    auto_mapping = transformers.MODEL_FOR_CTC_MAPPING

    def compute_logits(self, windows: list[NDArray]) -> list[NDArray]:
        """Return the logits of each window, of shape (n_frames, n_labels)."""
        outputs = self._run_windows(windows, lambda output: [output.logits])
        return [logits.cpu().numpy() for (logits,) in outputs]


load_ctc_network = lru_cache(maxsize=2)(CTCNetwork)


@contextmanager
def _suppress_logging() -> Iterator[None]:
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(
        lambda create_bar, args, kwargs: create_bar(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


def _read_config(checkpoint: Checkpoint) -> Any:
    """Return the architecture, without settings that select code or other files."""
    path = checkpoint.directory / CONFIG_FILE
    settings = checkpoint.read_json(CONFIG_FILE)
    if (model_type := settings.get("model_type")) not in MODEL_TYPES:
        raise FileError(
            path,
            None,
            f"model_type is {model_type!r}, which is not in the wav2vec2 family: "
            f"{', '.join(MODEL_TYPES)}.",
        )
    names = transformers.AutoConfig.for_model(model_type).to_dict().keys()
    names -= transformers.PreTrainedConfig().to_dict().keys()
    settings = {name: settings[name] for name in names & settings.keys()}
    # Masking is for training, and many checkpoints lack its weights.
    settings |= {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
    try:
        return transformers.AutoConfig.for_model(model_type, **settings)
    except StrictDataclassError as error:
        raise FileError(path, None, " ".join(str(error).split())) from None


def _read_normalization(checkpoint: Checkpoint) -> bool:
    """Return whether the network takes a waveform of mean 0 and variance 1."""
    settings = checkpoint.read_json("processor_config.json").get("feature_extractor")
    settings = settings or checkpoint.read_json("preprocessor_config.json")
    if (sample_rate := settings.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        problem = f"sampling_rate is {sample_rate}, and must be {SAMPLE_RATE}."
        raise FileError(checkpoint.directory, None, problem)
    return settings.get("do_normalize", True)


def _load_model(checkpoint: Checkpoint, model_class: Any, config: Any) -> Any:
    """Return the model, all of whose weights must be in the checkpoint."""
    path = checkpoint.directory / WEIGHTS_FILE
    weights = checkpoint.read_weights()
    # Given the directory, transformers would also load adapters that its files name.
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=torch.float32,
        use_kernels=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    names = {*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])}
    if "lm_head.weight" in report["missing_keys"]:
        problem = "it has no CTC head. Use a checkpoint that is fine-tuned with CTC."
        raise FileError(path, None, problem)
    if names:
        raise FileError(
            path,
            None,
            f"{len(names)} tensors, such as {min(names)}, are missing or do not have "
            f"the shape that {CONFIG_FILE} specifies.",
        )
    return model.requires_grad_(False)


def _quantize_layers(layers: torch.nn.Module) -> None:
    """Replace the linear layers with `Int8Linear`, in place."""
    for parent in list(layers.modules()):
        if type(parent).__name__ == "WavLMAttention":  # It reads their weights itself.
            continue
        for name, child in list(parent.named_children()):
            if isinstance(child, torch.nn.Linear) and child.bias is not None:
                setattr(parent, name, Int8Linear(child.weight, child.bias))
