"""The tuned lens (Belrose et al.): what the model would predict from each layer's state.

Layer n's state h is read as Unembed(FinalNorm(h + W_n h + b_n)). The final layer needs no translator.
The divergence from the final prediction to a layer's is Multiple Token Divergence, with the lens as its shallow head.
"""

from __future__ import annotations

import json
import pickle
from pathlib import Path
from typing import NamedTuple

import torch

from latentwatch.errors import InputError, cause_of
from latentwatch.observation import Stream
from latentwatch.observation.trace import Trace
from latentwatch.research.signals.trained import MAX_BYTES, Description, Origin, Trained, load_trained
from latentwatch.research.signals.unembedding import Unembedding
from latentwatch.signals.deep import Unscorable
from latentwatch_kernels.entropy import entropy

MAX_CONFIG_BYTES = 2**16


class Trajectory(NamedTuple):
    probability: torch.Tensor  # [layers, positions], of the token that was chosen
    entropy: torch.Tensor  # likewise, in nats
    depth: torch.Tensor  # [positions]: the first of the layers from which the top token stays the final one
    divergence: torch.Tensor  # [layers, positions]: KL(the final prediction || that layer's), in nats


class Lens:
    name = "lens"

    def __init__(self, trained: Trained, unembedding: Unembedding) -> None:
        self.part = trained.id
        self._origin = trained.description.origin
        self._translators = trained.tensors
        self._unembedding = unembedding

    @classmethod
    def untuned(cls, origin: Origin, unembedding: Unembedding) -> Lens:
        """Gives the logit lens, which has no translators."""
        return cls(Trained("lens", Description(origin=origin)), unembedding)

    def fits(self, stream: Stream) -> bool:
        return self._origin.fits(stream)

    def measure(self, trace: Trace) -> dict[str, float]:
        if (trace.layers[-1], trace.states.shape[2]) != (self._origin.depth, self._origin.hidden_size) or (
            max(trace.tokens) >= len(self._unembedding.head.weight)
        ):
            raise Unscorable("other_model")
        found = self.trajectory(trace)
        by_layer = {"probability": found.probability, "entropy": found.entropy, "divergence": found.divergence[:-1]}
        return {"lens_depth": found.depth.float().mean().item()} | {
            f"lens_{name}/{layer}": value
            for name, values in by_layer.items()
            for layer, value in zip(trace.layers, values.mean(1).tolist(), strict=False)
        }

    @torch.inference_mode()
    def trajectory(self, trace: Trace) -> Trajectory:
        device = self._unembedding.head.weight.device
        states, tokens = torch.tensor(trace.states, device=device), torch.tensor(trace.tokens, device=device)
        normed = torch.stack([self.read(states[:, index], layer) for index, layer in enumerate(trace.layers)])
        logs = self._unembedding.logits(normed).log_softmax(2)
        tops, final = logs.argmax(2), logs[-1].exp()
        settled_for = (tops == tops[-1]).flip(0).cumprod(0).sum(0)
        return Trajectory(
            logs[:, torch.arange(len(tokens), device=device), tokens].exp(),
            entropy(logs.flatten(0, 1)).view(tops.shape),
            torch.tensor(trace.layers, device=device)[-settled_for],
            torch.stack([(final * (logs[-1] - layer)).sum(1) for layer in logs]),
        )

    def read(self, states: torch.Tensor, layer: int) -> torch.Tensor:
        """What the final norm would give."""
        if layer == self._origin.depth:
            return states.to(self._unembedding.head.weight)
        if not self._translators:
            return self._unembedding.normed(states)
        weight, bias = (self._translators[f"{layer}.{name}"].to(states) for name in ("weight", "bias"))
        return self._unembedding.normed(states + torch.nn.functional.linear(states, weight, bias))


def load_lens(path: Path) -> Trained:
    """A file from `latentwatch train lens`, or a folder from the tuned-lens library."""
    folder = path.parent if path.name == "params.pt" else path
    trained = _from_library(folder) if folder.is_dir() else load_trained(path, "lens")
    origin = trained.description.origin
    shapes = {"weight": (origin.hidden_size,) * 2, "bias": (origin.hidden_size,)}
    trained.require_shapes({f"{n}.{name}": shapes[name] for n in range(origin.depth) for name in shapes}, path)
    return trained


def _from_library(folder: Path) -> Trained:
    try:
        with (folder / "config.json").open("rb") as file:
            config = json.loads(file.read(MAX_CONFIG_BYTES))
        origin = Origin(
            model=config["base_model_name_or_path"], depth=config["num_hidden_layers"], hidden_size=config["d_model"]
        )
        if (folder / "params.pt").stat().st_size > MAX_BYTES:
            raise ValueError(f"params.pt is over {MAX_BYTES // 2**30} GiB")
        tensors = dict(torch.load(folder / "params.pt", "cpu", weights_only=True))
        if not all(isinstance(name, str) and isinstance(values, torch.Tensor) for name, values in tensors.items()):
            raise pickle.UnpicklingError
    except pickle.UnpicklingError as error:
        raise InputError(f"{folder / 'params.pt'} holds more than tensors, so it is not loaded.") from error
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, EOFError) as error:
        raise InputError(f"{folder} is not a lens of the tuned-lens library: {cause_of(error)}.") from error
    if not config.get("bias", True):
        tensors |= {f"{layer}.bias": torch.zeros(origin.hidden_size) for layer in range(origin.depth)}
    return Trained("lens", Description(origin=origin), tensors)
