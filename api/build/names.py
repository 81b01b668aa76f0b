"""Users' names and text, made safe to stand in generated C and Rust."""

import ctypes
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from tilery.dialect.contract.errors import TileryError

_C = """auto break case char const continue default do double else enum extern float for goto if
    inline int long register restrict return short signed sizeof static struct switch typedef union
    unsigned void volatile while bool true false typeof typeof_unqual asm
    main linux unix errno assert offsetof complex imaginary noreturn stdin stdout stderr"""
_CPP = """alignas alignof and and_eq bitand bitor catch class co_await co_return co_yield compl
    concept const_cast consteval constexpr constinit decltype delete dynamic_cast explicit export
    friend mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public reinterpret_cast requires static_assert static_cast std template this thread_local throw
    try typeid typename using virtual xor xor_eq"""
_RUST = """abstract as async await become box break const continue crate do dyn else enum extern
    false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return
    self Self static struct super trait true try type typeof unsafe unsized use virtual where while
    yield"""
KEYWORDS = {"c": frozenset(f"{_C} {_CPP}".split()), "rust": frozenset(_RUST.split())}

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_OURS = re.compile(r"v\d+|tilery_.*|.*_t|stream")
"""What the generated code and C's headers use for themselves."""


def check_identifier(name: str, what: str) -> None:
    """Raises unless the name can be part of a symbol and of a file's name."""
    if not _IDENTIFIER.fullmatch(name):
        rule = "ASCII letters, digits and `_`, starting with a letter"
        raise TileryError(f"{what} {name!r:.60} must be made of {rule}")


def check_function_names(names: Iterable[str], library: str, language: str) -> None:
    """A function keeps its name exactly, so one that the language cannot take is an error."""
    own = "synchronize" if language == "rust" else f"{library}_synchronize"
    for name in names:
        if not _IDENTIFIER.fullmatch(name):
            reason = "is not an ASCII name that starts with a letter"
        elif name in KEYWORDS[language]:
            reason = "is reserved"
        elif name == own or name.lower().startswith("tilery_"):
            reason = "is used by the generated code"
        elif language == "c" and _is_in_the_c_library(name):
            reason = "would replace the C library's own"
        else:
            continue
        shown = "Rust" if language == "rust" else "C"
        raise TileryError(f"in {shown}, `{name}` {reason}; give the kernel another name")


def _is_in_the_c_library(name: str) -> bool:
    is_drivers = bool(re.match(r"cu(da)?[A-Z]", name))
    return is_drivers or name.endswith("_t") or any(hasattr(each, name) for each in _c_libraries())


@cache
def _c_libraries() -> list[ctypes.CDLL]:
    with suppress(OSError):
        return [ctypes.CDLL("libm.so.6")]  # which brings libc with it
    return []


def parameter_names(names: Iterable[str], language: str) -> dict[str, str]:
    """Each as close to the source's as the language allows. Capitals could be a macro's."""
    chosen: dict[str, str] = {}
    for name in names:
        spelled = re.sub(r"[^a-z0-9_]", "_", name.lower()).strip("_")
        spelled = re.sub(r"_+", "_", spelled) or "argument"
        if not spelled[0].isalpha() or spelled in KEYWORDS[language] or _OURS.fullmatch(spelled):
            spelled = f"the_{spelled}_"
        while spelled in chosen.values():
            spelled += "2"
        chosen[name] = spelled
    return chosen


def comment(text: str) -> str:
    """On one line, and with nothing that could end a comment or join the next line to it."""
    return re.sub(r"[^A-Za-z0-9_ <>=,:&*\[\]?.()-]|(?<=\?)\?", "_", text)


def readable(text: str) -> bytes:
    """A message's UTF-8. Control codes must not reach a terminal, nor a NUL end a C string."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text).encode()
