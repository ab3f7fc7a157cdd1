"""The language of `data.where` and `data.derive`: a small part of Python's expressions.

Python's parser only splits the text. Its tree is copied into the three kinds of node below, and
anything that has no place among them is refused. Nothing is compiled or run.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from robfed_common.data.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH
from robfed_common.data.spelling import as_number, listing, quote, spell

MAX_CHARACTERS = 2000
MAX_NODES = 400
MAX_DEPTH = 60

# Dates are days since then, as a spreadsheet counts them.
DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)

# The least and the most arguments of each function of numbers.
FUNCTIONS = {
    **dict.fromkeys(("abs", "ceil", "exp", "floor", "log", "log10", "log2", "sqrt"), (1, 1)),
    **dict.fromkeys(("max", "min"), (2, MAX_NODES)),
}

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "and",
    ast.Or: "or",
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")


@dataclass(frozen=True)
class ColumnName:
    """A column of the file, or a derived one."""

    name: str


@dataclass(frozen=True)
class Constant:
    """A number, a word, both if the word spells a number or a date, or neither for `None`."""

    number: float | None = None
    word: str | None = None


@dataclass(frozen=True)
class Application:
    """An operator or a function, with its operands.

    `in` asks whether the first equals any of the others. `if` takes the condition first. `cut`
    takes the value, then the name of each interval with the edges between them.
    """

    operator: str
    operands: tuple["Expression", ...]


Expression: TypeAlias = ColumnName | Constant | Application


@lru_cache(maxsize=256)
def parse(text: str) -> Expression:
    """Returns an expression's tree, or raises `ValueError` with the cause."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an expression may have at most {MAX_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.replace("\n", " ").strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(
            f"{quote(text)} is not an expression ({error.msg}). Write ==, and, or and not as in "
            "Python, and a name that has spaces as column('its name')"
        ) from None
    except (MemoryError, RecursionError, ValueError):
        raise ValueError(f"{quote(text)} is not an expression") from None
    expression = _copied(tree, MAX_DEPTH)
    # A chained comparison uses its middle twice, so the copy is counted, and not Python's tree.
    if any(count > MAX_NODES for count, _ in enumerate(nodes(expression), start=1)):
        raise ValueError(f"an expression may have at most {MAX_NODES} parts")
    return expression


def nodes(expression: Expression) -> Iterator[Expression]:
    """Yields an expression and all its parts."""
    yield expression
    if isinstance(expression, Application):
        for operand in expression.operands:
            yield from nodes(operand)


def names_in(text: str) -> list[str]:
    """Returns the columns that an expression names."""
    found = (node.name for node in nodes(parse(text)) if isinstance(node, ColumnName))
    return list(dict.fromkeys(found))


def chooses(text: str) -> bool:
    """Returns whether an expression can choose the rows in which it has a value.

    Any other expression is missing exactly where one of its columns is.
    """
    parts = (node for node in nodes(parse(text)) if isinstance(node, Application))
    return any(node.operator in ("if", "and", "or") for node in parts)


def _copied(node: ast.expr, room: int) -> Expression:
    """Copies a node of Python's tree. `room` is the depth that is left."""
    if not room:
        raise ValueError(f"an expression may be nested at most {MAX_DEPTH} deep")

    def copies(*operands: ast.expr) -> tuple[Expression, ...]:
        return tuple(_copied(operand, room - 1) for operand in operands)

    match node:
        case ast.Name(id=name):
            return _reference(name)
        case ast.Constant(value=value):
            return _constant(value)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _signed(-1.0 if isinstance(sign, ast.USub) else 1.0, *copies(operand))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _of_numbers("not", copies(operand))
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _of_numbers(_OPERATORS[type(operator)], copies(left, right))
        case ast.BoolOp(op=connective, values=values):
            return _of_numbers(_OPERATORS[type(connective)], copies(*values))
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return Application("if", copies(test, body, otherwise))
        case ast.Compare(left=left, ops=operators, comparators=rights):
            return _comparisons(left, operators, rights, room - 1)
        case ast.Call(func=ast.Name(id=function), args=arguments, keywords=[]):
            return _call(function, arguments, room - 1)
    hint = {
        ast.BinOp: ". Write and, or and ** for &, | and ^",
        ast.Attribute: ". Write a name that has a dot as column('its.name')",
    }
    raise ValueError(f"{_shown(node)} is not allowed in an expression{hint.get(type(node), '')}")


def _reference(name: str) -> ColumnName:
    if not 1 <= len(name.strip()) <= MAX_NAME_LENGTH:
        raise ValueError(f"a column's name must have 1 to {MAX_NAME_LENGTH} characters")
    return ColumnName(name)


