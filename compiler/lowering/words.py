"""Elements as the untyped words that memory instructions and shuffles move."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.emitter import Emitter, register_type
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.registers import as_vector, cast, compare, elements_of, kind_of, llvm
from tilery.dialect.elements import BOOL, Element

_LOW_HALVES = 0x5410
"""As a selector of `prmt`: the low half of each word."""
_THEN_ZEROS = 0x4440
"""As a selector of `prmt` whose second word is 0: one byte, and zeros above it."""


@dataclass(frozen=True)
class Origin:
    """The byte of a word from which a narrow element was taken."""

    word: ir.Value
    byte: Int
    is_upper: bool = False
    """Whether the element is the byte's upper four bits."""


def origin_of(emit: Emitter, value: ir.Value, bits: int = 8) -> Origin | None:
    """Lets an instruction take the element where it lies, so that it is never taken out."""
    found: Origin | None = emit.recall(("origin", value, bits))
    return found


def note_nibbles(emit: Emitter, byte: ir.Value, lower: ir.Value, upper: ir.Value) -> None:
    """Records that these are the halves of the byte."""
    whole = origin_of(emit, byte) or Origin(cast(emit, "zext", byte, "i32"), _number(emit, 0))
    _note(emit, lower, whole, bits=4)
    _note(emit, upper, Origin(whole.word, whole.byte, is_upper=True), bits=4)


def byte_of(emit: Emitter, word: ir.Value, position: Int) -> ir.Value:
    """One byte, whose position may differ between threads."""
    byte = cast(emit, "trunc", permute_bytes(emit, word, word, position), "i8")
    _note(emit, byte, Origin(word, position))
    return byte


def permute_bytes(emit: Emitter, a: ir.Value, b: ir.Value, selector: Int | int) -> ir.Value:
    """Each hex digit of the selector names a byte: 0 to 3 are those of `a`, and 4 to 7 of `b`."""
    chosen = _number(emit, 0).like(selector).value
    return emit.ptx(ptx.PERMUTE_BYTES, ["i32"], a=a, b=b, c=chosen)[0]


def side_by_side(emit: Emitter, first: ir.Value, second: ir.Value, bits: int) -> ir.Value:
    """A word with one value at the bottom of each half, and anything at all above each."""
    a, b = origin_of(emit, first, bits), origin_of(emit, second, bits)
    if a is None or b is None:
        return permute_bytes(emit, _as_word(emit, first), _as_word(emit, second), _LOW_HALVES)
    if a.word == b.word and a.byte.value == b.byte.value and b.is_upper and not a.is_upper:
        byte = permute_bytes(emit, a.word, emit.constant(0, "i32"), a.byte | _THEN_ZEROS)
        # A multiply copies the byte 12 bits up, and leaves the busier unit for logic alone.
        return (Int(emit, byte) * 0x1001).value
    left, right = ((Int(emit, each.word) >> 4 * each.is_upper).value for each in (a, b))
    if left == right and (a.byte.known, b.byte.known) == (0, 2):
        return left
    return permute_bytes(emit, left, right, a.byte | b.byte + 4 << 8)


def _as_word(emit: Emitter, value: ir.Value) -> ir.Value:
    return cast(emit, "trunc" if kind_of(value) == "i64" else "zext", value, "i32")


def _number(emit: Emitter, number: int) -> Int:
    return Int(emit, emit.constant(number, "i32"))


def _note(emit: Emitter, value: ir.Value, origin: Origin, bits: int = 8) -> None:
    emit.shared(("origin", value, bits), lambda: origin)


