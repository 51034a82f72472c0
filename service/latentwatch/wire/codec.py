"""Between the observation and its protobuf message."""

from __future__ import annotations

import math
from dataclasses import asdict, fields
from functools import lru_cache

import numpy as np

from latentwatch.observation import Floats, InvalidObservation, LateAnswer, Layout, Observation, Source, Stream
from latentwatch.observation.answer import Answer, Ending, Sampling
from latentwatch.observation.scan import Match, Scan, Spot
from latentwatch.observation.spots import Directions
from latentwatch.observation.trace import Attention, Measurement, Trace
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch_kernels.attention import Rule

_ITEM_BYTES = {pb.DTYPE_FLOAT32: 4, pb.DTYPE_BFLOAT16: 2}
_FIGURES = [field.name for field in fields(Answer) if field.name not in ("ending", "sampling")]
_SETTINGS = [field.name for field in fields(Sampling)]
_OF_A_MATCH = [field.name for field in fields(Match) if field.name not in ("spots", "conversation")]
_ENDINGS = {str(ending): ending for ending in Ending}


def encode(observation: Observation) -> pb.Observation:
    return pb.Observation(
        stream=encode_stream(observation.stream),
        layout=encode_layout(observation.layout),
        source=pb.Source(pod=observation.source.pod, engine=observation.source.engine),
        request_id=observation.request_id,
        time=observation.time,
        prompt_tokens=observation.prompt_tokens,
        modality=observation.modality,
        temperature=observation.temperature,
        grammar=observation.grammar,
        conversation=observation.conversation,
        states=_pack(observation.states),
        entropies=_pack(observation.entropies),
        canary=observation.canary,
        trace=_encode_trace(observation.trace) if observation.trace else None,
        measurements=[pb.Measurement(**asdict(found)) for found in observation.measurements],
        app=observation.app,
        marks=observation.marks,
        template=observation.template,
        numbers=observation.numbers,
        dated=observation.dated,
        words=observation.words,
        cached_tokens=observation.cached_tokens,
        answer=_encode_answer(observation.answer) if observation.answer else None,
        answer_key=observation.answer_key,
        caller=observation.caller,
        scan=_encode_scan(observation.scan) if observation.scan else None,
        tail=None if observation.tail is None else _pack(observation.tail),
    )


def decode(message: pb.Observation) -> Observation:
    """Decodes, and checks the encoding only: `validate` is apart, so that a NaN can be counted against its stream."""
    layout = message.layout
    return Observation(
        stream=decode_stream(message.stream),
        layout=decode_layout(layout),
        source=Source(message.source.pod, message.source.engine),
        request_id=message.request_id,
        time=message.time,
        prompt_tokens=message.prompt_tokens,
        modality=message.modality,
        temperature=message.temperature,
        grammar=message.grammar,
        conversation=message.conversation,
        states=_unpack(message.states, dimensions=3),
        entropies=_unpack(message.entropies, dimensions=1),
        canary=message.canary,
        trace=_decode_trace(message.trace, tuple(layout.layers), message.cached_tokens)
        if message.HasField("trace")
        else None,
        measurements=tuple(
            Measurement(found.signal, found.part, dict(found.values), found.unscored) for found in message.measurements
        ),
        app=message.app,
        marks=tuple(message.marks),
        template=_shared(tuple(message.template)),
        numbers=tuple(message.numbers),
        dated=message.dated,
        words=tuple(message.words),
        cached_tokens=message.cached_tokens,
        answer=_decode_answer(message.answer) if message.HasField("answer") else None,
        answer_key=message.answer_key,
        caller=message.caller,
        scan=_decode_scan(message.scan) if message.HasField("scan") else None,
        tail=_unpack(message.tail, dimensions=3) if message.HasField("tail") else None,
    )


def encode_late(late: LateAnswer) -> pb.LateAnswer:
    return pb.LateAnswer(stream=encode_stream(late.stream), key=late.key, answer=_encode_answer(late.answer))


def decode_late(message: pb.LateAnswer) -> LateAnswer:
    return LateAnswer(decode_stream(message.stream), message.key, _decode_answer(message.answer))


def encode_stream(stream: Stream) -> pb.Stream:
    return pb.Stream(model=stream.model, revision=stream.revision, adapter=stream.adapter, role=stream.role)


def decode_stream(message: pb.Stream) -> Stream:
    return Stream(message.model, message.revision, message.adapter, message.role)


def encode_layout(layout: Layout) -> pb.Layout:
    return pb.Layout(
        layers=layout.layers,
        hidden_size=layout.hidden_size,
        state_positions=layout.state_positions,
        entropy_positions=layout.entropy_positions,
    )


def decode_layout(message: pb.Layout) -> Layout:
    return Layout(tuple(message.layers), message.hidden_size, tuple(message.state_positions), message.entropy_positions)


