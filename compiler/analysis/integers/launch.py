"""Translates between affine expressions and those that the host evaluates at launch."""

from tilery.compiler.analysis.integers.affine import AffineExpr, Atom, negation, number
from tilery.compiler.analysis.integers.symbols import Symbols
from tilery.dialect.contract.conditions import total
from tilery.dialect.contract.expressions import OPERATORS, Expr


def known_at_launch(expr: AffineExpr) -> bool:
    """Whether it depends only on the launch's inputs."""
    return all(variable.kind == "input" for variable in expr.variables)


def to_expression(expr: AffineExpr) -> Expr:
    """For an expression that is known at launch."""
    added, taken = _sides(expr)
    return added if taken == 0 else ("sub", added, taken)


def to_condition(constraint: AffineExpr) -> Expr:
    """That the expression is not negative."""
    if constraint.constant == -1 and any(factor < 0 for _, factor in constraint.terms):
        return ("lt", *_sides(constraint + 1)[::-1])
    return ("le", *_sides(constraint)[::-1])


def _sides(expr: AffineExpr) -> tuple[Expr, Expr]:
    """What the expression adds, and what it takes away."""
    sides: tuple[list[Expr], list[Expr]] = [], []
    for atom, factor in expr.terms:
        part = _atom_expression(atom)
        sides[factor < 0].append(part if abs(factor) == 1 else ("mul", part, abs(factor)))
    if expr.constant:
        sides[expr.constant < 0].append(abs(expr.constant))
    return total(sides[0]), total(sides[1])


def _atom_expression(atom: Atom) -> Expr:
    match atom.kind, atom.operands:
        case "input", _:
            name: Expr = atom.data
            return name
        case "floor", (x,):
            if x.low >= 0 and x.constant != atom.data - 1:
                return ("div", to_expression(x), atom.data)
            return ("ceil_div", to_expression(x - (atom.data - 1)), atom.data)
        case "wrap", (x,):
            low, high = atom.data
            return ("signed" if low else "unsigned", to_expression(x), (high - low).bit_length())
        case "assumed", (x,):
            return to_expression(x)
        case "not_negative", (x,):
            return to_condition(x)
        case "is_zero", (x,):
            return ("eq", *_sides(x))
    return (atom.kind, *map(to_expression, atom.operands))


def from_expression(symbols: Symbols, expression: Expr) -> AffineExpr | None:
    """None if it uses an operator that `Algebra` lacks."""
    if isinstance(expression, int):
        return number(expression)
    name, algebra = expression[0], symbols.algebra
    if name not in OPERATORS:
        return symbols.input(expression)
    found = [from_expression(symbols, operand) for operand in expression[1:]]
    operands = [operand for operand in found if operand is not None]
    if len(operands) < len(found):
        return None
    x, y = operands[0], operands[-1]
    match name:
        case "add" | "sub":
            return x + y if name == "add" else x - y
        case "le" | "lt":
            return algebra.not_negative(y - x - (name == "lt"))
        case "eq" | "ne":
            return algebra.is_zero(x - y) if name == "eq" else negation(algebra.is_zero(x - y))
        case "signed" | "unsigned" if not y.terms:
            return algebra.as_integer(x, y.constant, name == "unsigned")
        case "mul" | "div" | "rem" | "ceil_div" | "min" | "max" | "and" | "or" | "xor":
            return algebra.apply(name, x, y)
    return None
