"""The models that tests run, and what transformers says their observations should be."""

from functools import cache

import numpy as np
import tokenizers
import torch
import transformers

from latentwatch_kernels.entropy import reference

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY_DEPTH = 4
_TINY = {
    "hidden_size": 128,
    "num_hidden_layers": TINY_DEPTH,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,  # large enough that entropies differ from position to position
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_LLAMA_LIKE = {"intermediate_size": 256, "num_key_value_heads": 2, "head_dim": 32}
_EXTRA = {
    "gpt2": {},
    "mixtral": _LLAMA_LIKE | {"num_local_experts": 4},
    "qwen3_moe": _LLAMA_LIKE | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
    "gemma2": _LLAMA_LIKE | {"attn_logit_softcapping": None, "query_pre_attn_scalar": 32},
}


def save_tiny_model(family, folder, vocabulary):
    """Random weights, with the chat model's tokenizer."""
    torch.manual_seed(0)
    sizes = _TINY | _EXTRA.get(family, _LLAMA_LIKE) | {"vocab_size": vocabulary}
    config = transformers.AutoConfig.for_model(family, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def save_tiny_chat_model(family, folder):
    """Random weights, with a token for each byte: Triton's interpreter is slow over a real vocabulary."""
    save_tiny_model(family, folder, 512)
    special = ["<pad>", "<s>", "</s>"]
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    spare = (f"{first}{second}" for first in "abcdefghijklmnop" for second in "abcdefghijklmnop")
    vocabulary = {token: index for index, token in enumerate([*special, *alphabet, *spare][:512])}
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    template = "{% for message in messages %}<s>{{ message.content }}</s>{% endfor %}<s>"
    names = dict(zip(("pad_token", "bos_token", "eos_token"), special, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, chat_template=template, **names).save_pretrained(
        folder
    )
    return str(folder)


def save_tiny_multimodal_model(text_model, folder):
    """A PaliGemma whose vision tower is as deep as its decoder, so that the two could be mistaken."""
    vision = {"hidden_size": 32, "num_hidden_layers": TINY_DEPTH, "num_attention_heads": 1, "intermediate_size": 32}
    text = network(text_model).config.to_dict() | {"use_bidirectional_attention": False}
    config = transformers.PaliGemmaConfig(
        text_config=text,
        vision_config=vision | {"vision_use_head": False},
        image_token_index=3,
        vocab_size=text["vocab_size"],
        hidden_size=text["hidden_size"],
        projection_dim=text["hidden_size"],
    )
    wrapper = transformers.PaliGemmaForConditionalGeneration(config).eval()
    wrapper.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return wrapper


@cache
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)


def chat_tokens(text):
    rendered = tokenizer().apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
    )
    return tokenizer()(rendered, add_special_tokens=False).input_ids


@cache
def network(model):
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32").eval()


def assert_matches_solo_run(observation, solo, prompt, answer, greedy=False):
    """Against one plain forward pass over the prompt and the answer that the engine gave."""
    layout = observation.layout
    reached = min(len(answer), layout.entropy_positions)
    assert (observation.prompt_tokens, observation.generated_tokens) == (len(prompt), reached)
    with torch.inference_mode():
        tokens = torch.tensor([[*prompt, *answer[:-1]]])
        output = solo(tokens, output_hidden_states=True, logits_to_keep=len(answer))
    logits = output.logits[0]
    positions = [len(prompt) - 1 + position for position in layout.state_positions if position < reached]
    expected = np.stack([output.hidden_states[layer][0, positions].numpy() for layer in layout.layers], axis=1)
    norms = np.linalg.norm(observation.states, axis=2), np.linalg.norm(expected, axis=2)
    assert ((observation.states * expected).sum(axis=2) / (norms[0] * norms[1])).min() > 0.9999
    np.testing.assert_allclose(*norms, rtol=1e-3)
    np.testing.assert_allclose(observation.entropies, reference.entropy(logits[:reached]), atol=1e-3)
    if greedy:
        assert logits.argmax(1).tolist() == list(answer)
