"""Loading a causal language model with transformers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from jinja2 import TemplateError

from latentwatch.engines.chat_template import render
from latentwatch.errors import InputError, cause_of
from latentwatch.observation import revision_name
from latentwatch.prompts import Completion, Prompt, Request, as_request, as_text
from latentwatch.util.hub_cache import snapshot_of


@dataclass(frozen=True)
class LoadedModel:
    name: str
    revision: str
    network: Any
    tokenizer: Any
    template_arguments: Mapping[str, Any] = field(default_factory=dict)  # unless a request has its own

    def with_template(self, template: str, arguments: Mapping[str, Any]) -> LoadedModel:
        """As vLLM's `--chat-template`, unless that is "", and `--default-chat-template-kwargs`."""
        self.tokenizer.chat_template = template or self.tokenizer.chat_template
        return replace(self, template_arguments=arguments)

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @property
    def context(self) -> int | None:
        """The most tokens that it takes, if it says."""
        return getattr(self.config, "max_position_embeddings", None)

    @property
    def kernel_device(self) -> str:
        """Where the project's kernels run for it."""
        return str(self.network.device) if self.network.device.type == "cuda" else "cpu"

    def hidden_states(self, tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For [sequences, tokens], each layer's states from layer 0 on."""
        tokens = tokens.to(self.network.device)
        return self.network(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            output_hidden_states=True,
            use_cache=False,
            logits_to_keep=1,
        ).hidden_states

    def tokenize(self, prompt: Prompt | Request, chat: bool = True) -> list[int]:
        """As vLLM's chat endpoint would; as its completions endpoint for a completion, or without a chat template."""
        request = as_request(prompt)
        is_chat = bool(chat and self.tokenizer.chat_template) and not isinstance(request.prompt, Completion)
        try:
            text = render(self.tokenizer, request, self.template_arguments) if is_chat else as_text(request.prompt)
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"The chat template of {self.name} refuses a prompt: {cause_of(error)}.") from error
        text = text.encode(errors="replace").decode()  # a tool's JSON can spell half of a surrogate pair
        special = request.settings.get("add_special_tokens", not is_chat)
        return self.tokenizer(text, add_special_tokens=special, verbose=False).input_ids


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
        raise InputError(f"Cannot load the model {name} on {device}: {cause_of(error)}.") from error
    quantization = getattr(getattr(network.config, "quantization_config", None), "quant_method", None)
    return LoadedModel(name, revision_name(_commit(name), str(network.dtype), quantization), network, tokenizer)


def as_loaded(model: Any, tokenizer: Any = None) -> LoadedModel:
    """From a name or a folder, or from a transformers model and its tokenizer."""
    if isinstance(model, LoadedModel):
        return model
    if isinstance(model, str | Path):
        return load_model(str(model))
    if tokenizer is None:
        raise InputError("A model object needs its tokenizer too.")
    if model.training:
        raise InputError("The model is in training mode, where dropout would look like drift; call model.eval().")
    name = model.name_or_path or type(model).__name__
    return LoadedModel(name, revision_name(_commit(name), str(model.dtype), None), model, tokenizer)


def _commit(name: str) -> str | None:
    try:
        config = None if Path(name).exists() else try_to_load_from_cache(name, "config.json")
    except ValueError:  # not a name that the hub could have
        return None
    return snapshot_of(str(Path(config).parent) if isinstance(config, str) else name).commit
