"""Takes source as far as verified IR, with nothing but the front end."""

from mlir import ir

from tilery import CompileError, dialect
from tilery.frontend import Program, parse

_DEFAULTS = {"type": "f32", "int": 16, "bool": True}


def emit_all(text, path="kernel.rs", others=(), **generics):
    """The generic IR of every entry. A generic that is not given is 16, `f32` or true."""
    files = [parse(text, path), *(parse(other, "other.rs") for other in others)]
    program, errors = Program(files), []
    with dialect.session():
        module = ir.Module.create()
        for declaration in program.declarations:
            values = {g.name: _DEFAULTS.get(g.kind, (16,) * g.length) for g in declaration.generics}
            try:
                program.emit(module, declaration, declaration.instantiate(values | generics))
            except CompileError as error:
                errors += error.diagnostics
        try:
            dialect.verify(module)
        except CompileError as error:
            raise AssertionError(f"the front end emitted invalid IR:\n{error}") from None
        if errors:
            raise CompileError(errors)
        return str(module)


def errors_in(text, **keywords):
    try:
        emit_all(text, **keywords)
    except CompileError as error:
        return error.diagnostics
    return []


def entry(body, items="", parameters="z: &mut Tensor<i32, {[1]}>, n: i32"):
    return f"{items}\n#[cutile::entry]\nfn kernel({parameters}) {{\n{body}\n}}\n"
