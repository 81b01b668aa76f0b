"""Prints a library as one Rust file, for `mod` or `include!`."""

from collections.abc import Iterator

from tilery.build import names, rust_support
from tilery.build import statements as s
from tilery.build.launchers import Function, Library
from tilery.build.printing import GENERATED, Printer, faults_of, indented
from tilery.compiled import CompiledKernel
from tilery.dialect.contract.expressions import Input
from tilery.dialect.contract.signature import Parameter
from tilery.dialect.elements import ELEMENTS, Element

_NATIVE = ("bool", "f32", "f64", *(f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)))
_KINDS = {"argument": "BadArgument", "device": "UnsupportedDevice"}
_BYTES_PER_LINE = 64
_ESCAPED = [
    chr(b) if 0x20 < b < 0x7F and chr(b) not in '"\\' else f"\\x{b:02x}" for b in range(256)
]
_ESCAPED[0] = "\\0"
_ALLOWED = (
    "dead_code, non_snake_case, unused_variables, clashing_extern_declarations,"
    " clippy::all, clippy::pedantic"
)
"""A program need not call every kernel, and may declare the driver's functions in its own way."""


def source(library: Library) -> str:
    names.check_function_names((f.name for f in library.functions), library.name, "rust")
    items = rust_support.TYPES.splitlines()
    for element in ELEMENTS.values():
        items += [] if element.name in _NATIVE else _bits_type(element)
    for function in library.functions:
        items += _FunctionPrinter(function).definition()
    items += [
        "",
        "/// Waits for the stream, and reports a check that failed while one of these kernels ran.",
        *_safety("The stream must be null, or alive."),
        "pub unsafe fn synchronize(stream: Stream) -> Result<(), Error> {",
        "    unsafe { tilery_support::wait(stream) }",
        "}",
        "",
    ]
    codes = [line for code in library.codes for line in _code(library, code)]
    support = [*rust_support.FUNCTIONS.splitlines(), "", "static CODES: &[Code] = &[", *codes, "];"]
    support.append(f"const SLOT_COUNT: usize = {len(library.static_slots)};")
    items += ["mod tilery_support {", *indented(support[1:]), "}"]
    lines = [
        f"// {GENERATED}",
        "#[allow(unused_imports)]",
        "pub use self::tilery_generated::*;",
        "",
    ]
    lines += ["#[rustfmt::skip]", f"#[allow({_ALLOWED})]", "mod tilery_generated {"]
    return "\n".join([*lines, *indented(items[1:]), "}", ""])


def _safety(duty: str) -> list[str]:
    return ["///", "/// # Safety", f"/// {duty}"]


def _element_type(element: Element) -> str:
    return element.name if element.name in _NATIVE else element.name.capitalize()


def _bits_type(element: Element) -> list[str]:
    kind = f"{'i' if element.kind == 'signed' else 'u'}{8 * element.bytes}"
    return [
        "",
        f"/// The element type `{element}`, as its bits.",
        "#[derive(Clone, Copy, Debug)]",
        f"pub struct {_element_type(element)}(pub {kind});",
    ]


def _type(parameter: Parameter) -> str:
    element = _element_type(parameter.element_type)
    if parameter.kind == "tensor":
        return f"Tensor<{element}, {len(parameter.shape)}>"
    return f"Pointer<{element}>" if parameter.kind == "pointer" else element


def _code(library: Library, code: CompiledKernel) -> list[str]:
    manifest, cubin = code.launch_manifest, code.cubin
    starts = range(0, len(cubin), _BYTES_PER_LINE)
    rows = [_escaped(cubin[start : start + _BYTES_PER_LINE]) + "\\" for start in starts]
    statics = (
        f"Static {{ symbol: {_symbol(name)}, offset_symbol: {_symbol(offset)}, slot: {slot} }}"
        for name, offset, slot in library.statics_of(code)
    )
    fields = [
        f"symbol: {_symbol(manifest.symbol)},",
        f"statics: &[{', '.join(statics)}],",
        f"threads: {manifest.threads},",
        f"shared_bytes: {manifest.shared_bytes},",
        f"dependent_launch: {str(manifest.dependent_launch).lower()},",
        f"has_clusters: {str(manifest.clusters is not None).lower()},",
        f"faults: &[{', '.join(map(_string, faults_of(code)))}],",
        'cubin: &Cubin(*b"\\',
    ]
    return indented(["Code {", *indented([*fields, *rows, '"),']), "},"])


def _symbol(name: str) -> str:
    return f'b"{_escaped(name.encode())}\\0"'


def _escaped(data: bytes) -> str:
    return "".join(map(_ESCAPED.__getitem__, data))


def _string(text: str) -> str:
    characters = names.readable(text).decode()
    plain = (c if " " <= c <= "~" and c not in '"\\' else f"\\u{{{ord(c):x}}}" for c in characters)
    return f'"{"".join(plain)}"'


