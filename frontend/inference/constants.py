"""Folds expressions that have been checked, so that an `if` can leave one arm unchecked."""

from typing import Any

from tilery.dialect.elements import Element
from tilery.frontend import folding, terms
from tilery.frontend import syntax as ast
from tilery.frontend.inference.facts import Callee, Instance, Known, Local
from tilery.frontend.names import Definition


def constant_of(node: ast.Node | None, instance: Instance) -> Any:
    """A number, a tuple of them, or None if the value is not known.

    Only expressions with no effects have a value.
    """
    if node is None or instance.types.get(node, terms.ERROR) == terms.ERROR:
        return None
    if node in instance.converted:
        return None
    meaning = instance.meanings.get(node)
    if isinstance(meaning, Known):
        return meaning.value
    if isinstance(meaning, Local):
        return meaning.constant
    element = _element(node, instance)
    match node:
        case ast.Literal(value=int(value)):
            return value
        case ast.Literal(value=float()) if element:
            return folding.rounded(node.digits, element)
        case ast.Tuple() | ast.Array():
            values = tuple([constant_of(item, instance) for item in node.items])
            return None if None in values else values
        case ast.Block(statements=[]):
            return constant_of(node.tail, instance)
        case ast.If() if meaning is not None:
            return constant_of(node.then if meaning else node.otherwise, instance)
        case ast.Field() | ast.Index():
            base = constant_of(node.base, instance)
            index = meaning if isinstance(node, ast.Field) else constant_of(node.index, instance)
            is_entry = isinstance(base, tuple) and isinstance(index, int) and 0 <= index < len(base)
            return base[index] if is_entry else None
        case ast.Unary(operator="-" | "!") if element:
            value = constant_of(node.operand, instance)
            return None if value is None else folding.unary(node.operator, value, element)
        case ast.Cast() if element:
            value = constant_of(node.operand, instance)
            return None if value is None else folding.cast(value, element)
        case ast.Binary(operator="&&" | "||"):
            first = constant_of(node.lhs, instance)
            is_decided = first is None or first == (node.operator == "||")
            return first if is_decided else constant_of(node.rhs, instance)
        case ast.Binary():
            return _binary(node.operator, [node.lhs, node.rhs], instance)
        case ast.Call() if isinstance(callee := instance.meanings.get(node.callee), Callee):
            if callee.name in folding.INTEGER_OPERATORS and not isinstance(
                callee.target, Definition
            ):
                return _binary(callee.name, node.arguments, instance)
    return None


def _element(node: ast.Node, instance: Instance) -> Element | None:
    kind = terms.follow(instance.types.get(node, terms.ERROR))
    return kind if isinstance(kind, Element) else None


def _binary(symbol: str, operands: list[ast.Node], instance: Instance) -> Any:
    element = _element(operands[0], instance)
    if element is None or (lhs := constant_of(operands[0], instance)) is None:
        return None
    rhs = constant_of(operands[1], instance)
    return None if rhs is None else folding.binary(symbol, lhs, rhs, element)
