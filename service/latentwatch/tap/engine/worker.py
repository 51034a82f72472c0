"""The tap's life in a vLLM worker: prove and hook the layers before anything is compiled, and start after warm-up."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from latentwatch import __version__
from latentwatch.errors import InputError
from latentwatch.observation import Layout, choose_layers
from latentwatch.observation.marks import PromptMarker
from latentwatch.tap import logger
from latentwatch.tap.engine import compile_cache, model, runners, surface, trial_run
from latentwatch.tap.engine.ranks import Ranks
from latentwatch.tap.engine.wrapping import wrap
from latentwatch.tap.health import Health
from latentwatch.tap.layers import Gathered, Reading, hook_attention, hook_readings
from latentwatch.tap.proof import Unreadable, prove
from latentwatch.tap.settings import read_settings
from latentwatch.tap.sizes import Sizes
from latentwatch.tap.tap import Tap
from latentwatch.tap.tracing import AttentionLayer
from latentwatch.tap.words import WordReader
from latentwatch.util.blocks import find_blocks
from latentwatch_kernels.pooling.sizes import DIRECTIONS

PADDING_ROWS = 512  # a step may be padded beyond the scheduler's token budget
ROLL_CALL_SECONDS = 10.0  # ranks speak up as their device is set up, long before any has loaded the model
VERDICT_SECONDS = 120.0  # after a pass that all ranks ran together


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
        self._buffers: list[torch.Tensor] = []  # all that the hooks write
        self._adapter: runners.Adapter | None = None
        self._prepared = self._started = False
        self._ranks = Ranks.of_this_process()
        settings, mistakes = read_settings(os.environ)
        self._settings = settings
        if mistakes:
            self.health.degrade("bad_setting", " ".join(mistakes))
        # The profile run is the first forward pass. A model without a KV cache has none, and goes straight to warm-up.
        if hasattr(worker, "determine_available_memory"):
            wrap(worker, "determine_available_memory", before=partial(self._safely, self._prepare))
        wrap(worker, "compile_or_warm_up_model", partial(self._safely, self._pause), partial(self._safely, self._start))
        wrap(worker, "shutdown", before=partial(self._safely, self._stop))
        self._ranks.say("tap", f"{__version__} {settings.layers} {settings.trace_rate and settings.attention_layers}")

    def _safely(self, stage: Callable[[], None], *_: Any) -> None:
        try:
            stage()
        except Exception as error:
            self.health.turn_off("start_failed", str(error) if isinstance(error, InputError) else repr(error))

    def _prepare(self) -> None:
        """Does all that needs the device, before vLLM measures its memory or begins to object to compilations."""
        if self._prepared:
            return
        self._prepared = True
        config, runner = self._config, self._worker.model_runner
        if missing := surface.missing_names(runners.runner_version(runner)):
            self.health.turn_off("unsupported_version", f"this vLLM lacks {', '.join(missing)}.")
        elif limit := model.why_off(config, runner):
            self.health.turn_off(*limit)
        else:
            with trial_run.counted_as_weights(runner):
                sizes = self._sizes()
                layout, gathered, attention = self._hook_layers(sizes)
                if _reports():
                    self._make_tap(layout, sizes, gathered, attention)

    def _sizes(self) -> Sizes:
        config = self._config
        drafts = getattr(config.speculative_config, "num_speculative_tokens", 0) or 0
        vocabulary, requests = config.model_config.get_vocab_size(), config.scheduler_config.max_num_seqs
        return Sizes.of(vocabulary, self._settings.sample_rate, requests, drafts)

    def _hook_layers(self, sizes: Sizes) -> tuple[Layout, Gathered, tuple[AttentionLayer, ...]]:
        """On every rank alike: ranks that compile different graphs may disagree about their collectives."""
        config, runner = self._config, self._worker.model_runner
        depth = config.model_config.get_total_num_hidden_layers()
        layers = self._choose_layers(depth)
        blocks = find_blocks(runner.get_model(), depth)
        wants_attention = self._settings.trace_rate and self._settings.attention_layers
        readings = self._find_readings(blocks, layers[:-1]) if len(layers) > 1 or wants_attention else []
        attention = self._choose_attention(blocks, readings if isinstance(readings, model.Limit) else None)
        if isinstance(readings, model.Limit):
            if len(layers) > 1:
                self.health.degrade(readings.reason, f"{readings.explanation}; only the final layer is watched.")
            layers, readings = (depth,), []
        if readings:
            logger.info("latentwatch: the layers are read at %s.", _describe(readings))
        if readings or attention:
            hooks = f"{layers} {sizes.state_rows} rows {DIRECTIONS} scores {_describe(readings)} {list(attention)}"
            compile_cache.change_key(config, f"{__version__} {hooks}")
        trial_run.release_memory(runner.device)
        rows = config.scheduler_config.max_num_batched_tokens + PADDING_ROWS
        gathered = hook_readings(readings, sizes.state_rows, self._blank_state(), rows)
        hooked = tuple(self._hook_attention(layer, module, rows) for layer, module in attention.items())
        self._buffers = [*gathered.buffers, *(found.buffer for found in hooked)]
        return Layout(layers, config.model_config.get_hidden_size()), gathered, hooked

    def _find_readings(self, blocks: list[torch.nn.Module], layers: tuple[int, ...]) -> list[Reading] | model.Limit:
        config = self._config
        if limit := model.why_final_layer_only(config, blocks):
            return limit
        if not self._ranks.agree("tap", ROLL_CALL_SECONDS):  # a pass that some ranks do not join would never end
            return model.Limit("untapped_ranks", "some of this engine's ranks have no tap, or one with other layers")
        width, ranks = config.model_config.get_hidden_size(), config.parallel_config.tensor_parallel_size
        found: list[Reading] | model.Limit
        try:
            found = prove(blocks, layers, width, ranks, trial_run.passes(self._worker))
        except Unreadable as error:
            found = model.Limit("unknown_architecture", str(error))
        except Exception as error:
            found = model.Limit("proof_failed", f"the trial pass raised {error!r:.200}")
        self._ranks.say("proof", found.reason if isinstance(found, model.Limit) else _describe(found))
        if self._ranks.agree("proof", VERDICT_SECONDS) or isinstance(found, model.Limit):
            return found
        return model.Limit("proof_failed", "the ranks found different ways to read the layers")

    def _choose_attention(self, blocks: list[torch.nn.Module], limit: model.Limit | None) -> dict[int, Any]:
        if not self._settings.attention_layers:
            return {}
        if not self._settings.trace_rate:
            limit = model.Limit("bad_setting", "LATENTWATCH_TRACE_RATE is not set")
        found = limit or model.find_attention(self._config, blocks, self._settings.attention_layers)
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

    def _make_tap(
        self, layout: Layout, sizes: Sizes, gathered: Gathered, attention: tuple[AttentionLayer, ...]
    ) -> None:
        self.tap = Tap(self._settings, self.health, layout, sizes, gathered, attention)
        taken = self.tap.rings.device_bytes + sum(found.buffer.nbytes for found in attention)
        logger.info("latentwatch: the tap takes %.1f MiB of the device's memory.", taken / 2**20)
        try:
            self.tap.rings.kernels.check(sizes.vocabulary, gathered.like)
        except Exception as error:
            self.health.degrade("kernel_check", f"plain torch does the work, which costs more ({error!r:.200}).")
        try:
            self.tap.scanner.check()
        except Exception as error:
            self.health.degrade("kernel_check", f"tokens are not scored ({error!r:.200}).")

    def _pause(self) -> None:
        """Keeps the tap out of a warm-up.

        Warm-up sends made-up requests down the real path, and elastic expert parallelism warms up while serving.
        """
        if self._adapter:
            self._adapter.paused = True
        self._prepare()

    def _start(self) -> None:
        """Starts the tap after warm-up, since gRPC does not survive a fork, and compilers fork."""
        with torch.inference_mode():
            for buffer in self._buffers:
                buffer.zero_()  # so that a hook which ran in warm-up, but does not in serving, is caught
        if self._adapter:
            self._adapter.paused = False
        if self._started or not _reports():
            return
        self._started = True
        from latentwatch.tap.sender import Sender

        stream, source = model.identify(self._config, self._settings)
        marker, reader = self._prompt_readers() if self.tap else (None, None)
        self.sender = Sender(self._settings, self.health, stream, source, self.tap, marker, reader)
        atexit.register(self._safely, self._stop)  # an offline script may end without shutting its engine down
        if reader:
            logger.info("latentwatch: LATENTWATCH_KEYWORDS is on, so words of the prompts go to the monitor.")
        if self.tap:
            server = runners.Server(self._config.model_config.max_model_len, model.steers(self._config))
            self._adapter = runners.connect(self._worker.model_runner, self.tap, server)
            logger.info("latentwatch: watching layers %s for %s.", list(self.tap.layout.layers), self._settings.target)

    def _prompt_readers(self) -> tuple[PromptMarker, WordReader | None]:
        """Makes the readers before serving begins, since loading a tokenizer holds the interpreter's lock."""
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
        """Ends what is under way: offline, no step follows the last request's to say that it has finished."""
        sender, self.sender = self.sender, None
        if sender:
            if self.tap:
                self.tap.guarded(self.tap.end, list(self.tap.followed))
            sender.close()


def _reports() -> bool:
    from vllm.distributed.parallel_state import get_pp_group, get_tp_group

    return get_tp_group().rank_in_group == 0 and get_pp_group().is_last_rank


def _describe(readings: list[Reading]) -> str:
    return " ".join(f"{type(call.module).__name__}.{call.name or 'forward'}:{part}" for call, part in readings)
