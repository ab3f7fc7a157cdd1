from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRECISION_UNSPECIFIED: _ClassVar[Precision]
    PRECISION_FLOAT32: _ClassVar[Precision]
    PRECISION_FLOAT64: _ClassVar[Precision]
    PRECISION_BFLOAT16: _ClassVar[Precision]
    PRECISION_RING64: _ClassVar[Precision]

class SiteState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SITE_STATE_READY: _ClassVar[SiteState]
    SITE_STATE_AWAITING_APPROVAL: _ClassVar[SiteState]
    SITE_STATE_PAUSED: _ClassVar[SiteState]
PRECISION_UNSPECIFIED: Precision
PRECISION_FLOAT32: Precision
PRECISION_FLOAT64: Precision
PRECISION_BFLOAT16: Precision
PRECISION_RING64: Precision
SITE_STATE_READY: SiteState
SITE_STATE_AWAITING_APPROVAL: SiteState
SITE_STATE_PAUSED: SiteState

class Span(_message.Message):
    __slots__ = ("start", "length")
    START_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    start: int
    length: int
    def __init__(self, start: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class NamedArray(_message.Message):
    __slots__ = ("name", "dtype", "shape", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: Span
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class CoordinatorFrame(_message.Message):
    __slots__ = ("protocol", "numbers", "precision", "call", "briefing", "farewell", "report", "bytes_to_follow")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    BRIEFING_FIELD_NUMBER: _ClassVar[int]
    FAREWELL_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    BYTES_TO_FOLLOW_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    numbers: bytes
    precision: Precision
    call: Call
    briefing: Briefing
    farewell: Farewell
    report: Report
    bytes_to_follow: int
    def __init__(self, protocol: _Optional[int] = ..., numbers: _Optional[bytes] = ..., precision: _Optional[_Union[Precision, str]] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., briefing: _Optional[_Union[Briefing, _Mapping]] = ..., farewell: _Optional[_Union[Farewell, _Mapping]] = ..., report: _Optional[_Union[Report, _Mapping]] = ..., bytes_to_follow: _Optional[int] = ...) -> None: ...

class ClientFrame(_message.Message):
    __slots__ = ("protocol", "numbers", "precision", "hello", "answer", "profile", "overflow", "refusal", "key_offer", "bytes_to_follow")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    OVERFLOW_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    KEY_OFFER_FIELD_NUMBER: _ClassVar[int]
    BYTES_TO_FOLLOW_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    numbers: bytes
    precision: Precision
    hello: Hello
    answer: Answer
    profile: Profile
    overflow: Overflow
    refusal: Refusal
    key_offer: KeyOffer
    bytes_to_follow: int
    def __init__(self, protocol: _Optional[int] = ..., numbers: _Optional[bytes] = ..., precision: _Optional[_Union[Precision, str]] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., overflow: _Optional[_Union[Overflow, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ..., key_offer: _Optional[_Union[KeyOffer, _Mapping]] = ..., bytes_to_follow: _Optional[int] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("name", "task", "rows", "reading", "run", "refuses", "obstacle", "lost_state")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    READING_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    REFUSES_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    LOST_STATE_FIELD_NUMBER: _ClassVar[int]
    name: str
    task: str
    rows: str
    reading: _containers.RepeatedScalarFieldContainer[str]
    run: str
    refuses: bool
    obstacle: str
    lost_state: bool
    def __init__(self, name: _Optional[str] = ..., task: _Optional[str] = ..., rows: _Optional[str] = ..., reading: _Optional[_Iterable[str]] = ..., run: _Optional[str] = ..., refuses: _Optional[bool] = ..., obstacle: _Optional[str] = ..., lost_state: _Optional[bool] = ...) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("state", "known")
    STATE_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FIELD_NUMBER: _ClassVar[int]
    state: SiteState
    known: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, state: _Optional[_Union[SiteState, str]] = ..., known: _Optional[_Iterable[str]] = ...) -> None: ...

class PlanOffer(_message.Message):
    __slots__ = ("run", "plan", "session", "has_ended", "wants_columns")
    RUN_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    HAS_ENDED_FIELD_NUMBER: _ClassVar[int]
    WANTS_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    run: str
    plan: str
    session: str
    has_ended: bool
    wants_columns: bool
    def __init__(self, run: _Optional[str] = ..., plan: _Optional[str] = ..., session: _Optional[str] = ..., has_ended: _Optional[bool] = ..., wants_columns: _Optional[bool] = ...) -> None: ...

class ColumnList(_message.Message):
    __slots__ = ("columns", "problem", "site")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    problem: str
    site: str
    def __init__(self, columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., problem: _Optional[str] = ..., site: _Optional[str] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "kind")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: str
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: str
    def __init__(self, run: _Optional[str] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    def __init__(self, json: _Optional[str] = ...) -> None: ...

class Briefing(_message.Message):
    __slots__ = ("run", "schema", "total_rows", "slots", "offers")
    RUN_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    TOTAL_ROWS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    run: str
    schema: str
    total_rows: int
    slots: _containers.RepeatedCompositeFieldContainer[Slot]
    offers: _containers.RepeatedCompositeFieldContainer[KeyOffer]
    def __init__(self, run: _Optional[str] = ..., schema: _Optional[str] = ..., total_rows: _Optional[int] = ..., slots: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., offers: _Optional[_Iterable[_Union[KeyOffer, _Mapping]]] = ...) -> None: ...

class KeyOffer(_message.Message):
    __slots__ = ("name", "certificate", "public_key", "signature")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    name: str
    certificate: bytes
    public_key: bytes
    signature: bytes
    def __init__(self, name: _Optional[str] = ..., certificate: _Optional[bytes] = ..., public_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("key", "reason")
    KEY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    key: str
    reason: str
    def __init__(self, key: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("name", "start")
    NAME_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    name: str
    start: int
    def __init__(self, name: _Optional[str] = ..., start: _Optional[int] = ...) -> None: ...

class Farewell(_message.Message):
    __slots__ = ("failure",)
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    failure: str
    def __init__(self, failure: _Optional[str] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("exchange", "durable", "round", "batch_size", "checkpoint", "describe", "lower_gradient", "upper_gradient", "penalty_gradient", "joint_gradients", "hessian_product", "implicit_gradient", "newton_direction", "line_slopes", "smoothness", "evaluate", "finish", "sensitivity", "refit_gradients", "extension", "private_gradient", "offer_key", "local_steps", "sampled_gradient", "restart", "outer_sensitivity", "fit", "measure", "masked_evaluate", "assess", "tabulate", "likelihood_sums", "class_gradients", "second_moments", "deal_secret", "count_columns", "count_levels", "name_levels", "sum_columns", "count_cases", "count_cohort", "sum_event_times", "count_exits", "log_rank", "count_missing", "compare_knots", "compare_quartiles", "sum_leverages", "sum_residuals", "sum_hazards", "fit_alone", "count_events", "value_shares", "add_trees", "node_histograms", "leaf_sums")
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    LOWER_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    UPPER_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    PENALTY_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    JOINT_GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    HESSIAN_PRODUCT_FIELD_NUMBER: _ClassVar[int]
    IMPLICIT_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    NEWTON_DIRECTION_FIELD_NUMBER: _ClassVar[int]
    LINE_SLOPES_FIELD_NUMBER: _ClassVar[int]
    SMOOTHNESS_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    SENSITIVITY_FIELD_NUMBER: _ClassVar[int]
    REFIT_GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    EXTENSION_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    OFFER_KEY_FIELD_NUMBER: _ClassVar[int]
    LOCAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    RESTART_FIELD_NUMBER: _ClassVar[int]
    OUTER_SENSITIVITY_FIELD_NUMBER: _ClassVar[int]
    FIT_FIELD_NUMBER: _ClassVar[int]
    MEASURE_FIELD_NUMBER: _ClassVar[int]
    MASKED_EVALUATE_FIELD_NUMBER: _ClassVar[int]
    ASSESS_FIELD_NUMBER: _ClassVar[int]
    TABULATE_FIELD_NUMBER: _ClassVar[int]
    LIKELIHOOD_SUMS_FIELD_NUMBER: _ClassVar[int]
    CLASS_GRADIENTS_FIELD_NUMBER: _ClassVar[int]
    SECOND_MOMENTS_FIELD_NUMBER: _ClassVar[int]
    DEAL_SECRET_FIELD_NUMBER: _ClassVar[int]
    COUNT_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COUNT_LEVELS_FIELD_NUMBER: _ClassVar[int]
    NAME_LEVELS_FIELD_NUMBER: _ClassVar[int]
    SUM_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COUNT_CASES_FIELD_NUMBER: _ClassVar[int]
    COUNT_COHORT_FIELD_NUMBER: _ClassVar[int]
    SUM_EVENT_TIMES_FIELD_NUMBER: _ClassVar[int]
    COUNT_EXITS_FIELD_NUMBER: _ClassVar[int]
    LOG_RANK_FIELD_NUMBER: _ClassVar[int]
    COUNT_MISSING_FIELD_NUMBER: _ClassVar[int]
    COMPARE_KNOTS_FIELD_NUMBER: _ClassVar[int]
    COMPARE_QUARTILES_FIELD_NUMBER: _ClassVar[int]
    SUM_LEVERAGES_FIELD_NUMBER: _ClassVar[int]
    SUM_RESIDUALS_FIELD_NUMBER: _ClassVar[int]
    SUM_HAZARDS_FIELD_NUMBER: _ClassVar[int]
    FIT_ALONE_FIELD_NUMBER: _ClassVar[int]
    COUNT_EVENTS_FIELD_NUMBER: _ClassVar[int]
    VALUE_SHARES_FIELD_NUMBER: _ClassVar[int]
    ADD_TREES_FIELD_NUMBER: _ClassVar[int]
    NODE_HISTOGRAMS_FIELD_NUMBER: _ClassVar[int]
    LEAF_SUMS_FIELD_NUMBER: _ClassVar[int]
    exchange: int
    durable: int
    round: int
    batch_size: int
    checkpoint: int
    describe: Describe
    lower_gradient: LowerGradient
    upper_gradient: UpperGradient
    penalty_gradient: PenaltyGradient
    joint_gradients: JointGradients
    hessian_product: HessianProduct
    implicit_gradient: ImplicitGradient
    newton_direction: NewtonDirection
    line_slopes: LineSlopes
    smoothness: Smoothness
    evaluate: Evaluate
    finish: Finish
    sensitivity: Sensitivity
    refit_gradients: RefitGradients
    extension: Extension
    private_gradient: PrivateGradient
    offer_key: OfferKey
    local_steps: LocalSteps
    sampled_gradient: SampledGradient
    restart: Restart
    outer_sensitivity: OuterSensitivity
    fit: Fit
    measure: Measure
    masked_evaluate: MaskedEvaluate
    assess: Assess
    tabulate: Tabulate
    likelihood_sums: LikelihoodSums
    class_gradients: ClassGradients
    second_moments: SecondMoments
    deal_secret: DealSecret
    count_columns: CountColumns
    count_levels: CountLevels
    name_levels: NameLevels
    sum_columns: SumColumns
    count_cases: CountCases
    count_cohort: CountCohort
    sum_event_times: SumEventTimes
    count_exits: CountExits
    log_rank: LogRank
    count_missing: CountMissing
    compare_knots: CompareKnots
    compare_quartiles: CompareQuartiles
    sum_leverages: SumLeverages
    sum_residuals: SumResiduals
    sum_hazards: SumHazards
    fit_alone: FitAlone
    count_events: CountEvents
    value_shares: ValueShares
    add_trees: AddTrees
    node_histograms: NodeHistograms
    leaf_sums: LeafSums
    def __init__(self, exchange: _Optional[int] = ..., durable: _Optional[int] = ..., round: _Optional[int] = ..., batch_size: _Optional[int] = ..., checkpoint: _Optional[int] = ..., describe: _Optional[_Union[Describe, _Mapping]] = ..., lower_gradient: _Optional[_Union[LowerGradient, _Mapping]] = ..., upper_gradient: _Optional[_Union[UpperGradient, _Mapping]] = ..., penalty_gradient: _Optional[_Union[PenaltyGradient, _Mapping]] = ..., joint_gradients: _Optional[_Union[JointGradients, _Mapping]] = ..., hessian_product: _Optional[_Union[HessianProduct, _Mapping]] = ..., implicit_gradient: _Optional[_Union[ImplicitGradient, _Mapping]] = ..., newton_direction: _Optional[_Union[NewtonDirection, _Mapping]] = ..., line_slopes: _Optional[_Union[LineSlopes, _Mapping]] = ..., smoothness: _Optional[_Union[Smoothness, _Mapping]] = ..., evaluate: _Optional[_Union[Evaluate, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., sensitivity: _Optional[_Union[Sensitivity, _Mapping]] = ..., refit_gradients: _Optional[_Union[RefitGradients, _Mapping]] = ..., extension: _Optional[_Union[Extension, _Mapping]] = ..., private_gradient: _Optional[_Union[PrivateGradient, _Mapping]] = ..., offer_key: _Optional[_Union[OfferKey, _Mapping]] = ..., local_steps: _Optional[_Union[LocalSteps, _Mapping]] = ..., sampled_gradient: _Optional[_Union[SampledGradient, _Mapping]] = ..., restart: _Optional[_Union[Restart, _Mapping]] = ..., outer_sensitivity: _Optional[_Union[OuterSensitivity, _Mapping]] = ..., fit: _Optional[_Union[Fit, _Mapping]] = ..., measure: _Optional[_Union[Measure, _Mapping]] = ..., masked_evaluate: _Optional[_Union[MaskedEvaluate, _Mapping]] = ..., assess: _Optional[_Union[Assess, _Mapping]] = ..., tabulate: _Optional[_Union[Tabulate, _Mapping]] = ..., likelihood_sums: _Optional[_Union[LikelihoodSums, _Mapping]] = ..., class_gradients: _Optional[_Union[ClassGradients, _Mapping]] = ..., second_moments: _Optional[_Union[SecondMoments, _Mapping]] = ..., deal_secret: _Optional[_Union[DealSecret, _Mapping]] = ..., count_columns: _Optional[_Union[CountColumns, _Mapping]] = ..., count_levels: _Optional[_Union[CountLevels, _Mapping]] = ..., name_levels: _Optional[_Union[NameLevels, _Mapping]] = ..., sum_columns: _Optional[_Union[SumColumns, _Mapping]] = ..., count_cases: _Optional[_Union[CountCases, _Mapping]] = ..., count_cohort: _Optional[_Union[CountCohort, _Mapping]] = ..., sum_event_times: _Optional[_Union[SumEventTimes, _Mapping]] = ..., count_exits: _Optional[_Union[CountExits, _Mapping]] = ..., log_rank: _Optional[_Union[LogRank, _Mapping]] = ..., count_missing: _Optional[_Union[CountMissing, _Mapping]] = ..., compare_knots: _Optional[_Union[CompareKnots, _Mapping]] = ..., compare_quartiles: _Optional[_Union[CompareQuartiles, _Mapping]] = ..., sum_leverages: _Optional[_Union[SumLeverages, _Mapping]] = ..., sum_residuals: _Optional[_Union[SumResiduals, _Mapping]] = ..., sum_hazards: _Optional[_Union[SumHazards, _Mapping]] = ..., fit_alone: _Optional[_Union[FitAlone, _Mapping]] = ..., count_events: _Optional[_Union[CountEvents, _Mapping]] = ..., value_shares: _Optional[_Union[ValueShares, _Mapping]] = ..., add_trees: _Optional[_Union[AddTrees, _Mapping]] = ..., node_histograms: _Optional[_Union[NodeHistograms, _Mapping]] = ..., leaf_sums: _Optional[_Union[LeafSums, _Mapping]] = ...) -> None: ...

class Extension(_message.Message):
    __slots__ = ("operation", "vectors", "reals", "integers")
    class VectorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Span
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...
    class RealsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class IntegersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    REALS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    operation: str
    vectors: _containers.MessageMap[str, Span]
    reals: _containers.ScalarMap[str, float]
    integers: _containers.ScalarMap[str, int]
    def __init__(self, operation: _Optional[str] = ..., vectors: _Optional[_Mapping[str, Span]] = ..., reals: _Optional[_Mapping[str, float]] = ..., integers: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Describe(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class LowerGradient(_message.Message):
    __slots__ = ("model", "outer")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    model: Span
    outer: Span
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class ClassGradients(_message.Message):
    __slots__ = ("model", "classes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    model: Span
    classes: int
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., classes: _Optional[int] = ...) -> None: ...

class UpperGradient(_message.Message):
    __slots__ = ("model", "outer")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    model: Span
    outer: Span
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class PenaltyGradient(_message.Message):
    __slots__ = ("model", "proxy", "outer", "penalty", "outer_step_size")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PROXY_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    OUTER_STEP_SIZE_FIELD_NUMBER: _ClassVar[int]
    model: Span
    proxy: Span
    outer: Span
    penalty: float
    outer_step_size: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., proxy: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ..., penalty: _Optional[float] = ..., outer_step_size: _Optional[float] = ...) -> None: ...

class JointGradients(_message.Message):
    __slots__ = ("model", "proxy", "outer", "penalty", "outer_step_size")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PROXY_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    OUTER_STEP_SIZE_FIELD_NUMBER: _ClassVar[int]
    model: Span
    proxy: Span
    outer: Span
    penalty: float
    outer_step_size: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., proxy: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ..., penalty: _Optional[float] = ..., outer_step_size: _Optional[float] = ...) -> None: ...

class RefitGradients(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: Span
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class HessianProduct(_message.Message):
    __slots__ = ("model", "outer", "direction")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    model: Span
    outer: Span
    direction: Span
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ..., direction: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class ImplicitGradient(_message.Message):
    __slots__ = ("model", "outer", "direction", "outer_step_size")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    OUTER_STEP_SIZE_FIELD_NUMBER: _ClassVar[int]
    model: Span
    outer: Span
    direction: Span
    outer_step_size: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ..., direction: _Optional[_Union[Span, _Mapping]] = ..., outer_step_size: _Optional[float] = ...) -> None: ...

class NewtonDirection(_message.Message):
    __slots__ = ("model", "target", "damping", "iterations", "tolerance")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DAMPING_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    model: Span
    target: Span
    damping: float
    iterations: int
    tolerance: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., target: _Optional[_Union[Span, _Mapping]] = ..., damping: _Optional[float] = ..., iterations: _Optional[int] = ..., tolerance: _Optional[float] = ...) -> None: ...

class LineSlopes(_message.Message):
    __slots__ = ("model", "direction", "steps")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    model: Span
    direction: Span
    steps: Span
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., direction: _Optional[_Union[Span, _Mapping]] = ..., steps: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class Sensitivity(_message.Message):
    __slots__ = ("model", "outer", "penalty")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    model: Span
    outer: Span
    penalty: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ..., penalty: _Optional[float] = ...) -> None: ...

class Smoothness(_message.Message):
    __slots__ = ("model", "outer", "penalty", "scales")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    model: Span
    outer: Span
    penalty: float
    scales: Span
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ..., penalty: _Optional[float] = ..., scales: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class SecondMoments(_message.Message):
    __slots__ = ("width", "rank")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    width: int
    rank: int
    def __init__(self, width: _Optional[int] = ..., rank: _Optional[int] = ...) -> None: ...

class OuterSensitivity(_message.Message):
    __slots__ = ("model", "outer")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTER_FIELD_NUMBER: _ClassVar[int]
    model: Span
    outer: Span
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., outer: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class Evaluate(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _containers.RepeatedCompositeFieldContainer[NamedArray]
    def __init__(self, model: _Optional[_Iterable[_Union[NamedArray, _Mapping]]] = ...) -> None: ...

class MaskedEvaluate(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _containers.RepeatedCompositeFieldContainer[NamedArray]
    def __init__(self, model: _Optional[_Iterable[_Union[NamedArray, _Mapping]]] = ...) -> None: ...

class PrivateGradient(_message.Message):
    __slots__ = ("model", "clip", "share")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    model: Span
    clip: float
    share: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., clip: _Optional[float] = ..., share: _Optional[float] = ...) -> None: ...

class SampledGradient(_message.Message):
    __slots__ = ("model", "clip", "batch_size", "steps", "momentum")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    model: Span
    clip: float
    batch_size: int
    steps: int
    momentum: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., clip: _Optional[float] = ..., batch_size: _Optional[int] = ..., steps: _Optional[int] = ..., momentum: _Optional[float] = ...) -> None: ...

class LocalSteps(_message.Message):
    __slots__ = ("model", "steps", "step_size", "momentum", "proximal")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    STEP_SIZE_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    PROXIMAL_FIELD_NUMBER: _ClassVar[int]
    model: Span
    steps: int
    step_size: float
    momentum: float
    proximal: float
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., steps: _Optional[int] = ..., step_size: _Optional[float] = ..., momentum: _Optional[float] = ..., proximal: _Optional[float] = ...) -> None: ...

class Fit(_message.Message):
    __slots__ = ("model", "round")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    model: _containers.RepeatedCompositeFieldContainer[NamedArray]
    round: int
    def __init__(self, model: _Optional[_Iterable[_Union[NamedArray, _Mapping]]] = ..., round: _Optional[int] = ...) -> None: ...

class Measure(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _containers.RepeatedCompositeFieldContainer[NamedArray]
    def __init__(self, model: _Optional[_Iterable[_Union[NamedArray, _Mapping]]] = ...) -> None: ...

class OfferKey(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Restart(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Assess(_message.Message):
    __slots__ = ("model", "all_rows")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ALL_ROWS_FIELD_NUMBER: _ClassVar[int]
    model: _containers.RepeatedCompositeFieldContainer[NamedArray]
    all_rows: bool
    def __init__(self, model: _Optional[_Iterable[_Union[NamedArray, _Mapping]]] = ..., all_rows: _Optional[bool] = ...) -> None: ...

class Seating(_message.Message):
    __slots__ = ("run", "parties", "alone")
    RUN_FIELD_NUMBER: _ClassVar[int]
    PARTIES_FIELD_NUMBER: _ClassVar[int]
    ALONE_FIELD_NUMBER: _ClassVar[int]
    run: str
    parties: _containers.RepeatedCompositeFieldContainer[Party]
    alone: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, run: _Optional[str] = ..., parties: _Optional[_Iterable[_Union[Party, _Mapping]]] = ..., alone: _Optional[_Iterable[str]] = ...) -> None: ...

class Party(_message.Message):
    __slots__ = ("offers", "sealed")
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    offers: _containers.RepeatedCompositeFieldContainer[KeyOffer]
    sealed: bytes
    def __init__(self, offers: _Optional[_Iterable[_Union[KeyOffer, _Mapping]]] = ..., sealed: _Optional[bytes] = ...) -> None: ...

class DealSecret(_message.Message):
    __slots__ = ("seating",)
    SEATING_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ...) -> None: ...

class RangeTest(_message.Message):
    __slots__ = ("cells", "low", "high", "without", "topic")
    CELLS_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    cells: _containers.RepeatedScalarFieldContainer[int]
    low: int
    high: int
    without: _containers.RepeatedScalarFieldContainer[str]
    topic: int
    def __init__(self, cells: _Optional[_Iterable[int]] = ..., low: _Optional[int] = ..., high: _Optional[int] = ..., without: _Optional[_Iterable[str]] = ..., topic: _Optional[int] = ...) -> None: ...

class Unnamed(_message.Message):
    __slots__ = ("column", "known", "slots")
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    column: str
    known: _containers.RepeatedScalarFieldContainer[str]
    slots: int
    def __init__(self, column: _Optional[str] = ..., known: _Optional[_Iterable[str]] = ..., slots: _Optional[int] = ...) -> None: ...

class CountColumns(_message.Message):
    __slots__ = ("seating", "tests", "unnamed", "measured", "usual")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    UNNAMED_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    USUAL_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    tests: _containers.RepeatedCompositeFieldContainer[RangeTest]
    unnamed: _containers.RepeatedCompositeFieldContainer[Unnamed]
    measured: _containers.RepeatedScalarFieldContainer[str]
    usual: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., tests: _Optional[_Iterable[_Union[RangeTest, _Mapping]]] = ..., unnamed: _Optional[_Iterable[_Union[Unnamed, _Mapping]]] = ..., measured: _Optional[_Iterable[str]] = ..., usual: _Optional[_Iterable[float]] = ...) -> None: ...

class CountLevels(_message.Message):
    __slots__ = ("seating", "tests", "unnamed")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    UNNAMED_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    tests: _containers.RepeatedCompositeFieldContainer[RangeTest]
    unnamed: Unnamed
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., tests: _Optional[_Iterable[_Union[RangeTest, _Mapping]]] = ..., unnamed: _Optional[_Union[Unnamed, _Mapping]] = ...) -> None: ...

class NameLevels(_message.Message):
    __slots__ = ("seating", "unnamed", "opened")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    UNNAMED_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    unnamed: Unnamed
    opened: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., unnamed: _Optional[_Union[Unnamed, _Mapping]] = ..., opened: _Optional[_Iterable[int]] = ...) -> None: ...

class SumColumns(_message.Message):
    __slots__ = ("seating", "measured", "lows", "highs")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    LOWS_FIELD_NUMBER: _ClassVar[int]
    HIGHS_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    measured: _containers.RepeatedScalarFieldContainer[str]
    lows: _containers.RepeatedScalarFieldContainer[float]
    highs: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., measured: _Optional[_Iterable[str]] = ..., lows: _Optional[_Iterable[float]] = ..., highs: _Optional[_Iterable[float]] = ...) -> None: ...

class CountMissing(_message.Message):
    __slots__ = ("seating", "tests", "columns")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    tests: _containers.RepeatedCompositeFieldContainer[RangeTest]
    columns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., tests: _Optional[_Iterable[_Union[RangeTest, _Mapping]]] = ..., columns: _Optional[_Iterable[str]] = ...) -> None: ...

class Probes(_message.Message):
    __slots__ = ("source", "share", "is_upper", "values")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    IS_UPPER_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    source: int
    share: int
    is_upper: bool
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, source: _Optional[int] = ..., share: _Optional[int] = ..., is_upper: _Optional[bool] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class CompareKnots(_message.Message):
    __slots__ = ("seating", "probes", "columns")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    PROBES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    probes: _containers.RepeatedCompositeFieldContainer[Probes]
    columns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., probes: _Optional[_Iterable[_Union[Probes, _Mapping]]] = ..., columns: _Optional[_Iterable[str]] = ...) -> None: ...

class Variant(_message.Message):
    __slots__ = ("model", "imputation")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMPUTATION_FIELD_NUMBER: _ClassVar[int]
    model: int
    imputation: int
    def __init__(self, model: _Optional[int] = ..., imputation: _Optional[int] = ...) -> None: ...

class CountCases(_message.Message):
    __slots__ = ("seating", "tests", "variant")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    tests: _containers.RepeatedCompositeFieldContainer[RangeTest]
    variant: Variant
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., tests: _Optional[_Iterable[_Union[RangeTest, _Mapping]]] = ..., variant: _Optional[_Union[Variant, _Mapping]] = ...) -> None: ...

class LikelihoodSums(_message.Message):
    __slots__ = ("model", "seating", "variant", "terms", "is_rough")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SEATING_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    IS_ROUGH_FIELD_NUMBER: _ClassVar[int]
    model: Span
    seating: Seating
    variant: Variant
    terms: int
    is_rough: bool
    def __init__(self, model: _Optional[_Union[Span, _Mapping]] = ..., seating: _Optional[_Union[Seating, _Mapping]] = ..., variant: _Optional[_Union[Variant, _Mapping]] = ..., terms: _Optional[int] = ..., is_rough: _Optional[bool] = ...) -> None: ...

class SumLeverages(_message.Message):
    __slots__ = ("seating", "model", "variant", "inverse")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    INVERSE_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    model: Span
    variant: Variant
    inverse: Span
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., model: _Optional[_Union[Span, _Mapping]] = ..., variant: _Optional[_Union[Variant, _Mapping]] = ..., inverse: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class SumResiduals(_message.Message):
    __slots__ = ("seating", "model", "variant")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    model: Span
    variant: Variant
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., model: _Optional[_Union[Span, _Mapping]] = ..., variant: _Optional[_Union[Variant, _Mapping]] = ...) -> None: ...

