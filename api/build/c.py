"""Prints a library as C, which also compiles as C++."""

import struct
from collections.abc import Iterable, Iterator

from tilery.build import c_support, names
from tilery.build import statements as s
from tilery.build.launchers import Function, Library
from tilery.build.printing import GENERATED, Printer, faults_of, indented, tensor_types
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.expressions import Input
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.elements import Element

_WORDS_PER_LINE = 6
_NATIVE = {"bool": "bool", "f32": "float", "f64": "double"}
_CODES = {"argument": "TILERY_BAD_ARGUMENT", "device": "TILERY_UNSUPPORTED_DEVICE"}


def header(library: Library) -> str:
    names.check_function_names((f.name for f in library.functions), library.name, "c")
    guard = f"TILERY_LIBRARY_{library.name}"
    lines = [f"// {GENERATED}", f"#ifndef {guard}", f"#define {guard}", c_support.TYPES]
    scalars = (p for f in library.functions for p in f.parameters if p.kind == "scalar")
    for element in dict.fromkeys(scalar.element_type for scalar in scalars):
        lines += _bits_type(element) if _number_type(element) is None else []
    for element, rank in tensor_types(library):
        lines += _tensor_type(element, rank)
    lines += ["#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
    for function in library.functions:
        title, *parameters = map(names.comment, function.summary)
        lines += [f"// {title}", *(f"//   {parameter}" for parameter in parameters)]
        lines += [f"TILERY_MUST_CHECK {_FunctionPrinter(function).prototype()};", ""]
    lines += [
        "// Waits for the stream, and reports a check that failed while one of these kernels ran.",
        f"TILERY_MUST_CHECK {_synchronize(library)};",
        *("", "#ifdef __cplusplus", "}", "#endif", "#endif", ""),
    ]
    return "\n".join(lines)


def source(library: Library) -> str:
    """The file that goes with the header."""
    return f'// {GENERATED}\n#include "{library.name}.h"\n{_definitions(library)}'


def whole(library: Library) -> str:
    """The header and the source in one file."""
    return f"{header(library)}\n#ifndef TILERY_DECLARATIONS_ONLY\n{_definitions(library)}#endif\n"


def _definitions(library: Library) -> str:
    prefix = f"tilery_{library.name}"
    lines = [c_support.FUNCTIONS]
    rows = []
    for number, code in enumerate(library.codes):
        lines += _cubin(f"{prefix}_cubin_{number}", code)
        statics = (
            f"{{{_string(name)}, {_string(offset)}, {slot}}}"
            for name, offset, slot in library.statics_of(code)
        )
        faults = map(_string, faults_of(code))
        manifest = code.launch_manifest
        fields = (
            f"{prefix}_cubin_{number}",
            _string(manifest.symbol),
            f"{manifest.threads}, {manifest.shared_bytes}",
            f"{manifest.dependent_launch}, {manifest.clusters is not None}".lower(),
            _table(lines, "char *const", f"{prefix}_faults_{number}", faults),
            _table(lines, "tilery_static", f"{prefix}_statics_{number}", statics),
        )
        rows.append(f"{{{', '.join(fields)}}}")
    codes = _table(lines, "tilery_code", f"{prefix}_codes", rows)
    state = f"{codes}, {len(library.static_slots)}, PTHREAD_MUTEX_INITIALIZER, NULL"
    lines += [f"static tilery_library {prefix}_library = {{{state}}};", ""]
    for function in library.functions:
        lines += _FunctionPrinter(function, f"&{prefix}_library").definition()
    waiting = f"    return tilery_wait(&{prefix}_library, stream);"
    return "\n".join([*lines, f"{_synchronize(library)} {{", waiting, "}", ""])


def _synchronize(library: Library) -> str:
    return f"tilery_status {library.name}_synchronize(tilery_stream stream)"


def _cubin(name: str, code: CompiledKernel) -> list[str]:
    """In words, which a compiler reads several times as fast as bytes."""
    padded = code.cubin + bytes(-len(code.cubin) % 8)
    words = [f"{word:#x}," if word else "0," for (word,) in struct.iter_unpack("<Q", padded)]
    starts = range(0, len(words), _WORDS_PER_LINE)
    rows = ["".join(words[start : start + _WORDS_PER_LINE]) for start in starts]
    return [f"static const uint64_t {name}[] = {{", *rows, "};"]


def _table(lines: list[str], kind: str, name: str, items: Iterable[str]) -> str:
    """Adds an array to the lines, unless it is empty. Returns its address and its length."""
    if rows := indented(f"{item}," for item in items):
        lines += [f"static const {kind} {name}[] = {{", *rows, "};"]
    return f"{name if rows else 'NULL'}, {len(rows)}"


def _string(text: str) -> str:
    """Octal escapes end by themselves, and an escaped `?` starts no trigraph."""
    plain = {byte: chr(byte) for byte in range(0x20, 0x7F) if chr(byte) not in '"\\?'}
    return '"' + "".join(plain.get(byte, f"\\{byte:03o}") for byte in names.readable(text)) + '"'


def _number_type(element: Element) -> str | None:
    if element.is_integer:
        return f"{'u' if element.kind == 'unsigned' else ''}int{8 * element.bytes}_t"
    return _NATIVE.get(element.name)


def _type(parameter: Parameter) -> str:
    element = parameter.element_type
    if parameter.kind == "tensor":
        return f"tilery_{element}_{len(parameter.shape)}d "
    if parameter.kind == "pointer":
        # As in Python, a pointer to bytes may point to anything.
        pointee = None if element.name == "u8" else _number_type(element)
        return f"const {pointee or 'void'} *"
    return f"{_number_type(element) or f'tilery_{element}'} "


def _once(name: str, lines: list[str]) -> list[str]:
    """Several libraries may be included together."""
    return [f"#ifndef {name.upper()}", f"#define {name.upper()}", *lines, "#endif", ""]


def _bits_type(element: Element) -> list[str]:
    name = f"tilery_{element}"
    return _once(name, [f"typedef struct {{ uint{8 * element.bytes}_t bits; }} {name};"])


def _tensor_type(element: Element, rank: int) -> list[str]:
    name, extents = f"tilery_{element}_{rank}d", [f"n{axis}" for axis in range(rank)]
    members = f" int64_t shape[{rank}], strides[{rank}];" if rank else ""
    # Unsigned, so that extents which the launcher will refuse do not overflow first.
    later = (" * ".join(f"(uint64_t){n}" for n in extents[axis + 1 :]) for axis in range(rank))
    strides = ", ".join(f"(int64_t)({product})" if product else "1" for product in later)
    values = f"data, {{{', '.join(extents)}}}, {{{strides}}}" if rank else "data"
    parameters = "".join(f", int64_t {extent}" for extent in extents)
    return _once(
        name,
        [
            f"// A tensor of {element} on the GPU. Its strides count elements.",
            f"typedef struct {{ const void *data;{members} }} {name};",
            "// One that is row-major, with no gaps.",
            f"static inline {name} tilery_dense_{element}_{rank}d(const void *data{parameters}) {{",
            f"    {name} tensor = {{{values}}};",
            "    return tensor;",
            "}",
        ],
    )


class _FunctionPrinter(Printer):
    def __init__(self, function: Function, library: str = "") -> None:
        super().__init__(function, "c")
        self._library = library

    def prototype(self) -> str:
        parameters = (f", {_type(p)}{self.names[p.name]}" for p in self.function.parameters)
        return f"tilery_status {self.function.name}(tilery_stream stream{''.join(parameters)})"

    def definition(self) -> list[str]:
        unused = "".join(f" (void){name};" for name in self.names.values())
        body = [f"(void)stream;{unused}", *self.block(self.function.body)]
        return [f"{self.prototype()} {{", *indented(body), "}", ""]

    def assign(self, result: s.Variable, value: str, is_wide: bool) -> str:
        kind = "tilery_wide" if result.is_wide else "int64_t"
        narrowed = f"(int64_t)({value})" if is_wide and not result.is_wide else value
        return f"const {kind} {result} = {narrowed};"

    def operand(self, operand: s.Operand, is_wide: bool) -> str:
        kind = "tilery_wide" if is_wide else "int64_t"
        if isinstance(operand, s.Variable):
            return str(operand) if operand.is_wide == is_wide else f"({kind}){operand}"
        if abs(operand) >> 63:
            high, low = divmod(operand, 2**63)
            return f"((tilery_wide){high} * ((tilery_wide)1 << 63) + {low})"
        return f"({kind}){operand}"

    def read(self, source: Input, is_wide: bool) -> str:
        if len(source) == 1:
            return f"tilery_here->{source[0]}"
        name, element = self.names[source[1]], self.parameters[source[1]].element_type
        match source:
            case ("address", _) if self.parameters[source[1]].kind == "pointer":
                return f"(int64_t)(uintptr_t){name}"
            case ("address", _):
                return f"(int64_t)(uintptr_t){name}.data"
            case ("extent", _, axis):
                return f"{name}.shape[{axis}]"
            case ("given_stride", _, axis):
                return f"{name}.strides[{axis}]"
        if not element.is_float:
            return name
        return f"tilery_bits_of_{element}({name})" if element.name in _NATIVE else f"{name}.bits"

    def let(self, let: s.Let) -> Iterator[str]:
        operands = [self.operand(operand, let.is_wide) for operand in let.operands]
        if let.operator == "select":
            value = f"{let.operands[0]} ? {operands[1]} : {operands[2]}"
        elif let.operator == "bit_length":
            value = f"tilery_bit_length({operands[0]})"
        elif let.operator == "reachable":
            target, *terms = operands
            yield f"const tilery_wide tilery_terms_{let.result}[] = {{{', '.join(terms)}}};"
            value = f"tilery_reachable({target}, tilery_terms_{let.result}, {len(terms) // 3})"
        else:
            value = f" {(s.INFIX | s.COMPARISONS)[let.operator]} ".join(operands)
        yield self.assign(let.result, value, let.is_wide and let.operator not in s.COMPARISONS)

    def test(self, when: s.When) -> str:
        return f"if ({'' if when.expected else '!'}{when.condition})"

    def refuse(self, refusal: s.Refuse) -> Iterator[str]:
        texts = ", ".join(map(_string, refusal.texts))
        values = "".join(f"{self.operand(value, True)}, " for value in refusal.values)
        yield f"static const char *const tilery_texts[] = {{{texts}, NULL}};"
        yield f"const tilery_wide tilery_values[] = {{{values}0}};"
        yield f"return tilery_refuse({_CODES[refusal.kind]}, tilery_texts, tilery_values);"

    def finish(self) -> str:
        return "return tilery_success();"

    def enter_context(self) -> Iterator[str]:
        yield "tilery_context *tilery_here;"
        yield f"TILERY_TRY(tilery_enter({self._library}, &tilery_here));"

    def launch(self, launch: s.Launch, maps: list[s.MapArgument]) -> Iterator[str]:
        if maps:
            yield f"tilery_tensor_map tilery_maps[{len(maps)}];"
        for number, each in enumerate(maps):
            axes = ", ".join(self._word(part) for axis in each.axes for part in axis)
            yield f"const uint64_t tilery_axes_{number}[] = {{{axes}}};"
            fields = f"{each.data_type}, {each.swizzle}, {self._word(each.address)}"
            shape = f"tilery_axes_{number}, {len(each.axes)}"
            yield f"TILERY_TRY(tilery_encode(&tilery_maps[{number}], {fields}, {shape}));"
        words, places = self.places(launch, "&tilery_words[{}]", "&tilery_maps[{}]")
        if words:
            yield f"uint64_t tilery_words[] = {{{', '.join(map(self._word, words))}}};"
        yield f"void *tilery_arguments[] = {{{', '.join(places or ['NULL'])}}};"
        code = f"{self._library}, tilery_here, {launch.code}"
        sizes = f"(unsigned){launch.ctas}, (unsigned){launch.cluster_size}"
        yield f"return tilery_launch({code}, {sizes}, stream, tilery_arguments);"

    def _word(self, operand: s.Operand) -> str:
        return f"(uint64_t){operand}" if isinstance(operand, s.Variable) else f"{operand % 2**64}u"
