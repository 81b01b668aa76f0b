"""The readable form, as people edit it. lit_tests/cli/readable.tile has its round trip."""

import math
import subprocess
import sys
from dataclasses import fields

import pytest
from mlir import ir

import tilery
from tilery import dialect
from tilery.dialect import Parameter, Signature, builder, tile
from tilery.dialect.definition import OPS
from tilery.dialect.elements import F64
from tilery.dialect.kernel import kernels_in
from tilery.dialect.parsing import parse_module
from tilery.dialect.printer import print_module
from tilery.dialect.types import scalar


def reprinted(text):
    with dialect.session():
        return print_module(parse_module(text))


def kernel(body="", header=""):
    return f"kernel @k\n  param n: i32\n  param x: &tensor<?xf32>\n{header}\n{{\n{body}\n}}\n"


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        (kernel("%y = adddi %n, %n"), "6:6", "did you mean `addi`"),
        (kernel("%y = addi %n, %m"), "6:15", "no value `%m`"),
        (kernel("%y = addf %n, %n"), "6:6", "does not take i32"),
        (kernel("%y = addi %n, %n : f32"), "6:6", "expected i32"),
        (kernel("%y = addi %n : i32"), "6:6", "exactly 2 operands"),
        (kernel("%n = addi %n, %n"), "6:1", "defined twice"),
        (kernel("addi %n, %n"), "6:1", "1 result, not 0"),
        (kernel("%y = divi %n, %n unsined"), "6:18", "did you mean `unsigned`"),
        (kernel("%y = iota"), "6:6", "type must be given"),
        (kernel("%y = iota : tile<48xi32>"), "6:18", "power of two"),
        (kernel("%y = iota : tile<32xu32>"), "6:18", "integers have no sign"),
        (kernel("%y = iota : tile<32xi32, #none>"), "6:26", "no layout"),
        (kernel("%y = constant 99999999999999999999 : i64"), "6:15", "64-bit"),
        (kernel('print text="\\q"'), "6:12", "invalid escape"),
        (kernel("%c = cmpi %n, %n equal\nif %c {\n%y = negi %n\n}\n%z = negi %y"), "10:11", "`%y`"),
        (kernel("%r = for %i = %n to %n step %n carrying(%a = %n) {\n}"), "6:6", "scf.for"),
        (kernel("yield"), "6:1", "ends with `return`"),
        (kernel(header="given x % 4 == 0"), "4:7", "cannot be assumed"),
        (kernel(header="given n < 4"), "4:7", "any other condition is a `check`"),
        (kernel(header="given stride(x, 0) == 2"), "4:7", "cannot be assumed"),
        (kernel(header='check extent(y, 0) == 1 else ""'), "4:14", "no parameter `y`"),
        (kernel(header='check extnt(x, 0) == 1 else ""'), "4:7", "did you mean `extent`"),
        (kernel(header='check extent(x, 1) == 1 else ""'), "4:7", "no such"),
        (kernel(header='check grid() == 1 else ""'), "4:7", "no such"),
        (kernel(header='check min(n) else ""'), "4:7", "cannot take 1"),
        (kernel(header="param n: f32"), "4:7", "two parameters"),
        (kernel(header="set wraps=4"), "1:9", "did you mean `warps`"),
        (kernel(header="set warps=3"), "1:9", "power of two"),
        (kernel(header="set stages=deep"), "1:9", "`stages`"),
        (kernel() + kernel(), "8:9", "redefinition"),
        (kernel()[:-2], "7:1", "the end of the file"),
        (kernel("%c = cmpi %n, %n equal\n" + "if %c {\n" * 500), "206:8", "nests deeper"),
        (kernel(header="check " + "(" * 10_000), "4:135", "nests deeper"),
        (kernel(header="check 1" + " + 1" * 10_000), "4:267", "nests deeper"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_mistake_is_located(text, place, message):
    with pytest.raises(tilery.CompileError) as caught:
        tilery.compile_ir(text, "sm_80")
    assert f"--> <ir>:{place}\n" in str(caught.value)
    assert message in str(caught.value)


def test_layout_on_the_page_does_not_matter():
    plain = kernel("%y = addi %n, %n : i32\n%z = constant 0.10000000149011612 : f32")
    loose = kernel("\t%y = addi %n,  // 合計\n\n\t\t%n\n%z = constant 0.1 : f32")
    assert reprinted(f"// first\n{loose}".replace("\n", "\r\n")) == reprinted(plain)


def test_operators_bind_as_in_rust():
    text = reprinted(kernel(header='check n + 2 * n << 1 >= n - 1 - n else ""'))
    assert "check ((n - 1) - n) <= ((n + (2 * n)) << 1) else" in text


def test_any_name_text_or_number_survives():
    message, numbers = '["add", 1, 2]\\ \t\0 "// é', [-0.0, 5e-324, 1e300, -math.inf, -math.nan]
    signature = Signature("my kernel", (Parameter("a b", "tensor", "f32", (-1,), unit_axes=(0,)),))
    with dialect.session():
        module = ir.Module.create()
        with dialect.build_kernel(module, signature):
            for number in numbers:
                tile.CONSTANT(result=scalar(F64), value=number)
            tile.ASSERT(builder.boolean(True), message=message)
        assert str(parse_module(print_module(module))) == str(module)


def test_every_flag_of_every_kind_of_parameter_survives():
    flags = [field.name for field in fields(Parameter) if field.default is False]
    unsuited = {"scalar": ["disjoint"], "pointer": ["regular", "is_one"], "tensor": ["is_one"]}
    parameters = tuple(
        Parameter(f"{kind}_{flag}", kind, "i32", (-1,) * (kind == "tensor"), **{flag: True})
        for kind in unsuited
        for flag in flags
        if flag not in unsuited[kind]
    )
    with dialect.session():
        module = ir.Module.create()
        with dialect.build_kernel(module, Signature("k", parameters)):
            pass
        (parsed,) = kernels_in(parse_module(print_module(module)))
        assert parsed.signature.parameters == parameters


def test_a_loop_keeps_the_names_of_its_variables():
    source = """
        #[cutile::entry()]
        fn powers(z: &mut Tensor<f32, {[64]}>, count: i32) {
            let (mut größe, base) = (z.load(), z.load());
            for trip in 0..count { größe = größe * base; }
            z.store(größe);
        }
    """
    text = tilery.loads(source).powers.compile().ir("tile")
    assert "%größe_1 = for %trip = " in text
    assert "%größe_3 = mulf %größe_2, " in text


def test_no_op_of_the_table_has_a_name_that_the_form_keeps_for_itself():
    with dialect.session():
        names = {row.name for row in OPS.values()}
    assert not names & {"for", "if", "while", "yield", "condition", "return"}


def test_block_ops_parse_before_the_compiler_is_imported():
    script = (
        "from tilery import dialect\n"
        "from tilery.dialect.parsing import parse_module\n"
        "with dialect.session(): parse_module('kernel @k {\\n barrier \\n}')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
