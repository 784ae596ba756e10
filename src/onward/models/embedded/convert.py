"""Converts a SmolLM2-family checkpoint from safetensors to GGUF, one tensor at a time and without torch."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from onward.errors import UsageError

_Type = gguf.GGMLQuantizationType
_STORED_AS = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
_ROWS_AT_ONCE = 64  # Keeps the quantiser's temporaries in the CPU cache.


@dataclass(frozen=True)
class Tensor:
    name: str
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def target(self) -> gguf.GGMLQuantizationType:
        if len(self.shape) == 1:
            return _Type.F32
        # Four bits nearly double the speed on a CPU, but the vocabulary's vectors suffer most from them.
        return _Type.Q8_0 if "embed_tokens" in self.name or "lm_head" in self.name else _Type.Q4_0


def check_convertible(folder: Path, name: str) -> None:
    """Refuse, from the small files alone, a checkpoint that would convert into nonsense."""
    config, tokenizer = _json(folder / "config.json"), _json(folder / "tokenizer.json")
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or [splitter["type"] for splitter in splitters] != ["Digits", "ByteLevel"]
    ):
        raise UsageError(
            f"{name} has no GGUF file, and Onward converts only SmolLM2-family checkpoints. "
            "Name a GGUF repository or file instead: local:OWNER/MODEL-GGUF or local:model.gguf."
        )


def convert(folder: Path, target: Path, track: Callable[[list[Tensor]], Iterable[Tensor]] = iter) -> None:
    """Write the checkpoint in `folder` to `target`. `track` may wrap the tensors in a progress bar."""
    config = _json(folder / "config.json")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = [tensor for file in sorted(folder.glob("*.safetensors")) for tensor in _list_tensors(file)]
    if not tensors:
        raise UsageError(f"{folder} holds no .safetensors or .gguf file. Name a folder with a model in it.")

    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, folder, config)
    for tensor in tensors:
        name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise UsageError(f"Cannot convert the tensor {tensor.name}. Name a GGUF file instead.")
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.target))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=tensor.target)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in track(tensors):
        writer.write_tensor_data(_quantized(tensor, config))
    writer.close()


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the model's {path.name} ({error}). Name a whole checkpoint.") from None


def _list_tensors(file: Path) -> list[Tensor]:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(length))
    return [
        Tensor(name, file, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
        for name, entry in header.items()
        if name != "__metadata__"
    ]


def _quantized(tensor: Tensor, config: dict[str, Any]) -> NDArray[Any]:
    stored = np.fromfile(tensor.file, _STORED_AS[tensor.dtype], math.prod(tensor.shape), offset=tensor.offset).reshape(
        tensor.shape
    )
    if tensor.name.endswith("q_proj.weight"):
        stored = _interleave(stored, config["num_attention_heads"])
    elif tensor.name.endswith("k_proj.weight"):
        stored = _interleave(stored, config["num_key_value_heads"])
    pieces = (stored[row : row + _ROWS_AT_ONCE] for row in range(0, len(stored), _ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(_as_floats(piece), tensor.target) for piece in pieces])


def _as_floats(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype == np.uint16:  # bfloat16 is the upper half of a float32.
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _interleave(weights: NDArray[Any], heads: int) -> NDArray[Any]:
    """transformers rotates the two halves of each head, where llama.cpp rotates neighbouring rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _json(folder / "tokenizer.json")
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([added.get(n) or texts.get(n) or f"[PAD{n}]" for n in numbers])
    writer.add_token_types([gguf.TokenType.CONTROL if n in added else gguf.TokenType.NORMAL for n in numbers])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := _json(folder / "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)
