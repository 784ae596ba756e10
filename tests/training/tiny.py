"""A chat model with random weights and a few thousand of them, made on the spot."""

import inspect
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import onward
from onward.flows import built_in, canvas

TEMPLATE = (
    "{% for each in messages %}<|start|>{{ each.role }}\n{{ each.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
WORDS = 1200


def checkpoint(folder, kind="llama", *, terse=False, **changes):
    pieces = ByteLevelBPETokenizer()
    prompts = [each.read_text() for each in sorted(Path(onward.__file__).parent.rglob("*.jinja"))]
    prompts += [inspect.getsource(each) for each in (built_in, canvas)]
    pieces.train_from_iterator(prompts, WORDS, special_tokens=["<|end|>", "<|start|>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<|end|>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    sizes |= {"num_hidden_layers": 2, "head_dim": 16, "max_position_embeddings": 8192, "initializer_range": 0.1}
    config = AutoConfig.for_model(kind, vocab_size=WORDS + 8, eos_token_id=0, bos_token_id=None, **sizes | changes)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_config(config)
    if terse:  # One unit is always on, and votes for the end of a string or of the reply.
        ends = [number for text, number in tokenizer.get_vocab().items() if text in ('"', '",', "<|end|>")]
        model.get_input_embeddings().weight.data[:, 0] = 5
        model.get_output_embeddings().weight.data[:, 0] = 0
        model.get_output_embeddings().weight.data[ends, 0] = 1
    model.save_pretrained(folder)
    return folder
