"""What `with_options` takes: checked when it is given, and set on a kernel when that compiles."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tilery.dialect.contract.errors import ArgumentError, CompileError, Diagnostic
from tilery.runtime.arguments import as_integers

if TYPE_CHECKING:
    from tilery.compiler.pass_manager import Pass
    from tilery.dialect import Kernel

_LARGEST_COUNTS = {"stages": 64, "resident_ctas": 32}
"""Options that several passes read, so that none of them checks the value."""


class Passes(tuple["Pass", ...]):
    """The option `passes`. Functions have no contents to compare, so it goes by their identity."""

    @classmethod
    def checked(cls, given: Any) -> "Passes":
        from tilery.compiler import Pass

        listed = [given] if isinstance(given, Pass) else given
        if not isinstance(listed, list | tuple) or not all(isinstance(x, Pass) for x in listed):
            raise ArgumentError.expected("a list of `compiler.Pass` for `passes`", given)
        return cls(listed)

    def __repr__(self) -> str:
        return f"[{', '.join(f'<Pass {step.name} at {id(step):#x}>' for step in self)}]"


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """In a fixed order, and without those that are None."""
    return {k: _option_value(k, options[k]) for k in sorted(options) if options[k] is not None}


def _option_value(name: str, value: Any) -> int | tuple[int, ...] | Passes:
    if name == "passes":
        return Passes.checked(value)
    try:
        numbers = as_integers(value)
    except TypeError:
        numbers = ()
    if not numbers or not all(0 <= number < 2**31 for number in numbers):
        message = f"option `{name}` must be a whole number, or a tuple of them, not {value!r:.40}"
        raise CompileError(Diagnostic("E0800", message))
    return numbers if len(numbers) > 1 else numbers[0]


def set_options(kernel: "Kernel", options: dict[str, Any]) -> None:
    from tilery.compiler import OPTIONS

    for name, value in options.items():
        if isinstance(value, Passes):
            continue
        if name not in OPTIONS:
            known = f"the options are {', '.join(OPTIONS)}"
            raise CompileError(Diagnostic("E0800", f"there is no option `{name}`", help=known))
        if fault := option_fault(name, value):
            raise CompileError(Diagnostic("E0811", fault))
        kernel.set(name, value)


def option_fault(name: str, value: Any) -> str | None:
    """What is wrong with the value of an option, as far as no one pass checks it."""
    if not isinstance(value, int | tuple if name == "pack" else int):
        return f"`{name}` is {value}, but takes one number"
    if name in _LARGEST_COUNTS and not 1 <= value <= _LARGEST_COUNTS[name]:
        return f"`{name}` is {value}, not a number from 1 to {_LARGEST_COUNTS[name]}"
    return None
