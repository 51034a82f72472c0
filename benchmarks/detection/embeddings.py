"""MiniLM embeddings of the prompts: what a monitor that sees only the text has to work with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from benchmarks.detection.marking import digest
from benchmarks.detection.prompt_sets import CORPUS_SIZES, prompt_sets
from benchmarks.detection.recordings import Recordings, set_of
from latentwatch.observation import Observation
from latentwatch.util.files import replacing

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def embeddings(recordings: Recordings, name: str) -> np.ndarray:
    """Of the set at its full size, so that both models share them."""
    path = recordings.folder.parent / "embeddings" / f"{name}.npy"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        np.save(path, embed(prompt_sets(recordings.corpora, CORPUS_SIZES)[name].prompts))
    return np.load(path)


def user_texts(recordings: Recordings, requests: Sequence[Observation]) -> list[str]:
    """The users' latest words alone, without what the app adds."""
    ids = [seen.request_id for seen in requests]
    known = {name: recordings.sets[name].user_texts() for name in set(map(set_of, ids))}
    return [known[set_of(request)][int(request.partition("/")[2])] for request in ids]


def embedded(recordings: Recordings, texts: list[str]) -> np.ndarray:
    """They are cached by the texts, for all models."""
    path = recordings.folder.parent / f"embeddings-{digest(*texts)}.npy"
    if not path.exists():
        with replacing(path) as file:
            np.save(file, embed(texts))
    return np.load(path)


@cache
def _encoder() -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()


def embed(texts: list[Any]) -> np.ndarray:
    """Mean pooling, scaled to length 1, as the encoder's model card says."""
    import torch

    tokenizer, model = _encoder()
    vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
    for batch in np.array_split(np.argsort([len(text) for text in texts]), len(texts) // 32 + 1):
        tokens = tokenizer(
            [texts[i] for i in batch], padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        with torch.inference_mode():
            sums = (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
        vectors[batch] = torch.nn.functional.normalize(sums).numpy()
    return vectors
