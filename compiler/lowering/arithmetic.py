"""Lowers the elementwise ops: from a thread's registers of each operand to those of the result."""

from mlir import ir

from tilery.compiler.lowering import arithmetic_integers, conversions
from tilery.compiler.lowering.arithmetic_floats import Columns, lower_float
from tilery.compiler.lowering.emitter import Emitter, register_type
from tilery.compiler.lowering.registers import cast, compare, select
from tilery.dialect import tile
from tilery.dialect.definition import Attributes, OpDef
from tilery.dialect.elements import Element


def lower_elementwise(
    emit: Emitter,
    row: OpDef,
    attributes: Attributes,
    source: Element,
    result: Element,
    columns: Columns,
) -> list[ir.Value]:
    """`columns[k]` holds the registers of operand `k`, and `source` is the last one's element.

    Neighbours share an instruction where there is a packed one, so list elements that are adjacent
    in memory together.
    """
    if rule := arithmetic_integers.RULES.get(row.name):
        return [rule(emit, attributes, *lane) for lane in zip(*columns)]
    values, unsigned = columns[0], attributes.get("unsigned", False)
    rounding, kind = attributes.get("rounding", ""), register_type(result)
    match row:
        case tile.INT_TO_PTR | tile.PTR_TO_INT | tile.BITCAST:
            return [cast(emit, "bitcast", value, kind) for value in values]
        case tile.CUSTOM:
            from tilery.compiler.lowering.custom import lower_custom

            return lower_custom(emit, attributes, list(zip(*columns)))
        case tile.SELECT:
            return [select(emit, *lane) for lane in zip(*columns)]
        case tile.CMPF:
            relation = arithmetic_integers.RELATIONS[attributes["predicate"]]
            predicate = ("u" if attributes["unordered"] else "o") + relation
            return [compare(emit, predicate, *lane) for lane in zip(*columns)]
        case tile.EXTI:
            return [conversions.extend(emit, value, source, kind, unsigned) for value in values]
        case tile.TRUNCI:
            return [conversions.truncate(emit, value, result) for value in values]
        case tile.FTOF:
            return conversions.float_to_float(emit, values, source, result, rounding)
        case tile.ITOF:
            return conversions.integer_to_float(emit, values, source, result, unsigned, rounding)
        case tile.FTOI:
            return conversions.float_to_integer(emit, values, source, result, unsigned, rounding)
    return lower_float(emit, row.name, attributes, source, columns)