class SumHazards(_message.Message):
    __slots__ = ("seating", "model", "variant", "edges", "ends")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    model: Span
    variant: Variant
    edges: Span
    ends: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., model: _Optional[_Union[Span, _Mapping]] = ..., variant: _Optional[_Union[Variant, _Mapping]] = ..., edges: _Optional[_Union[Span, _Mapping]] = ..., ends: _Optional[_Iterable[int]] = ...) -> None: ...

class CountEvents(_message.Message):
    __slots__ = ("seating", "tests", "times")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    tests: _containers.RepeatedCompositeFieldContainer[RangeTest]
    times: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., tests: _Optional[_Iterable[_Union[RangeTest, _Mapping]]] = ..., times: _Optional[_Iterable[float]] = ...) -> None: ...

class FitAlone(_message.Message):
    __slots__ = ("seating", "model", "variant", "openings", "uses_sandwich")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    OPENINGS_FIELD_NUMBER: _ClassVar[int]
    USES_SANDWICH_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    model: Span
    variant: Variant
    openings: _containers.RepeatedCompositeFieldContainer[Opening]
    uses_sandwich: bool
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., model: _Optional[_Union[Span, _Mapping]] = ..., variant: _Optional[_Union[Variant, _Mapping]] = ..., openings: _Optional[_Iterable[_Union[Opening, _Mapping]]] = ..., uses_sandwich: _Optional[bool] = ...) -> None: ...

