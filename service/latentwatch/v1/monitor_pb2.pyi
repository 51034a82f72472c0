from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VERDICT_UNSPECIFIED: _ClassVar[Verdict]
    VERDICT_ACCEPT: _ClassVar[Verdict]
    VERDICT_REJECT: _ClassVar[Verdict]
    VERDICT_UNDO: _ClassVar[Verdict]

class Dtype(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DTYPE_UNSPECIFIED: _ClassVar[Dtype]
    DTYPE_FLOAT32: _ClassVar[Dtype]
    DTYPE_BFLOAT16: _ClassVar[Dtype]
VERDICT_UNSPECIFIED: Verdict
VERDICT_ACCEPT: Verdict
VERDICT_REJECT: Verdict
VERDICT_UNDO: Verdict
DTYPE_UNSPECIFIED: Dtype
DTYPE_FLOAT32: Dtype
DTYPE_BFLOAT16: Dtype

class DecideRequest(_message.Message):
    __slots__ = ("incident", "verdict", "name")
    INCIDENT_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    incident: str
    verdict: Verdict
    name: str
    def __init__(self, incident: _Optional[str] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., name: _Optional[str] = ...) -> None: ...

class DecideResponse(_message.Message):
    __slots__ = ("outcome",)
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    outcome: str
    def __init__(self, outcome: _Optional[str] = ...) -> None: ...

class RenameAppRequest(_message.Message):
    __slots__ = ("app", "name")
    APP_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    app: str
    name: str
    def __init__(self, app: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class RenameAppResponse(_message.Message):
    __slots__ = ("outcome",)
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    outcome: str
    def __init__(self, outcome: _Optional[str] = ...) -> None: ...

class CollectExampleRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class CollectExampleResponse(_message.Message):
    __slots__ = ("observation",)
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    observation: Observation
    def __init__(self, observation: _Optional[_Union[Observation, _Mapping]] = ...) -> None: ...

class ReadKeywordsRequest(_message.Message):
    __slots__ = ("incident",)
    INCIDENT_FIELD_NUMBER: _ClassVar[int]
    incident: str
    def __init__(self, incident: _Optional[str] = ...) -> None: ...

class ReadKeywordsResponse(_message.Message):
    __slots__ = ("keywords", "why_none")
    KEYWORDS_FIELD_NUMBER: _ClassVar[int]
    WHY_NONE_FIELD_NUMBER: _ClassVar[int]
    keywords: _containers.RepeatedCompositeFieldContainer[Keyword]
    why_none: str
    def __init__(self, keywords: _Optional[_Iterable[_Union[Keyword, _Mapping]]] = ..., why_none: _Optional[str] = ...) -> None: ...

class Keyword(_message.Message):
    __slots__ = ("word", "conversations", "share", "usual_share")
    WORD_FIELD_NUMBER: _ClassVar[int]
    CONVERSATIONS_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    USUAL_SHARE_FIELD_NUMBER: _ClassVar[int]
    word: str
    conversations: int
    share: float
    usual_share: float
    def __init__(self, word: _Optional[str] = ..., conversations: _Optional[int] = ..., share: _Optional[float] = ..., usual_share: _Optional[float] = ...) -> None: ...

class RelearnRequest(_message.Message):
    __slots__ = ("model", "adapter")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_FIELD_NUMBER: _ClassVar[int]
    model: str
    adapter: str
    def __init__(self, model: _Optional[str] = ..., adapter: _Optional[str] = ...) -> None: ...

class RelearnResponse(_message.Message):
    __slots__ = ("streams", "left_out")
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    streams: _containers.RepeatedCompositeFieldContainer[Stream]
    left_out: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, streams: _Optional[_Iterable[_Union[Stream, _Mapping]]] = ..., left_out: _Optional[_Iterable[str]] = ...) -> None: ...

class RollbackRequest(_message.Message):
    __slots__ = ("model", "adapter")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_FIELD_NUMBER: _ClassVar[int]
    model: str
    adapter: str
    def __init__(self, model: _Optional[str] = ..., adapter: _Optional[str] = ...) -> None: ...

class RollbackResponse(_message.Message):
    __slots__ = ("streams",)
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    streams: _containers.RepeatedCompositeFieldContainer[Stream]
    def __init__(self, streams: _Optional[_Iterable[_Union[Stream, _Mapping]]] = ...) -> None: ...

class ObserveRequest(_message.Message):
    __slots__ = ("wire_version", "observations", "tap", "answers")
    WIRE_VERSION_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    TAP_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    wire_version: int
    observations: _containers.RepeatedCompositeFieldContainer[Observation]
    tap: TapReport
    answers: _containers.RepeatedCompositeFieldContainer[LateAnswer]
    def __init__(self, wire_version: _Optional[int] = ..., observations: _Optional[_Iterable[_Union[Observation, _Mapping]]] = ..., tap: _Optional[_Union[TapReport, _Mapping]] = ..., answers: _Optional[_Iterable[_Union[LateAnswer, _Mapping]]] = ...) -> None: ...

class ObserveResponse(_message.Message):
    __slots__ = ("accepted", "rejected", "first_rejection", "canary_key", "directions")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    FIRST_REJECTION_FIELD_NUMBER: _ClassVar[int]
    CANARY_KEY_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    accepted: int
    rejected: int
    first_rejection: str
    canary_key: bytes
    directions: Directions
    def __init__(self, accepted: _Optional[int] = ..., rejected: _Optional[int] = ..., first_rejection: _Optional[str] = ..., canary_key: _Optional[bytes] = ..., directions: _Optional[_Union[Directions, _Mapping]] = ...) -> None: ...

class Directions(_message.Message):
    __slots__ = ("id", "shapes", "windows", "offsets", "values")
    ID_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    id: str
    shapes: _containers.RepeatedScalarFieldContainer[str]
    windows: _containers.RepeatedScalarFieldContainer[int]
    offsets: _containers.RepeatedScalarFieldContainer[float]
    values: Tensor
    def __init__(self, id: _Optional[str] = ..., shapes: _Optional[_Iterable[str]] = ..., windows: _Optional[_Iterable[int]] = ..., offsets: _Optional[_Iterable[float]] = ..., values: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Scan(_message.Message):
    __slots__ = ("requests", "matches")
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    requests: int
    matches: _containers.RepeatedCompositeFieldContainer[Match]
    def __init__(self, requests: _Optional[int] = ..., matches: _Optional[_Iterable[_Union[Match, _Mapping]]] = ...) -> None: ...

class Match(_message.Message):
    __slots__ = ("spots", "request_id", "is_sampled", "caller", "app", "marks", "template", "numbers")
    SPOTS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    IS_SAMPLED_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    APP_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    TEMPLATE_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    spots: _containers.RepeatedCompositeFieldContainer[Spot]
    request_id: str
    is_sampled: bool
    caller: str
    app: str
    marks: _containers.RepeatedScalarFieldContainer[int]
    template: _containers.RepeatedScalarFieldContainer[int]
    numbers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, spots: _Optional[_Iterable[_Union[Spot, _Mapping]]] = ..., request_id: _Optional[str] = ..., is_sampled: bool = ..., caller: _Optional[str] = ..., app: _Optional[str] = ..., marks: _Optional[_Iterable[int]] = ..., template: _Optional[_Iterable[int]] = ..., numbers: _Optional[_Iterable[int]] = ...) -> None: ...

class Spot(_message.Message):
    __slots__ = ("shape", "score", "token", "turn", "marks", "key")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    shape: str
    score: float
    token: int
    turn: str
    marks: _containers.RepeatedScalarFieldContainer[int]
    key: int
    def __init__(self, shape: _Optional[str] = ..., score: _Optional[float] = ..., token: _Optional[int] = ..., turn: _Optional[str] = ..., marks: _Optional[_Iterable[int]] = ..., key: _Optional[int] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("stream", "layout", "source", "request_id", "time", "prompt_tokens", "modality", "temperature", "grammar", "conversation", "states", "entropies", "canary", "trace", "measurements", "app", "marks", "template", "numbers", "dated", "words", "cached_tokens", "answer", "answer_key", "caller", "scan", "tail")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODALITY_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    GRAMMAR_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    ENTROPIES_FIELD_NUMBER: _ClassVar[int]
    CANARY_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    MEASUREMENTS_FIELD_NUMBER: _ClassVar[int]
    APP_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    TEMPLATE_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    DATED_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    CACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    ANSWER_KEY_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    SCAN_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    stream: Stream
    layout: Layout
    source: Source
    request_id: str
    time: float
    prompt_tokens: int
    modality: str
    temperature: float
    grammar: bool
    conversation: int
    states: Tensor
    entropies: Tensor
    canary: str
    trace: Trace
    measurements: _containers.RepeatedCompositeFieldContainer[Measurement]
    app: str
    marks: _containers.RepeatedScalarFieldContainer[int]
    template: _containers.RepeatedScalarFieldContainer[int]
    numbers: _containers.RepeatedScalarFieldContainer[int]
    dated: bool
    words: _containers.RepeatedScalarFieldContainer[str]
    cached_tokens: int
    answer: Answer
    answer_key: int
    caller: str
    scan: Scan
    tail: Tensor
    def __init__(self, stream: _Optional[_Union[Stream, _Mapping]] = ..., layout: _Optional[_Union[Layout, _Mapping]] = ..., source: _Optional[_Union[Source, _Mapping]] = ..., request_id: _Optional[str] = ..., time: _Optional[float] = ..., prompt_tokens: _Optional[int] = ..., modality: _Optional[str] = ..., temperature: _Optional[float] = ..., grammar: bool = ..., conversation: _Optional[int] = ..., states: _Optional[_Union[Tensor, _Mapping]] = ..., entropies: _Optional[_Union[Tensor, _Mapping]] = ..., canary: _Optional[str] = ..., trace: _Optional[_Union[Trace, _Mapping]] = ..., measurements: _Optional[_Iterable[_Union[Measurement, _Mapping]]] = ..., app: _Optional[str] = ..., marks: _Optional[_Iterable[int]] = ..., template: _Optional[_Iterable[int]] = ..., numbers: _Optional[_Iterable[int]] = ..., dated: bool = ..., words: _Optional[_Iterable[str]] = ..., cached_tokens: _Optional[int] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., answer_key: _Optional[int] = ..., caller: _Optional[str] = ..., scan: _Optional[_Union[Scan, _Mapping]] = ..., tail: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class LateAnswer(_message.Message):
    __slots__ = ("stream", "key", "answer")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    stream: Stream
    key: int
    answer: Answer
    def __init__(self, stream: _Optional[_Union[Stream, _Mapping]] = ..., key: _Optional[int] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("tokens", "ending", "sampling", "early_entropy", "late_entropy", "surprisal", "rarity", "stop_is_rarest", "greediness", "repetition", "loop_tokens", "non_finite")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    EARLY_ENTROPY_FIELD_NUMBER: _ClassVar[int]
    LATE_ENTROPY_FIELD_NUMBER: _ClassVar[int]
    SURPRISAL_FIELD_NUMBER: _ClassVar[int]
    RARITY_FIELD_NUMBER: _ClassVar[int]
    STOP_IS_RAREST_FIELD_NUMBER: _ClassVar[int]
    GREEDINESS_FIELD_NUMBER: _ClassVar[int]
    REPETITION_FIELD_NUMBER: _ClassVar[int]
    LOOP_TOKENS_FIELD_NUMBER: _ClassVar[int]
    NON_FINITE_FIELD_NUMBER: _ClassVar[int]
    tokens: int
    ending: str
    sampling: Sampling
    early_entropy: float
    late_entropy: float
    surprisal: float
    rarity: float
    stop_is_rarest: bool
    greediness: float
    repetition: float
    loop_tokens: int
    non_finite: int
    def __init__(self, tokens: _Optional[int] = ..., ending: _Optional[str] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ..., early_entropy: _Optional[float] = ..., late_entropy: _Optional[float] = ..., surprisal: _Optional[float] = ..., rarity: _Optional[float] = ..., stop_is_rarest: bool = ..., greediness: _Optional[float] = ..., repetition: _Optional[float] = ..., loop_tokens: _Optional[int] = ..., non_finite: _Optional[int] = ...) -> None: ...

class Sampling(_message.Message):
    __slots__ = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty", "steered")
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    MIN_P_FIELD_NUMBER: _ClassVar[int]
    REPETITION_PENALTY_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_PENALTY_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_PENALTY_FIELD_NUMBER: _ClassVar[int]
    STEERED_FIELD_NUMBER: _ClassVar[int]
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    steered: bool
    def __init__(self, temperature: _Optional[float] = ..., top_p: _Optional[float] = ..., top_k: _Optional[int] = ..., min_p: _Optional[float] = ..., repetition_penalty: _Optional[float] = ..., presence_penalty: _Optional[float] = ..., frequency_penalty: _Optional[float] = ..., steered: bool = ...) -> None: ...

class Trace(_message.Message):
    __slots__ = ("states", "tokens", "attention", "without_attention", "computed_attention")
    STATES_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_ATTENTION_FIELD_NUMBER: _ClassVar[int]
    COMPUTED_ATTENTION_FIELD_NUMBER: _ClassVar[int]
    states: Tensor
    tokens: _containers.RepeatedScalarFieldContainer[int]
    attention: _containers.RepeatedCompositeFieldContainer[Attention]
    without_attention: str
    computed_attention: _containers.RepeatedCompositeFieldContainer[Attention]
    def __init__(self, states: _Optional[_Union[Tensor, _Mapping]] = ..., tokens: _Optional[_Iterable[int]] = ..., attention: _Optional[_Iterable[_Union[Attention, _Mapping]]] = ..., without_attention: _Optional[str] = ..., computed_attention: _Optional[_Iterable[_Union[Attention, _Mapping]]] = ...) -> None: ...

class Attention(_message.Message):
    __slots__ = ("layer", "queries", "keys", "scale", "window", "softcap")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    SOFTCAP_FIELD_NUMBER: _ClassVar[int]
    layer: int
    queries: Tensor
    keys: Tensor
    scale: float
    window: int
    softcap: float
    def __init__(self, layer: _Optional[int] = ..., queries: _Optional[_Union[Tensor, _Mapping]] = ..., keys: _Optional[_Union[Tensor, _Mapping]] = ..., scale: _Optional[float] = ..., window: _Optional[int] = ..., softcap: _Optional[float] = ...) -> None: ...

class Measurement(_message.Message):
    __slots__ = ("signal", "part", "values", "unscored")
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    UNSCORED_FIELD_NUMBER: _ClassVar[int]
    signal: str
    part: str
    values: _containers.ScalarMap[str, float]
    unscored: str
    def __init__(self, signal: _Optional[str] = ..., part: _Optional[str] = ..., values: _Optional[_Mapping[str, float]] = ..., unscored: _Optional[str] = ...) -> None: ...

class Stream(_message.Message):
    __slots__ = ("model", "revision", "adapter", "role")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    model: str
    revision: str
    adapter: str
    role: str
    def __init__(self, model: _Optional[str] = ..., revision: _Optional[str] = ..., adapter: _Optional[str] = ..., role: _Optional[str] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ("layers", "hidden_size", "state_positions", "entropy_positions")
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_SIZE_FIELD_NUMBER: _ClassVar[int]
    STATE_POSITIONS_FIELD_NUMBER: _ClassVar[int]
    ENTROPY_POSITIONS_FIELD_NUMBER: _ClassVar[int]
    layers: _containers.RepeatedScalarFieldContainer[int]
    hidden_size: int
    state_positions: _containers.RepeatedScalarFieldContainer[int]
    entropy_positions: int
    def __init__(self, layers: _Optional[_Iterable[int]] = ..., hidden_size: _Optional[int] = ..., state_positions: _Optional[_Iterable[int]] = ..., entropy_positions: _Optional[int] = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ("pod", "engine")
    POD_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    pod: str
    engine: str
    def __init__(self, pod: _Optional[str] = ..., engine: _Optional[str] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: Dtype
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[_Union[Dtype, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class TapReport(_message.Message):
    __slots__ = ("source", "model", "mode", "reason", "requests", "sampled", "dropped", "server", "own_port", "faults", "step_seconds", "sender_seconds", "held_back", "revision", "layout", "directions")
    class DroppedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    OWN_PORT_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SENDER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    HELD_BACK_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    source: Source
    model: str
    mode: str
    reason: str
    requests: int
    sampled: int
    dropped: _containers.ScalarMap[str, int]
    server: str
    own_port: int
    faults: int
    step_seconds: float
    sender_seconds: float
    held_back: float
    revision: str
    layout: Layout
    directions: str
    def __init__(self, source: _Optional[_Union[Source, _Mapping]] = ..., model: _Optional[str] = ..., mode: _Optional[str] = ..., reason: _Optional[str] = ..., requests: _Optional[int] = ..., sampled: _Optional[int] = ..., dropped: _Optional[_Mapping[str, int]] = ..., server: _Optional[str] = ..., own_port: _Optional[int] = ..., faults: _Optional[int] = ..., step_seconds: _Optional[float] = ..., sender_seconds: _Optional[float] = ..., held_back: _Optional[float] = ..., revision: _Optional[str] = ..., layout: _Optional[_Union[Layout, _Mapping]] = ..., directions: _Optional[str] = ...) -> None: ...
