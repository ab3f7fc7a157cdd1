"""Works out an expression for every row. A row's result depends on that row's cells alone.

A missing value gives a missing result, unless the result would be the same whatever the value was:
`False and None` is false, and `True or None` is true.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robfed_common.data.expressions import Application, ColumnName, Constant, Expression
from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.data.records import (
    MISSING,
    Categorical,
    Column,
    as_numbers,
    as_words,
    is_present,
)
from robfed_common.data.spelling import as_number, column_key, likeness, listing, quote

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "//": np.floor_divide,
    "%": np.mod,
    "abs": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "not": np.logical_not,
    "max": lambda *operands: reduce(np.maximum, operands),
    "min": lambda *operands: reduce(np.minimum, operands),
}
_TRUTHS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Values:
    """A value for each row: a number, a word, or both where the word spells a number.

    `undefined` marks the rows that are missing because arithmetic failed, as `log(0)` does.
    """

    numbers: Floats
    words: Categorical
    undefined: Flags

    @classmethod
    def of(cls, column: Column) -> Self:
        words = as_words(column)
        spelled = [_TRUTHS.get(word.casefold(), as_number(word)) for word in words.values]
        numbers = np.array([*spelled, None], dtype=np.float64)[words.codes]
        numbers = np.where(words.codes == MISSING, as_numbers(column), numbers)
        return cls(numbers, words, np.zeros(len(column), bool))

    @property
    def has_word(self) -> Flags:
        return is_present(self.words)

    @property
    def is_missing(self) -> Flags:
        return np.isnan(self.numbers) & ~self.has_word


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on `columns`, which are under their keys.

    `doubt` is told of each likely mistake, with the index of a row that shows it. If it returns,
    the evaluation goes on, and a word where a number is needed counts as missing.
    """

    columns: Mapping[str, Values]
    rows: int
    doubt: Callable[[str, int], None]

    def __call__(self, expression: Expression) -> Values:
        match expression:
            case ColumnName(name):
                return self.columns[column_key(name)]
            case Constant():
                return self._choice([expression], np.zeros(self.rows, np.intp))
            case Application("missing", (operand,)):
                return _numeric(self(operand).is_missing.astype(np.float64))
            case Application("in", (operand, *others)):
                return self._is_in(operand, others)
            case Application("if", (condition, then, otherwise)):
                return _either(self.numbers(condition), self(then), self(otherwise))
            case Application("cut", (operand, *parts)):
                return self._cut(self.numbers(operand), parts)
            case Application("and" | "or" as connective, operands):
                return _connected(connective == "or", list(map(self.numbers, operands)))
        assert isinstance(expression, Application)
        operands_now = list(map(self.numbers, expression.operands))
        return _computed(_ARITHMETIC[expression.operator], operands_now)

    def numbers(self, expression: Expression) -> Values:
        """Evaluates an expression that must give numbers, or truths as 1 and 0."""
        values = self(expression)
        if (is_word := values.has_word & np.isnan(values.numbers)).any():
            word = values.words.values[values.words.codes[at := int(is_word.argmax())]]
            self.doubt(
                f"{_subject(expression)} holds {quote(word)} where a number is needed. Compare "
                "words with == or `in`, or list the word in data.missing",
                at,
            )
        return _numeric(values.numbers, values.undefined)

    def _is_in(self, operand: Expression, others: Sequence[Expression]) -> Values:
        left = self(operand)
        constants = [each for each in others if isinstance(each, Constant)]
        if len(constants) == len(others):
            self._check_comparable(_subject(operand), left, constants)
            return _truths(_is_among(left, constants), left.is_missing, [left])
        right = self(others[0])
        both = Categorical.concatenate([left.words, right.words]).codes
        is_equal = np.where(
            left.has_word & right.has_word,
            both[: self.rows] == both[self.rows :],
            left.numbers == right.numbers,
        )
        return _truths(is_equal, left.is_missing | right.is_missing, [left, right])

    def _check_comparable(self, subject: str, left: Values, constants: list[Constant]) -> None:
        """Doubts a comparison that would be false in every row, only for how it is written."""
        if left.is_missing.all():
            return
        at, held = int(left.is_missing.argmin()), left.words.seen()
        words = [each.word for each in constants if each.word and each.number is None]
        if not held and len(words) == len(constants):
            remedy = "Recode it with data.recode, or list it in data.categorical"
            self.doubt(f"{subject} holds numbers, and never {listing(words)}. {remedy}", at)
        elif np.isnan(left.numbers).all() and not any(each.word for each in constants):
            remedy = "Compare it with a word in quotes, or recode it with data.recode"
            self.doubt(f"{subject} holds words such as {quote(held[0])}. {remedy}", at)
        similar = {likeness(word): word for word in held if word not in words}
        for word in words:
            if word not in held and (twin := similar.get(likeness(word))):
                at = int(np.argmax(left.words.codes == left.words.values.index(twin)))
                remedy = "Spell it so, or recode it with data.recode"
                self.doubt(f"{subject} holds {quote(twin)}, and never {quote(word)}. {remedy}", at)

    def _cut(self, value: Values, parts: Sequence[Expression]) -> Values:
        constants = [each for each in parts if isinstance(each, Constant)]
        edges = np.array([edge.number for edge in constants[1::2]])
        places = edges.searchsorted(value.numbers, side="right")
        chosen = self._choice(constants[::2], np.where(value.is_missing, MISSING, places))
        return Values(chosen.numbers, chosen.words, value.undefined)

    def _choice(self, constants: Sequence[Constant], places: NDArray[np.intp]) -> Values:
        """Returns the constant at each of `places`, where -1 is missing."""
        numbers = np.array([*(each.number for each in constants), None], dtype=np.float64)
        every = Categorical(places.astype(np.int32), ("",) * len(constants))
        words = every.renamed([each.word for each in constants])
        return Values(numbers[places], words, np.zeros(self.rows, bool))


