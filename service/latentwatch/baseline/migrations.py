"""Brings the JSON of a stored baseline up to today's format. Its arrays stand in it by the names of their tensors.

Format 1 has one space, with its arrays under their own names. Format 2 has the chat canaries as one array, the apps'
names apart from the decisions, one pattern with the fields of every kind, and centroids for a census.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from typing import Any

import numpy as np

from latentwatch.baseline.arrays import Tensors
from latentwatch.baseline.bands import band_around
from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.baseline.canaries.states import CanaryState, reference_id
from latentwatch.baseline.features import SCALARS

Document = dict[str, Any]
NEW_APP_REQUESTS = 256  # from which format 2 fitted a new app's reference
# With these, a census of centroids counts real cones at least as high as the requests themselves do.
CENTROID_SPREAD, CENTROID_REACH, PER_CENTROID = 0.09, 1.25, 3
WORST_BURST = 0.45  # format 1 kept the highest share of repeats; above this it says nothing of the usual one


def migrate(version: int, text: str, tensors: Tensors) -> str:
    """Adds to the tensors where one of them is split up."""
    try:
        document = json.loads(text)
        if version == 1:
            _from_format_1(document, tensors)
        _from_format_2(document, tensors)
    except (AttributeError, RecursionError) as error:
        raise ValueError("it does not have the parts of a baseline") from error
    return json.dumps(document)


def typed_pattern(kind: str, old: Document, tensors: Tensors) -> Document | None:
    """Picks from a pattern of format 2 the fields that its kind filled in."""
    if old.get("app"):
        return {"type": "app", "app": old["app"]}
    if old.get("clusters") or kind in ("traffic", "mix"):
        return {"type": "topic", "clusters": old.get("clusters", [])}
    if old.get("signature"):
        return {"type": "attack", "signature": old["signature"], "rate": old["match_rate"]}
    if old.get("answers"):
        return {"type": "symptoms", "counts": old["answers"]}
    if old.get("repetition"):
        return {"type": "flood", "repetition": old["repetition"]}
    if old.get("bands"):
        return {"type": "bands", "moved": old["bands"]}
    if states := _named_canaries(old, "", tensors):
        return {"type": "serving", "states": states, "is_new_model": bool(old["canaries"])}
    return None


def version_in(kind: str, old: Document, tensors: Tensors) -> list[Document]:
    """Gives the version of an app that a pattern of format 2 holds, with its reference, if it holds one."""
    if reference := old.get("reference"):
        _add_census(reference, NEW_APP_REQUESTS, tensors)
    return [{"app": old["app"], "is_edit": kind == "prompt", "reference": reference}] if old.get("app") else []


def _add_census(reference: Document, requests: int, tensors: Tensors) -> None:
    """Takes the centroids for the groups of a census. They are coarser, and of the requests that fitted the space."""
    space = reference["space"]
    mean, scale, centroids = (tensors[space[name]] for name in ("mean", "scale", "centroids"))
    rank = tensors[space["direction_weights"]].size + tensors[space["answer_projection"]].shape[1] / 2
    residual = np.exp(2 * np.array(reference["calibration"]["trait_means"][len(SCALARS) :])).sum()
    length = float(scale[0] * np.sqrt(residual + 1.5 * rank + len(SCALARS)))
    identity = hashlib.sha256(mean.tobytes() + scale.tobytes() + centroids.tobytes()).hexdigest()[:12]
    space |= {"id": identity, "requests": requests, "length": length}
    means = centroids / np.maximum(length / CENTROID_REACH, np.linalg.norm(centroids, axis=1, keepdims=True))
    shares = tensors[name] if (name := space.get("centroid_shares")) else np.full(len(means), 1 / max(len(means), 1))
    name = f"{space['centroids']}/census"
    tensors[name], tensors[f"{name}/sizes"] = (
        means,
        np.maximum(shares * len(means) * PER_CENTROID, 1).astype("f4"),
    )
    reference["census"] = {
        "means": name,
        "sizes": f"{name}/sizes",
        "spread": max(CENTROID_SPREAD, means.shape[1] ** -0.5),
    }


def _from_format_1(document: Document, tensors: Tensors) -> None:
    document["space"] = {name: name for name in tensors if name != "canaries"}
    document["canaries"] = "canaries" if "canaries" in tensors else None
    for signal in document.get("deep", {}).values():
        bands = {key: band_around(**band, logarithmic=False) for key, band in signal["bands"].items()}
        signal["bands"] = {key: asdict(band) for key, band in bands.items()}


def _from_format_2(document: Document, tensors: Tensors) -> None:
    info, old, repetition = document["info"], document.get("decisions", []), document["repetition"]
    if repetition.get("recurrent_share") is None and repetition["share"] > WORST_BURST:
        document["repetition"] = {}
    _add_census(document, info["requests"], tensors)
    for app in document.get("apps", []):
        if app["reference"]:
            _add_census(app["reference"], app["requests"], tensors)
    document["canaries"] = canaries = _named_canaries(document, info["stream"]["revision"], tensors)
    replaces = reference_id({name: CanaryState(tensors[one["states"]]) for name, one in canaries.items()})
    named_at = info["created"] + info.get("amendments", 0)
    document["decisions"] = [
        *(_decision(decision, info, replaces, tensors) for decision in old),
        *({"action": "rename", "time": named_at, "app": a, "name": n} for a, n in document.get("names", {}).items()),
    ]
    versions = [
        version for one in old if one["accepted"] for version in version_in(one["kind"], one["pattern"], tensors)
    ]
    document["supplement"] = {"versions": versions}


def _decision(old: Document, info: Document, replaces: str, tensors: Tensors) -> Document:
    pattern = typed_pattern(old["kind"], old["pattern"], tensors)
    if pattern and pattern["type"] == "topic" and not pattern["clusters"]:
        pattern = None
    return old | {
        "action": "accept" if old["accepted"] else "reject",
        "lineage": old["incident"],
        "pattern": pattern | {"replaces": replaces} if pattern and pattern["type"] == "serving" else pattern,
        "revision": info["stream"]["revision"],
        "baseline": info["id"],
    }


def _named_canaries(holder: Document, revision: str, tensors: Tensors) -> Document:
    named = {}
    if stacked := holder.get("canaries"):
        for name, states in zip(CANARY_PROMPTS, tensors[stacked], strict=True):
            tensors[f"{stacked}/{name}"] = states
            named[name] = {"states": f"{stacked}/{name}", "revision": revision}
    return named | holder.get("canary_states", {})