def encode_directions(given: Directions | None) -> pb.Directions:
    if not given:
        return pb.Directions()
    offsets, values = given.offsets.tolist(), _pack(given.values)
    return pb.Directions(id=given.id, shapes=given.shapes, windows=given.windows, offsets=offsets, values=values)


def decode_directions(message: pb.Directions) -> Directions | None:
    if not message.id:
        return None
    offsets, values = np.array(message.offsets, np.float32), _unpack(message.values, dimensions=3)
    return Directions(message.id, tuple(message.shapes), tuple(message.windows), offsets, values)


def _encode_scan(scan: Scan) -> pb.Scan:
    matches = (
        pb.Match(
            spots=[pb.Spot(**asdict(spot)) for spot in one.spots], **{name: getattr(one, name) for name in _OF_A_MATCH}
        )
        for one in scan.matches
    )
    return pb.Scan(requests=scan.requests, matches=matches)


def _decode_scan(message: pb.Scan) -> Scan:
    def decoded(one: pb.Match) -> Match:
        spots = tuple(Spot(at.shape, at.score, at.token, at.turn, tuple(at.marks), at.key) for at in one.spots)
        marks = tuple(one.marks), _shared(tuple(one.template)), tuple(one.numbers)
        return Match(spots, one.request_id, one.is_sampled, one.caller, one.app, *marks)

    return Scan(message.requests, tuple(map(decoded, message.matches)))


def _encode_answer(answer: Answer) -> pb.Answer:
    sampling = pb.Sampling(**{name: getattr(answer.sampling, name) for name in _SETTINGS})
    return pb.Answer(ending=answer.ending, sampling=sampling, **{name: getattr(answer, name) for name in _FIGURES})


def _decode_answer(message: pb.Answer) -> Answer:
    return Answer(
        ending=_ENDINGS.get(message.ending, Ending.UNFINISHED),
        sampling=Sampling(*(getattr(message.sampling, name) for name in _SETTINGS)),
        **{name: getattr(message, name) for name in _FIGURES},
    )


def _encode_trace(trace: Trace) -> pb.Trace:
    attention = (
        pb.Attention(layer=part.layer, queries=_pack(part.queries), keys=_pack(part.keys), **part.rule._asdict())
        for part in trace.attention
    )
    message = pb.Trace(states=_pack(trace.states), tokens=trace.tokens, without_attention=trace.without_attention)
    if trace.cached_tokens and trace.attention:
        message.computed_attention.extend(attention)
        message.without_attention = "prefix_cache"
    else:
        message.attention.extend(attention)
    return message


def _decode_trace(message: pb.Trace, layers: tuple[int, ...], cached_tokens: int) -> Trace:
    computed = message.computed_attention if cached_tokens else ()
    attention = tuple(
        Attention(
            part.layer, _unpack(part.queries, 3), _unpack(part.keys, 3), Rule(part.scale, part.window, part.softcap)
        )
        for part in computed or message.attention
    )
    states, tokens = _unpack(message.states, 3), tuple(message.tokens)
    return Trace(layers, states, tokens, attention, message.without_attention, cached_tokens if computed else 0)


def _pack(values: Floats) -> pb.Tensor:
    """As bfloat16 where that loses nothing, which it does not for a bfloat16 model."""
    bits = np.ascontiguousarray(values, "<f4").reshape(-1).view("<u4")
    if np.bitwise_or.reduce(bits) & 0xFFFF:
        return pb.Tensor(dtype=pb.DTYPE_FLOAT32, shape=values.shape, data=bits.tobytes())
    return pb.Tensor(dtype=pb.DTYPE_BFLOAT16, shape=values.shape, data=(bits >> 16).astype("<u2").tobytes())


def _unpack(tensor: pb.Tensor, dimensions: int) -> Floats:
    if tensor.dtype not in _ITEM_BYTES:
        raise InvalidObservation("dtype", f"Tensor dtype {tensor.dtype} is neither float32 nor bfloat16.")
    if len(tensor.shape) != dimensions or 0 in tensor.shape:
        raise InvalidObservation("shape", f"A tensor must have {dimensions} dimensions, none of them empty.")
    shape, data = tuple(tensor.shape), tensor.data
    if math.prod(shape) * _ITEM_BYTES[tensor.dtype] != len(data):
        raise InvalidObservation("size", f"A tensor of shape {shape} came with {len(data)} bytes.")
    if tensor.dtype == pb.DTYPE_FLOAT32:
        return np.frombuffer(data, "<f4").reshape(shape)
    bits = np.frombuffer(data, "<u2").astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32).reshape(shape)


@lru_cache(64)
def _shared(template: tuple[int, ...]) -> tuple[int, ...]:
    """Gives all requests of a model one copy of its template's marks."""
    return template
