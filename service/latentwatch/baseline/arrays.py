"""Stores a tree of dataclasses as JSON, with the arrays in it as tensors beside that, in one checksummed file."""

from __future__ import annotations

import hashlib
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import GetPydanticSchema, SerializationInfo, TypeAdapter, ValidationInfo
from pydantic_core import core_schema

from latentwatch.observation import MAX_STATE, Floats
from latentwatch.util.tensor_file import TensorFormat

Document = TypeVar("Document")
Tensors = dict[str, Floats]


def _set_aside(values: Floats, info: SerializationInfo) -> str:
    tensors: Tensors = info.context  # type: ignore[assignment]
    name = next((name for name, stored in tensors.items() if stored is values), str(len(tensors)))  # shared: once
    tensors[name] = values
    return name


def _look_up(name: Any, info: ValidationInfo) -> Floats:
    values = info.context[name]  # type: ignore[index]
    if values.dtype != np.float32 or not np.abs(values).max(initial=0) < MAX_STATE:
        raise ValueError(f"the tensor {name} is not float32 within range")
    return values


_SCHEMA = core_schema.with_info_plain_validator_function(
    _look_up, serialization=core_schema.plain_serializer_function_ser_schema(_set_aside, info_arg=True)
)
Array = Annotated[Floats, GetPydanticSchema(lambda *_: _SCHEMA)]  # in the JSON, the name of its tensor


def pack(form: TensorFormat, schema: TypeAdapter[Document], document: Document) -> bytes:
    tensors: Tensors = {}
    text = schema.dump_json(document, context=tensors)
    tensors = {name: np.ascontiguousarray(values, np.float32) for name, values in tensors.items()}
    return safetensors.numpy.save(tensors, form.stamp({form.kind: text.decode(), "sha256": _checksum(text, tensors)}))


def unpack(form: TensorFormat, data: bytes, name: str) -> tuple[int, str, Tensors]:
    """Returns the format's version, the JSON, and the tensors, which are the context for validating it."""
    metadata = form.parse_metadata(data, name)
    with form.decoding(name):
        tensors = safetensors.numpy.load(data)
        if _checksum(metadata[form.kind].encode(), tensors) != metadata["sha256"]:
            raise ValueError("it fails its checksum")
    return int(metadata["version"]), metadata[form.kind], tensors


def _checksum(text: bytes, tensors: Tensors) -> str:
    digest = hashlib.sha256(text)
    for name, values in sorted(tensors.items()):
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(values.reshape(-1).data)
    return digest.hexdigest()
