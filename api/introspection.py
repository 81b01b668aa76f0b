"""What `help`, `inspect.signature` and a notebook's `?` show of a kernel."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from tilery.compilation import Source
from tilery.dialect.contract.declaration import Declaration

if TYPE_CHECKING:
    from inspect import Signature


class Entry(Protocol):
    """A `Kernel`, which imports this module."""

    sources: tuple[Source, ...]
    declaration: Declaration


class OfInstances:
    """A special attribute that each instance works out on demand. The class has `default`."""

    def __init__(self, compute: Callable[[Any], Any], default: Any = None) -> None:
        self._compute, self._default = compute, default

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self._default if instance is None else self._compute(instance)


def documentation(kernel: Entry) -> str:
    """The entry's doc comment, then its signature as written."""
    source, comment = kernel.sources[0], None
    if not source.is_bytecode and not source.is_ir:
        from tilery.frontend.parser.doc_comments import doc_comment
        from tilery.frontend.source import Source

        path, line, column = kernel.declaration.location.rsplit(":", 2)
        text = next(each.text for each in kernel.sources if each.path == path)
        comment = doc_comment(Source(text, path), int(line), int(column))
    return "\n\n".join(filter(None, (comment, kernel.declaration.text)))


def call_signature(kernel: Entry) -> "Signature":
    """The entry's parameters, then the keywords that a call may add."""
    from inspect import Parameter, Signature
    from keyword import iskeyword

    declaration = kernel.declaration
    listed: dict[str, Parameter] = {}

    def add(name: str, kind: Any, **details: Any) -> None:
        # Rust allows names that Python does not, such as `lambda`.
        name = "".join(each if f"_{each}".isidentifier() else "_" for each in name)
        while iskeyword(name) or name in listed or not name.isidentifier():
            name = f"{name}_" if name.isidentifier() else f"_{name}"
        listed[name] = Parameter(name, kind, **details)

    for parameter in declaration.parameters:
        spelled = {
            "tensor": f"&{'mut ' * (parameter.tile is not None)}Tensor<{parameter.element}>",
            "pointer": f"*mut {parameter.element}",
            "scalar": parameter.element,
        }
        add(parameter.name, Parameter.POSITIONAL_OR_KEYWORD, annotation=spelled[parameter.kind])
    for name in (*(generic.name for generic in declaration.generics), "grid", "stream"):
        if name not in listed:
            add(name, Parameter.KEYWORD_ONLY, default=None)
    return Signature(list(listed.values()), return_annotation="Launch")
