"""Real recordings of the prompt sets, made once and cached."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from benchmarks.detection.marking import HAS_MARKS, marks_of
from benchmarks.detection.prompt_sets import CORPUS_SIZES, SECOND_MODEL_SIZES, prompt_sets
from latentwatch.observation import Observation, choose_layers
from latentwatch.wire.recording import read_recording, write_recording

DESIGN_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SECOND_MODEL = "openai-community/gpt2"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
NEW_TOKENS = 8  # enough to reach every state position


class Recordable(Protocol):
    temperature: float
    bfloat16: bool
    eight_layers: bool

    def rendered(self, tokenizer: Any) -> list[str]: ...
    def user_texts(self) -> list[str]: ...


class Recordings:
    """`[name]` gives the default four layers, and `wide(name)` all eight joined into one.

    A request's id is `SET/INDEX`. Its marks are made when it is loaded, so that a recording outlives a change to them.
    """

    def __init__(self, model: str, corpora: Path, cache_dir: Path) -> None:
        self.model = model
        self.corpora = corpora
        self.sets: dict[str, Any] = prompt_sets(corpora, CORPUS_SIZES if model == DESIGN_MODEL else SECOND_MODEL_SIZES)
        self.folder = cache_dir / model.replace("/", "--")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.quick: set[str] = set()  # sets that get one token, in bfloat16 where the processor is faster at that
        self._loaded: dict[str, list[Observation]] = {}

    def __getitem__(self, name: str) -> list[Observation]:
        if name not in self._loaded:
            self._loaded[name] = [_default_layers(observation) for observation in self._read(name)]
        return self._loaded[name]

    def wide(self, name: str) -> list[Observation]:
        return [_joined_layers(observation) for observation in self._read(name)]

    def marks(self, name: str) -> list[dict[str, Any]]:
        return marks_of(self.model, self.sets[name], self.folder / "marks")

    def path(self, name: str) -> Path:
        path = self.folder / f"{name}.lwr"
        if not path.exists():
            self._record(name, path)
        return path

    def _read(self, name: str) -> Iterator[Observation]:
        marks = self.marks(name) if HAS_MARKS else []
        for index, observation in enumerate(read_recording(self.path(name))):
            if name in self.quick:  # so that it can be spliced with the others
                revision = observation.stream.revision.replace("bfloat16", "float32")
                observation = replace(observation, stream=replace(observation.stream, revision=revision))
            yield replace(observation, request_id=f"{name}/{index}", **marks[index] if marks else {})

    def _record(self, name: str, path: Path) -> None:
        import torch

        from latentwatch.engines.embedded import EmbeddedEngine

        chosen: Recordable = self.sets[name]
        is_quick = name in self.quick
        is_rounded = chosen.bfloat16 or (is_quick and torch.cpu._is_avx512_bf16_supported())
        is_tuned = not chosen.bfloat16 and self.model != LARGE_MODEL  # tuning keeps a second copy of the weights
        model = quick_model(self.model, "bfloat16" if is_rounded else "float32", is_tuned)
        depth, texts = model.config.num_hidden_layers, chosen.rendered(model.tokenizer)
        layers = [round(depth * eighth / 8) for eighth in range(1, 9)] if chosen.eight_layers else ()
        engine = EmbeddedEngine(model, layers, chat=False)
        print(f"Recording {len(texts)} prompts of {name} on {self.model}", flush=True)
        with float32_accumulation() if chosen.bfloat16 else nullcontext():
            write_recording(path, engine.observe(texts, 1 if is_quick else NEW_TOKENS, chosen.temperature))


def set_of(request_id: str) -> str:
    return request_id.partition("/")[0]


@cache
def quick_model(model: str, dtype: str, tuned: bool = True) -> Any:
    from latentwatch.engines.loading import load_model

    loaded = load_model(model, dtype)
    if tuned and loaded.kernel_device == "cpu":
        _multiply_with_onednn(loaded.network)
        _attend_without_copies(loaded.network)
    return loaded


def _multiply_with_onednn(network: Any) -> None:
    """The same products on packed weights: on AMD processors, over twice as fast as torch's default."""
    import torch
    from transformers.pytorch_utils import Conv1D

    def product(weight: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, bias, "none", [], "")

    for module in network.modules() if torch.backends.mkldnn.is_available() else ():
        if isinstance(module, torch.nn.Linear | Conv1D):
            weight = module.weight.detach().T.contiguous() if isinstance(module, Conv1D) else module.weight.detach()
            module.forward = partial(product, torch.ops.mkldnn._reorder_linear_weight(weight, 64), module.bias)


def _attend_without_copies(network: Any) -> None:
    """The same attention. Given a mask, transformers copies grouped keys for each head: a third of all the time."""
    import torch
    from transformers import AttentionInterface, AttentionMaskInterface

    def attend(module: Any, query: Any, key: Any, value: Any, mask: Any, scaling: float, **_: Any) -> tuple[Any, None]:
        output = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None and query.shape[2] > 1, scale=scaling, enable_gqa=True
        )
        return output.transpose(1, 2).contiguous(), None

    config = network.config
    if getattr(config, "num_key_value_heads", config.num_attention_heads) < config.num_attention_heads:
        AttentionInterface.register("grouped", attend)
        AttentionMaskInterface.register("grouped", AttentionMaskInterface()["sdpa"])
        network.set_attn_implementation("grouped")


def float32_accumulation() -> Any:
    """Runs bfloat16 products as the hardware does, in float32 and then rounded: on AVX2 that is 8 times as fast."""
    import torch

    products = (torch.nn.functional.linear, torch.addmm, torch.nn.functional.scaled_dot_product_attention)

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func not in products or args[0].dtype != torch.bfloat16:
                return func(*args, **(kwargs or {}))
            widened = [value.float() if isinstance(value, torch.Tensor) else value for value in args]
            return func(*widened, **(kwargs or {})).bfloat16()

    return Mode()


def _default_layers(observation: Observation) -> Observation:
    recorded = observation.layout.layers
    layers = choose_layers(recorded[-1])
    states = np.ascontiguousarray(observation.states[:, [recorded.index(layer) for layer in layers]])
    return replace(observation, layout=replace(observation.layout, layers=layers), states=states)


def _joined_layers(observation: Observation) -> Observation:
    layout = replace(observation.layout, layers=(1,), hidden_size=observation.layout.joined_size)
    return replace(observation, layout=layout, states=observation.states.reshape(-1, 1, layout.hidden_size))