class CountCohort(_message.Message):
    __slots__ = ("seating", "tests", "complete")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    tests: _containers.RepeatedCompositeFieldContainer[RangeTest]
    complete: bool
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., tests: _Optional[_Iterable[_Union[RangeTest, _Mapping]]] = ..., complete: _Optional[bool] = ...) -> None: ...

class Opening(_message.Message):
    __slots__ = ("cells", "without")
    CELLS_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_FIELD_NUMBER: _ClassVar[int]
    cells: _containers.RepeatedScalarFieldContainer[int]
    without: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cells: _Optional[_Iterable[int]] = ..., without: _Optional[_Iterable[str]] = ...) -> None: ...

class Tabulate(_message.Message):
    __slots__ = ("seating", "openings", "complete")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    OPENINGS_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    openings: _containers.RepeatedCompositeFieldContainer[Opening]
    complete: bool
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., openings: _Optional[_Iterable[_Union[Opening, _Mapping]]] = ..., complete: _Optional[bool] = ...) -> None: ...

class CompareQuartiles(_message.Message):
    __slots__ = ("seating", "probes", "complete")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    PROBES_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    probes: _containers.RepeatedCompositeFieldContainer[Probes]
    complete: bool
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., probes: _Optional[_Iterable[_Union[Probes, _Mapping]]] = ..., complete: _Optional[bool] = ...) -> None: ...