def _subject(expression: Expression) -> str:
    return quote(expression.name) if isinstance(expression, ColumnName) else "a part of it"


def _numeric(numbers: Floats, undefined: Flags | None = None) -> Values:
    undefined = np.zeros(len(numbers), bool) if undefined is None else undefined
    return Values(numbers, as_words(numbers), undefined & np.isnan(numbers))


def _truths(is_true: Flags, is_unknown: Flags, operands: Sequence[Values]) -> Values:
    undefined = np.any([operand.undefined for operand in operands], axis=0)
    return _numeric(np.where(is_unknown, np.nan, is_true), undefined)


def _computed(function: Callable[..., Any], operands: Sequence[Values]) -> Values:
    is_unknown = np.any([operand.is_missing for operand in operands], axis=0)
    with np.errstate(all="ignore"):
        results = np.asarray(function(*(operand.numbers for operand in operands)), np.float64)
    fails = ~is_unknown & ~(np.abs(results) <= MAX_MAGNITUDE)
    undefined = np.any([fails, *(operand.undefined for operand in operands)], axis=0)
    return _numeric(np.where(is_unknown | fails, np.nan, results), undefined)


def _connected(decisive: bool, operands: Sequence[Values]) -> Values:
    """Returns `or` if the `decisive` truth is True, and `and` if it is False."""
    truths = [~each.is_missing & ((each.numbers != 0) == decisive) for each in operands]
    is_decided = np.any(truths, axis=0)
    is_unknown = ~is_decided & np.any([each.is_missing for each in operands], axis=0)
    return _truths(is_decided == decisive, is_unknown, operands)


def _is_among(left: Values, constants: Sequence[Constant]) -> Flags:
    """Compares words where both sides have one, so that `01` is not `1`, and otherwise numbers."""
    words = {each.word for each in constants}
    by_word = np.array([*(word in words for word in left.words.values), False])[left.words.codes]
    bare = [each.number for each in constants if each.word is None and each.number is not None]
    every = [each.number for each in constants if each.number is not None]
    in_words = by_word | np.isin(left.numbers, bare)
    return np.where(left.has_word, in_words, np.isin(left.numbers, every))


def _either(condition: Values, then: Values, otherwise: Values) -> Values:
    rows, is_unknown, is_true = len(condition.numbers), condition.is_missing, condition.numbers != 0

    def chosen(unknown: Any, first: Any, second: Any) -> Any:
        return np.where(is_unknown, unknown, np.where(is_true, first, second))

    both = Categorical.concatenate([then.words, otherwise.words])
    codes = chosen(MISSING, both.codes[:rows], both.codes[rows:]).astype(np.int32)
    return Values(
        chosen(np.nan, then.numbers, otherwise.numbers),
        Categorical(codes, both.values),
        chosen(condition.undefined, then.undefined, otherwise.undefined),
    )