def _constant(value: object) -> Constant:
    if value is None:
        return Constant()
    if isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE:
        return Constant(number=float(value))
    if not isinstance(value, str) or len(value) > MAX_NAME_LENGTH:
        raise ValueError(
            f"a constant must be a number up to {MAX_MAGNITUDE:g}, a word of up to "
            f"{MAX_NAME_LENGTH} characters, True, False or None"
        )
    if not (word := spell(value)):
        raise ValueError("an empty cell is missing, so test for it with missing(...)")
    number = as_number(word)
    if _ISO_DATE.fullmatch(word):
        with suppress(ValueError):
            moment = datetime.fromisoformat(word)
            number = (moment.replace(tzinfo=moment.tzinfo or UTC) - DAY_ZERO) / timedelta(days=1)
    return Constant(number, word)


def _signed(sign: float, operand: Expression) -> Expression:
    if isinstance(operand, Constant) and operand.number is not None:
        return Constant(sign * operand.number)
    return _of_numbers("*", (Constant(sign), operand))


def _of_numbers(operator: str, operands: tuple[Expression, ...]) -> Application:
    for operand in operands:
        if isinstance(operand, Constant) and operand.number is None:
            raise ValueError(
                f"`{operator}` takes numbers or dates such as '2024-03-15', "
                f"and not {quote(operand.word) if operand.word else None}"
            )
    return Application(operator, operands)


def _comparisons(
    first: ast.expr, operators: list[ast.cmpop], others: list[ast.expr], room: int
) -> Expression:
    """Copies a chain of comparisons, such as `18 <= age < 65`."""
    left, links = _copied(first, room), []
    for operator, other in zip(operators, others, strict=True):
        right: Expression = Constant()
        if isinstance(operator, ast.In | ast.NotIn):
            link = Application("in", (left, *_constants(other, room)))
        else:
            right = _copied(other, room)
            link = _comparison(left, operator, right)
        is_negated = isinstance(operator, ast.NotEq | ast.NotIn | ast.IsNot)
        links.append(Application("not", (link,)) if is_negated else link)
        left = right
    return links[0] if len(links) == 1 else Application("and", tuple(links))


def _comparison(left: Expression, operator: ast.cmpop, right: Expression) -> Application:
    if isinstance(operator, ast.Is | ast.IsNot):
        if right != Constant():
            raise ValueError("`is` goes only with None; compare values with ==")
        return Application("missing", (left,))
    if not isinstance(operator, ast.Eq | ast.NotEq):
        return _of_numbers(_OPERATORS[type(operator)], (left, right))
    if Constant() in (left, right):
        raise ValueError("nothing equals None, so test for it with missing(...) or `is None`")
    return Application("in", (right, left) if isinstance(left, Constant) else (left, right))


def _constants(node: ast.expr, room: int) -> list[Constant]:
    elements = node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else []
    copies = [_copied(element, room) for element in elements]
    constants = [each for each in copies if isinstance(each, Constant) and each != Constant()]
    if not constants or len(constants) < len(copies):
        raise ValueError(f"{_shown(node)} must be a list of numbers or words, such as [1, 2]")
    return constants


def _call(function: str, arguments: list[ast.expr], room: int) -> Expression:
    match function, arguments:
        case "column", [ast.Constant(value=str(name))]:
            return _reference(name)
        case "missing", [argument]:
            return Application("missing", (_copied(argument, room),))
        case "cut", [argument, edges, *names] if len(names) <= 1:
            labels = _constants(names[0], room) if names else None
            return _cut(_copied(argument, room), _constants(edges, room), labels)
    least, most = FUNCTIONS.get(function, (1, 0))
    if least <= len(arguments) <= most:
        return _of_numbers(function, tuple(_copied(argument, room) for argument in arguments))
    known = sorted((*FUNCTIONS, "column", "cut", "missing"))
    if function in known:
        raise ValueError(f"{function}(...) does not take these arguments")
    raise ValueError(f"there is no function {quote(function)}; there are {listing(known, 20)}")


def _cut(value: Expression, edges: list[Constant], labels: list[Constant] | None) -> Application:
    numbers = [edge.number for edge in edges if edge.number is not None]
    if len(numbers) < len(edges) or any(low >= high for low, high in pairwise(numbers)):
        raise ValueError("the edges of cut(...) must be numbers or dates that rise")
    ends = ["-inf", *(edge.word or f"{edge.number:.15g}" for edge in edges), "inf"]
    labels = labels or [Constant(word=f"[{low}, {high})") for low, high in pairwise(ends)]
    if len(labels) != len(edges) + 1:
        raise ValueError(f"cut(...) at {len(edges)} edges needs {len(edges) + 1} names")
    between = (each for pair in zip(edges, labels[1:], strict=True) for each in pair)
    return Application("cut", (*_of_numbers("cut", (value,)).operands, labels[0], *between))


def _shown(node: ast.expr) -> str:
    with suppress(RecursionError, ValueError):
        return quote(ast.unparse(node))
    return "that"
