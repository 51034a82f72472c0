"""The tap's life in a vLLM worker: hook the layers once the model is loaded, and start once warm-up is over."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from latentwatch import __version__
from latentwatch.blocks import find_blocks
from latentwatch.errors import InputError
from latentwatch.marks import PromptMarker
from latentwatch.observation import Layout, choose_layers
from latentwatch.tap import logger
from latentwatch.tap.engine import model, runners, surface
from latentwatch.tap.engine.wrapping import wrap
from latentwatch.tap.health import Health
from latentwatch.tap.layers import hook_attention, hook_blocks
from latentwatch.tap.settings import read_settings
from latentwatch.tap.tap import Tap
from latentwatch.tap.tracing import AttentionLayer
from latentwatch.tap.words import WordReader

PADDING_ROWS = 512  # a step may be padded beyond the scheduler's token budget


def patch_workers() -> None:
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    if not hasattr(WorkerWrapperBase, "latentwatch_patched"):
        wrap(WorkerWrapperBase, "init_device", after=_attach)
        WorkerWrapperBase.latentwatch_patched = True


def _attach(_: Any, wrapper: Any) -> None:
    try:
        wrapper.worker.latentwatch = Attachment(wrapper.worker)
    except Exception as error:
        logger.warning("latentwatch: the tap is off; it cannot attach to this vLLM's worker (%r).", error)


class Attachment:
    def __init__(self, worker: Any) -> None:
        self.health = Health()
        self.tap: Tap | None = None
        self.sender: Any = None
        self._worker = worker
        self._config = worker.vllm_config
        self._layout: Layout | None = None
        self._buffers: list[torch.Tensor] = []
        self._attention: tuple[AttentionLayer, ...] = ()
        self._started = False
        self._settings, mistakes = read_settings(os.environ)
        if mistakes:
            self.health.degrade("bad_setting", " ".join(mistakes))
        wrap(worker, "load_model", after=partial(self._safely, self._hook_layers))
        wrap(worker, "compile_or_warm_up_model", after=partial(self._safely, self._start))
        wrap(worker, "shutdown", before=partial(self._safely, self._stop))

    def _safely(self, stage: Callable[[], None], *_: Any) -> None:
        try:
            stage()
        except Exception as error:
            self.health.turn_off("start_failed", str(error) if isinstance(error, InputError) else repr(error))

    def _hook_layers(self) -> None:
        """On every rank alike: ranks that compile different graphs may disagree about their collectives."""
        config, runner = self._config, self._worker.model_runner
        if missing := surface.missing_names(runners.runner_version(runner)):
            self.health.turn_off("unsupported_version", f"this vLLM lacks {', '.join(missing)}.")
            return
        if limit := model.why_off(config, runner):
            self.health.turn_off(*limit)
            return
        depth = config.model_config.get_total_num_hidden_layers()
        layers = self._choose_layers(depth)
        blocks = find_blocks(runner.get_model(), depth)
        if len(layers) > 1 and (limit := model.why_final_layer_only(config, blocks)):
            self.health.degrade(limit.reason, f"{limit.explanation}; only the final layer is watched.")
            layers = (depth,)
        self._layout = Layout(layers, config.model_config.get_hidden_size())
        attention = self._choose_attention(blocks)
        if len(layers) > 1 or attention:
            _change_compile_key(config, f"{__version__} {layers} {list(attention)}")
        rows = config.scheduler_config.max_num_batched_tokens + PADDING_ROWS
        self._buffers = hook_blocks([blocks[layer - 1] for layer in layers[:-1]], rows, self._blank_state())
        self._attention = tuple(self._hook_attention(layer, module, rows) for layer, module in attention.items())

    def _choose_attention(self, blocks: list[torch.nn.Module]) -> dict[int, Any]:
        if not self._settings.attention_layers:
            return {}
        found = model.find_attention(self._config, blocks, self._settings.attention_layers)
        if not self._settings.trace_rate:
            found = model.Limit("bad_setting", "LATENTWATCH_TRACE_RATE is not set")
        if isinstance(found, model.Limit):
            self.health.degrade(found.reason, f"{found.explanation}; LATENTWATCH_ATTENTION_LAYERS is ignored.")
            return {}
        return found

    def _hook_attention(self, layer: int, module: Any, rows: int) -> AttentionLayer:
        width = (module.num_heads + module.num_kv_heads) * module.head_size
        buffer = hook_attention(module, rows, width, self._blank_state())
        return AttentionLayer(layer, buffer, module.num_heads, module.head_size, model.rule_of(module))

    def _choose_layers(self, depth: int) -> tuple[int, ...]:
        try:
            return choose_layers(depth, self._settings.layers)
        except InputError as error:
            self.health.degrade("bad_setting", f"LATENTWATCH_LAYERS is ignored. {error}")
            return choose_layers(depth)

    def _start(self) -> None:
        """Only now, since warm-up sends made-up requests down the real path, and gRPC does not survive a fork."""
        from vllm.distributed.parallel_state import get_pp_group, get_tp_group

        if self._started or get_tp_group().rank_in_group != 0 or not get_pp_group().is_last_rank:
            return
        self._started = True
        self._safely(self._prepare_tap)
        from latentwatch.tap.sender import Sender

        stream, source = model.identify(self._config, self._settings)
        marker, reader = self._prompt_readers() if self.tap else (None, None)
        self.sender = Sender(self._settings, self.health, stream, source, self.tap, marker, reader)
        if reader:
            logger.info("latentwatch: LATENTWATCH_KEYWORDS is on, so words of the prompts go to the monitor.")
        if self.tap:
            runners.connect(self._worker.model_runner, self.tap)
            logger.info("latentwatch: watching layers %s for %s.", list(self.tap.layout.layers), self._settings.target)

    def _prepare_tap(self) -> None:
        if self._layout and self.health.active:
            with torch.inference_mode():
                for buffer in (*self._buffers, *(found.buffer for found in self._attention)):
                    buffer.zero_()  # so that a hook which ran in warm-up, but does not in serving, is caught
            self.tap = Tap(self._settings, self.health, self._layout, self._buffers, self._attention)
            vocabulary = self._config.model_config.get_vocab_size()
            try:
                self.tap.kernels.check(vocabulary, len(self._layout.layers), self._blank_state())
            except Exception as error:
                self.health.degrade("kernel_check", f"plain torch does the work, which costs more ({error!r:.200}).")

    def _prompt_readers(self) -> tuple[PromptMarker, WordReader | None]:
        """Made before serving begins, since loading a tokenizer holds the interpreter's lock."""
        keywords = self._settings.keywords
        try:
            tokenizer = model.load_tokenizer(self._config)
            if keywords and tokenizer is None:
                self.health.degrade("bad_setting", "vLLM has no tokenizer; LATENTWATCH_KEYWORDS is ignored.")
            return PromptMarker(tokenizer), WordReader(tokenizer) if keywords and tokenizer is not None else None
        except Exception as error:
            loss = "apps are told apart less well" + ", and there are no keywords" * keywords
            self.health.degrade("no_tokenizer", f"{loss} ({error!r:.200}).")
            return PromptMarker(), None

    def _blank_state(self) -> torch.Tensor:
        served = self._config.model_config
        return torch.empty(served.get_hidden_size(), dtype=served.dtype, device=self._worker.model_runner.device)

    def _stop(self) -> None:
        if self.sender:
            self.sender.close()


def _change_compile_key(config: Any, key: str) -> None:
    """Hooks are not in vLLM's compile-cache key, so it would load a graph compiled without them."""
    extra = config.additional_config
    if isinstance(extra, dict):
        extra["latentwatch"] = key
    else:
        digest = hashlib.sha256(f"{extra.compute_hash()} {key}".encode()).hexdigest()
        extra.compute_hash = lambda: digest