class _FunctionPrinter(Printer):
    def __init__(self, function: Function) -> None:
        super().__init__(function, "rust")

    def definition(self) -> list[str]:
        function = self.function
        title, *described = map(names.comment, function.summary)
        parameters = "".join(f", {self.names[p.name]}: {_type(p)}" for p in function.parameters)
        return [
            *("", f"/// Launches `{title}`.", "///"),
            *(f"/// - `{parameter}`" for parameter in described),
            *_safety("The stream and the memory must be the current context's, and outlive it."),
            f"pub unsafe fn {function.name}(stream: Stream{parameters}) -> Result<(), Error> {{",
            *indented(self.block(function.body)),
            "}",
        ]

    def assign(self, result: s.Variable, value: str, is_wide: bool) -> str:
        narrowed = f"({value}) as i64" if is_wide and not result.is_wide else value
        return f"let {result}: {_integer(result.is_wide)} = {narrowed};"

    def operand(self, operand: s.Operand, is_wide: bool) -> str:
        if not isinstance(operand, s.Variable):
            return f"{operand}{_integer(is_wide)}"
        return str(operand) if operand.is_wide == is_wide else f"({operand} as {_integer(is_wide)})"

    def read(self, source: Input, is_wide: bool) -> str:
        if len(source) == 1:
            return f"tilery_here.{source[0]}"
        name, element = self.names[source[1]], self.parameters[source[1]].element_type
        match source:
            case ("address", _):
                value = f"{name}.address"
            case ("extent", _, axis):
                value = f"{name}.shape[{axis}]"
            case ("given_stride", _, axis):
                value = f"{name}.strides[{axis}]"
            case _ if element.name in _NATIVE:
                value = f"{name}.to_bits()" if element.is_float else name
            case _:
                value = f"{name}.0"
        return f"{value} as {_integer(is_wide)}"

    def let(self, let: s.Let) -> Iterator[str]:
        operands = [self.operand(operand, let.is_wide) for operand in let.operands]
        bare = [_bare(operand) for operand in operands]
        if let.operator in s.COMPARISONS:
            comparison = f" {s.COMPARISONS[let.operator]} ".join(operands)
            yield self.assign(let.result, f"({comparison}).into()", False)
            return
        if let.operator == "select":
            value = f"if {let.operands[0]} != 0 {{ {bare[1]} }} else {{ {bare[2]} }}"
        elif let.operator == "bit_length":
            value = f"tilery_support::bit_length({bare[0]})"
        elif let.operator == "reachable":
            value = f"tilery_support::reachable({bare[0]}, &[{', '.join(bare[1:])}])"
        else:
            value = f" {s.INFIX[let.operator]} ".join(operands)
        yield self.assign(let.result, value, let.is_wide)

    def test(self, when: s.When) -> str:
        return f"if {when.condition} {'!=' if when.expected else '=='} 0"

    def refuse(self, refusal: s.Refuse) -> Iterator[str]:
        texts = ", ".join(map(_string, refusal.texts))
        values = ", ".join(_bare(self.operand(value, True)) for value in refusal.values)
        kind = f"ErrorKind::{_KINDS[refusal.kind]}"
        yield f"return tilery_support::refuse({kind}, &[{texts}], &[{values}]);"

    def finish(self) -> str:
        return "return Ok(());"

    def enter_context(self) -> Iterator[str]:
        yield "let tilery_here = tilery_support::enter()?;"

    def launch(self, launch: s.Launch, maps: list[s.MapArgument]) -> Iterator[str]:
        for number, each in enumerate(maps):
            axes = ", ".join(f"[{', '.join(map(_word, axis))}]" for axis in each.axes)
            fields = f"{each.data_type}, {each.swizzle}, {_word(each.address)}, &[{axes}]"
            yield f"let tilery_map_{number} = tilery_support::encode({fields})?;"
        words, places = self.places(launch, "&tilery_words[{}]", "&tilery_map_{}")
        yield f"let tilery_words: [u64; {len(words)}] = [{', '.join(map(_word, words))}];"
        pointers = ", ".join(f"tilery_support::place({place})" for place in places)
        yield f"let tilery_arguments = [{pointers}];"
        sizes = f"{launch.ctas} as u32, {launch.cluster_size} as u32"
        passed = f"{launch.code}, {sizes}, stream, &tilery_arguments"
        yield f"return unsafe {{ tilery_here.launch({passed}) }};"


def _integer(is_wide: bool) -> str:
    return "i128" if is_wide else "i64"


def _bare(operand: str) -> str:
    """Rust warns of parentheses that are not needed."""
    return operand.removeprefix("(").removesuffix(")")


def _word(operand: s.Operand) -> str:
    return f"{operand} as u64" if isinstance(operand, s.Variable) else str(operand % 2**64)