def word_types(element: Element, count: int) -> list[str]:
    """The registers that hold `count` adjacent elements. A short one leaves high bits unused."""
    size = element.bytes * count
    if element.bytes == 8:
        return ["i64"] * count
    return ["i32"] * max(1, size // 4)


def access_form(element: Element, count: int) -> str:
    """The vector and type suffix of a load or store, such as `.v4.b32`."""
    words = len(word_types(element, count))
    return f"{f'.v{words}' * (words > 1)}.b{element.bytes * count * 8 // words}"


def to_words(emit: Emitter, element: Element, values: Sequence[ir.Value]) -> list[ir.Value]:
    """Adjacent elements, in the registers that `word_types` names."""
    types = word_types(element, len(values))
    each = len(values) // len(types)
    groups = (tuple(values[i : i + each]) for i in range(0, len(values), each))
    return [_pack(emit, element, group, types[0]) for group in groups]


def from_words(
    emit: Emitter, element: Element, words: Sequence[ir.Value], count: int
) -> list[ir.Value]:
    """The `count` elements in these words."""
    return [value for word in words for value in _unpack(emit, element, word, count // len(words))]


def _pack(emit: Emitter, element: Element, group: tuple[ir.Value, ...], word: str) -> ir.Value:
    def pack() -> ir.Value:
        if element.bits == 8 and len(group) == 4 and (gathered := _gather_bytes(emit, group)):
            return gathered
        parts = [cast(emit, "zext", bit, "i8") for bit in group] if element is BOOL else group
        whole = as_vector(emit, *parts) if len(parts) > 1 else parts[0]
        bits = cast(emit, "bitcast", whole, f"i{8 * element.bytes * len(parts)}")
        return cast(emit, "zext", bits, word)

    return emit.shared(("word", group), pack)


def _gather_bytes(emit: Emitter, group: tuple[ir.Value, ...]) -> ir.Value | None:
    """One instruction, if the bytes come from two words at most."""
    origins = [origin_of(emit, value) for value in group]
    known = [each for each in origins if each is not None]
    sources = list(dict.fromkeys(each.word for each in known))
    if len(known) < len(group) or len(sources) > 2:
        return None
    selector = _number(emit, 0)
    for place, each in enumerate(known):
        selector |= each.byte + 4 * sources.index(each.word) << 4 * place
    return permute_bytes(emit, sources[0], sources[-1], selector)


def _unpack(emit: Emitter, element: Element, word: ir.Value, count: int) -> list[ir.Value]:
    stored = "i8" if element is BOOL else register_type(element)
    whole, word = word, cast(emit, "trunc", word, f"i{8 * element.bytes * count}")
    if count > 1:
        parts = elements_of(emit, cast(emit, "bitcast", word, f"vector<{count}x{stored}>"))
    else:
        parts = [cast(emit, "bitcast", word, stored)]
    if element is BOOL:
        return [compare(emit, "ne", part, 0) for part in parts]
    if element.bits == 8:
        for position, part in enumerate(parts):
            _note(emit, part, Origin(whole, _number(emit, position)))
    emit.shared(("word", tuple(parts)), lambda: whole)
    return parts


def shuffle(emit: Emitter, value: ir.Value, kind: str, lane: ir.Value) -> ir.Value:
    """Another lane's `value`: `idx` names the lane, and `bfly` the bits in which it differs."""

    def exchange(word: ir.Value) -> ir.Value:
        operands = (emit.constant(-1, "i32"), word, lane, emit.constant(31, "i32"))
        mode = f"#nvvm<shfl_kind {kind}>"
        return emit.op("nvvm.shfl.sync", kind_of(word), *operands, kind=mode)

    if kind_of(value) in ("i32", "f32"):
        return exchange(value)
    integer = f"i{value.type.width}"
    bits = cast(emit, "bitcast", value, integer)
    moved = exchange(_as_word(emit, bits))
    if integer == "i64":
        low = cast(emit, "zext", moved, "i64")
        high = cast(emit, "zext", exchange(_as_word(emit, llvm(emit, "lshr", bits, 32))), "i64")
        moved = llvm(emit, "or", low, llvm(emit, "shl", high, 32))
    return cast(emit, "bitcast", cast(emit, "trunc", moved, integer), kind_of(value))