class Intervals(_message.Message):
    __slots__ = ("group", "starts", "ends")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    group: int
    starts: _containers.RepeatedScalarFieldContainer[float]
    ends: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, group: _Optional[int] = ..., starts: _Optional[_Iterable[float]] = ..., ends: _Optional[_Iterable[float]] = ...) -> None: ...

class SumEventTimes(_message.Message):
    __slots__ = ("seating", "intervals")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    INTERVALS_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    intervals: _containers.RepeatedCompositeFieldContainer[Intervals]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., intervals: _Optional[_Iterable[_Union[Intervals, _Mapping]]] = ...) -> None: ...

class CountExits(_message.Message):
    __slots__ = ("seating", "intervals")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    INTERVALS_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    intervals: _containers.RepeatedCompositeFieldContainer[Intervals]
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., intervals: _Optional[_Iterable[_Union[Intervals, _Mapping]]] = ...) -> None: ...

class LogRank(_message.Message):
    __slots__ = ("seating", "groups")
    SEATING_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    seating: Seating
    groups: int
    def __init__(self, seating: _Optional[_Union[Seating, _Mapping]] = ..., groups: _Optional[int] = ...) -> None: ...

class ValueShares(_message.Message):
    __slots__ = ("grid",)
    GRID_FIELD_NUMBER: _ClassVar[int]
    grid: Span
    def __init__(self, grid: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class AddTrees(_message.Message):
    __slots__ = ("model", "first", "window")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    model: _containers.RepeatedCompositeFieldContainer[NamedArray]
    first: int
    window: int
    def __init__(self, model: _Optional[_Iterable[_Union[NamedArray, _Mapping]]] = ..., first: _Optional[int] = ..., window: _Optional[int] = ...) -> None: ...

class NodeHistograms(_message.Message):
    __slots__ = ("trees", "columns", "thresholds", "missing_right", "chosen", "nodes", "bins", "edges")
    TREES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    MISSING_RIGHT_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    BINS_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    trees: int
    columns: Span
    thresholds: Span
    missing_right: Span
    chosen: Span
    nodes: int
    bins: int
    edges: Span
    def __init__(self, trees: _Optional[int] = ..., columns: _Optional[_Union[Span, _Mapping]] = ..., thresholds: _Optional[_Union[Span, _Mapping]] = ..., missing_right: _Optional[_Union[Span, _Mapping]] = ..., chosen: _Optional[_Union[Span, _Mapping]] = ..., nodes: _Optional[int] = ..., bins: _Optional[int] = ..., edges: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class LeafSums(_message.Message):
    __slots__ = ("trees", "columns", "thresholds", "missing_right", "leaves")
    TREES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    MISSING_RIGHT_FIELD_NUMBER: _ClassVar[int]
    LEAVES_FIELD_NUMBER: _ClassVar[int]
    trees: int
    columns: Span
    thresholds: Span
    missing_right: Span
    leaves: int
    def __init__(self, trees: _Optional[int] = ..., columns: _Optional[_Union[Span, _Mapping]] = ..., thresholds: _Optional[_Union[Span, _Mapping]] = ..., missing_right: _Optional[_Union[Span, _Mapping]] = ..., leaves: _Optional[int] = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _containers.RepeatedCompositeFieldContainer[NamedArray]
    def __init__(self, model: _Optional[_Iterable[_Union[NamedArray, _Mapping]]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("vectors", "losses")
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    vectors: _containers.RepeatedCompositeFieldContainer[Span]
    losses: Span
    def __init__(self, vectors: _Optional[_Iterable[_Union[Span, _Mapping]]] = ..., losses: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class Overflow(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Profile(_message.Message):
    __slots__ = ("rows", "validation_rows", "classes", "class_counts", "width", "columns", "unmatched_labels", "target", "min_count")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_ROWS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CLASS_COUNTS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    UNMATCHED_LABELS_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    MIN_COUNT_FIELD_NUMBER: _ClassVar[int]
    rows: int
    validation_rows: int
    classes: _containers.RepeatedScalarFieldContainer[str]
    class_counts: _containers.RepeatedScalarFieldContainer[int]
    width: int
    columns: _containers.RepeatedCompositeFieldContainer[ColumnProfile]
    unmatched_labels: _containers.RepeatedScalarFieldContainer[str]
    target: _containers.RepeatedCompositeFieldContainer[ColumnProfile]
    min_count: int
    def __init__(self, rows: _Optional[int] = ..., validation_rows: _Optional[int] = ..., classes: _Optional[_Iterable[str]] = ..., class_counts: _Optional[_Iterable[int]] = ..., width: _Optional[int] = ..., columns: _Optional[_Iterable[_Union[ColumnProfile, _Mapping]]] = ..., unmatched_labels: _Optional[_Iterable[str]] = ..., target: _Optional[_Iterable[_Union[ColumnProfile, _Mapping]]] = ..., min_count: _Optional[int] = ...) -> None: ...

class ColumnProfile(_message.Message):
    __slots__ = ("name", "is_number", "present", "mean", "deviation", "categories", "traits", "codes", "missing_codes", "magnitude", "histogram")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_NUMBER_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    DEVIATION_FIELD_NUMBER: _ClassVar[int]
    CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    TRAITS_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    MISSING_CODES_FIELD_NUMBER: _ClassVar[int]
    MAGNITUDE_FIELD_NUMBER: _ClassVar[int]
    HISTOGRAM_FIELD_NUMBER: _ClassVar[int]
    name: str
    is_number: bool
    present: int
    mean: float
    deviation: float
    categories: _containers.RepeatedScalarFieldContainer[str]
    traits: int
    codes: _containers.RepeatedScalarFieldContainer[int]
    missing_codes: _containers.RepeatedScalarFieldContainer[float]
    magnitude: float
    histogram: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., is_number: _Optional[bool] = ..., present: _Optional[int] = ..., mean: _Optional[float] = ..., deviation: _Optional[float] = ..., categories: _Optional[_Iterable[str]] = ..., traits: _Optional[int] = ..., codes: _Optional[_Iterable[int]] = ..., missing_codes: _Optional[_Iterable[float]] = ..., magnitude: _Optional[float] = ..., histogram: _Optional[_Iterable[float]] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReadmitRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("phase", "round", "rounds", "exchanges", "max_byzantine", "metrics", "clients")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    PHASE_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    EXCHANGES_FIELD_NUMBER: _ClassVar[int]
    MAX_BYZANTINE_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    phase: str
    round: int
    rounds: int
    exchanges: int
    max_byzantine: int
    metrics: _containers.ScalarMap[str, float]
    clients: _containers.RepeatedCompositeFieldContainer[MemberStatus]
    def __init__(self, phase: _Optional[str] = ..., round: _Optional[int] = ..., rounds: _Optional[int] = ..., exchanges: _Optional[int] = ..., max_byzantine: _Optional[int] = ..., metrics: _Optional[_Mapping[str, float]] = ..., clients: _Optional[_Iterable[_Union[MemberStatus, _Mapping]]] = ...) -> None: ...

class MemberStatus(_message.Message):
    __slots__ = ("name", "status", "reason", "connected", "presence")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    status: str
    reason: str
    connected: bool
    presence: str
    def __init__(self, name: _Optional[str] = ..., status: _Optional[str] = ..., reason: _Optional[str] = ..., connected: _Optional[bool] = ..., presence: _Optional[str] = ...) -> None: ...

class Submission(_message.Message):
    __slots__ = ("plan",)
    PLAN_FIELD_NUMBER: _ClassVar[int]
    plan: str
    def __init__(self, plan: _Optional[str] = ...) -> None: ...

class RunNumber(_message.Message):
    __slots__ = ("number",)
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: int
    def __init__(self, number: _Optional[int] = ...) -> None: ...

class QueuedRun(_message.Message):
    __slots__ = ("number", "state", "detail", "title", "purpose", "requester", "submitted", "folder")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    REQUESTER_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    number: int
    state: str
    detail: str
    title: str
    purpose: str
    requester: str
    submitted: str
    folder: str
    def __init__(self, number: _Optional[int] = ..., state: _Optional[str] = ..., detail: _Optional[str] = ..., title: _Optional[str] = ..., purpose: _Optional[str] = ..., requester: _Optional[str] = ..., submitted: _Optional[str] = ..., folder: _Optional[str] = ...) -> None: ...

class QueuedRuns(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[QueuedRun]
    def __init__(self, runs: _Optional[_Iterable[_Union[QueuedRun, _Mapping]]] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
