"""Loading a causal language model with transformers."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from jinja2 import TemplateError

from latentwatch.errors import InputError
from latentwatch.observation import revision_name
from latentwatch.prompts import Prompt


@dataclass(frozen=True)
class LoadedModel:
    name: str
    revision: str
    network: Any
    tokenizer: Any

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    def tokenize(self, prompt: Prompt, chat: bool = True) -> list[int]:
        """As vLLM's chat endpoint would; as its completions endpoint without `chat` or without a chat template."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not (chat and self.tokenizer.chat_template):
            return self.tokenizer("\n\n".join(message["content"] for message in messages), verbose=False).input_ids
        try:
            text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        except TemplateError as error:
            raise InputError(f"The chat template of {self.name} refuses a prompt: {error}.") from error
        return self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids


def load_model(name: str, dtype: str = "auto", device: str = "auto") -> LoadedModel:
    """From the hub or a folder. `auto` is the checkpoint's dtype on a GPU, and float32 on a CPU, where it is faster."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if dtype == "auto" and device == "cpu":
        dtype = "float32"
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, use_safetensors=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        network.to(device).eval()
    except (OSError, ValueError, RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot load the model {name} on {device}: {cause}.") from error
    quantization = getattr(getattr(network.config, "quantization_config", None), "quant_method", None)
    return LoadedModel(name, revision_name(_commit(name), str(network.dtype), quantization), network, tokenizer)


def _commit(name: str) -> str | None:
    config = None if Path(name).exists() else try_to_load_from_cache(name, "config.json")
    return Path(config).parent.name if isinstance(config, str) else None
