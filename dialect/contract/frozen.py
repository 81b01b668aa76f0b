"""`@frozen`: as `@dataclass(frozen=True)`, for the classes that every process imports.

`dataclass` compiles six methods for each class, which was a third of the time to a first launch.
Here only `__init__` is compiled.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Fields may have defaults and factories. The class's own methods stay."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work one out, slowly
    declared = fields(dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
    values, shown = attrgetter(*(f.name for f in declared)), [f.name for f in declared if f.repr]

    def equals(self: T, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    def show(self: T) -> str:
        parts = ", ".join([f"{name}={getattr(self, name)!r}" for name in shown])
        return f"{type(self).__qualname__}({parts})"

    methods = {
        "__init__": _initializer(cls),
        "__eq__": equals,
        "__hash__": lambda self: hash(values(self)),
        "__repr__": show,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


def _refuse(_: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _initializer(cls: Any) -> Any:
    scope: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": MISSING}
    parameters, steps = [], []
    for each in fields(cls):
        name = value = each.name
        if each.default_factory is not MISSING:
            scope[f"_new_{name}"] = each.default_factory
            value = f"_new_{name}() if {name} is _MISSING else {name}"
        is_optional = each.default is not MISSING or each.default_factory is not MISSING
        scope[f"_{name}_default"] = each.default
        parameters.append(f"{name}=_{name}_default" if is_optional else name)
        steps.append(f"_set(self, {name!r}, {value})")
    steps += ["self.__post_init__()"] * hasattr(cls, "__post_init__")
    exec(f"def __init__(self, {', '.join(parameters)}): {'; '.join(steps)}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]
