"""An entry as declared in source, before its generics are known. Plain data, so it caches."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.expressions import Expr, Input, evaluate
from tilery.dialect.contract.frozen import frozen
from tilery.dialect.contract.signature import GenericValue, Parameter, ParameterKind, Signature

Pattern: TypeAlias = tuple[Expr, ...]
"""A shape whose entries are numbers, or expressions over `("generic", name[, index])`."""


@frozen
class Generic:
    name: str
    kind: Literal["type", "int", "bool", "array"]
    length: int = 0
    """Of an array."""
    default: GenericValue | None = None
    """Its value if neither the caller nor an argument gives one."""


@frozen
class AssociatedType:
    """An element type that follows from a type generic, as `E::Sum` does from `E`."""

    name: str
    generic: str
    elements: tuple[tuple[str, str], ...]
    """Each type that the generic may be, and what this then is."""
    refusal: Diagnostic
    """Of any other type."""


@frozen
class DeclaredParameter:
    """Like `Parameter`, but shapes are patterns and `element` may name a generic or an
    `AssociatedType`."""

    name: str
    kind: ParameterKind
    element: str
    shape: Pattern = ()
    tile: Pattern | None = None
    map: Pattern | None = None


@frozen
class Declaration:
    module: str
    name: str
    generics: tuple[Generic, ...]
    parameters: tuple[DeclaredParameter, ...]
    text: str
    """The signature as Rust, on one line."""
    location: str
    print_ir: bool = False
    dump_mlir_dir: str | None = None
    errors: tuple[Diagnostic, ...] = ()
    """Why its signature could not be read. Then only its name and its place are known."""
    associated: tuple[AssociatedType, ...] = ()

    def raise_errors(self) -> None:
        if self.errors:
            raise CompileError(self.errors)

    @property
    def path(self) -> str:
        return f"{self.module}::{self.name}"

    def associated_elements(self, generics: Mapping[str, Any]) -> dict[str, str]:
        """Each associated type that these generics decide."""
        return {
            each.name: element
            for each in self.associated
            for value, element in each.elements
            if generics.get(each.generic) == value
        }

    def instantiate(self, generics: Mapping[str, GenericValue]) -> Signature:
        """The signature for these generics, all of them given. It assumes nothing yet."""
        types = {**generics, **self.associated_elements(generics)}
        if refusals := [each.refusal for each in self.associated if each.name not in types]:
            raise CompileError(refusals[:1])
        parameters = tuple(
            Parameter(
                declared.name,
                declared.kind,
                str(types.get(declared.element, declared.element)),
                resolve(declared.shape, generics),
                None if declared.tile is None else resolve(declared.tile, generics),
                None if declared.map is None else resolve(declared.map, generics),
            )
            for declared in self.parameters
        )
        return Signature(self.name, parameters, {g.name: generics[g.name] for g in self.generics})


def resolve(pattern: Pattern, generics: Mapping[str, GenericValue]) -> tuple[int, ...]:
    def read(generic: Input) -> Any:
        value: Any = generics[generic[1]]
        return value[generic[2]] if len(generic) == 3 else value

    return tuple(evaluate(entry, read) for entry in pattern)
