"""Types, and the constants inside them, as terms that unify.

`Tile<f32, {[64, N]}>` is `Type("Tile", (F32, Type("dims", (64, n))))`, where `n` is a `Var`
until something decides it. A rule that cannot apply yet waits on its variables, and runs the
moment the last is bound, so a later use can decide an earlier type at no extra cost.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from tilery.dialect import elements as el
from tilery.dialect.elements import ELEMENTS, Element
from tilery.frontend import limits
from tilery.frontend.source import Place

USIZE = Element("usize", "unsigned", 64, "i64", "uint64")
SCALARS = {**ELEMENTS, "usize": USIZE}


class Family(NamedTuple):
    """What a variable may become: elements, types by their names, or `int` or `bool` constants."""

    description: str
    members: frozenset[Element | str]


def _family(description: str, accepts: Callable[[Element], bool]) -> Family:
    return Family(description, frozenset(e for e in SCALARS.values() if accepts(e)))


def _computes(element: Element) -> bool:
    narrow = element.is_float and (element.bits < 16 or element is el.TF32)
    return not narrow and element not in (el.I4, el.F4E2M1FNX2)


FAMILIES = {
    "ElementType": _family("an element type", lambda _: True),
    "Number": _family("an integer or float", lambda e: _computes(e) and e is not el.BOOL),
    "Ordered": _family("an integer, float or `bool`", _computes),
    "Float": _family("a float of 16, 32 or 64 bits", lambda e: _computes(e) and e.is_float),
    "AnyFloat": _family("a float", lambda e: e.is_float),
    "Integer": _family("an integer", lambda e: _computes(e) and e.is_integer),
    "AnyInteger": _family("an integer or `bool`", lambda e: not e.is_float),
    "Bits": _family("an integer or `bool`", lambda e: _computes(e) and not e.is_float),
    "Signed": _family(
        "a signed integer or float", lambda e: _computes(e) and e.kind in ("signed", "float")
    ),
    "Byte": _family("a byte", lambda e: e.bits == 8 and e.is_integer),
    "Pointer": Family("a pointer", frozenset({"*mut", "*const"})),
}
SHAPES = Family("a shape", frozenset({"dims"}))
NUMBERS = Family("an integer constant", frozenset({"int"}))
FLAGS = Family("`true` or `false`", frozenset({"bool"}))


class Var:
    __slots__ = ("bound", "family", "waiting", "weight")

    def __init__(self, family: Family | None = None) -> None:
        self.bound: Term | None = None
        self.family = family
        self.waiting: list[Callable[[], None]] = []
        self.weight = 0
        """Grows with how deep, and how often, it lies in types that binding it would enlarge."""


class Type(NamedTuple):
    name: str
    arguments: tuple[Any, ...] = ()
    item: Any = None
    """The definition of a user's struct; or, in an entry's declaration, a generic's name."""


Term: TypeAlias = Var | Type | Element | int

UNIT, NEVER, TOKEN, STRING = Type("tuple"), Type("!"), Type("Token"), Type("str")
ERROR = Type("{error}")
"""The type of a faulty expression. It agrees with everything, so a mistake is reported once."""

REFERENCES = ("&", "&mut")
POINTERS = ("*mut", "*const")


def dims(entries: Iterable[Term]) -> Type:
    return Type("dims", tuple(entries))


def follow(term: Term) -> Term:
    root = term
    while type(root) is Var and root.bound is not None:
        root = root.bound
    while term is not root and type(term) is Var and term.bound is not None:
        term.bound, term = root, term.bound
    return root


def resolve(term: Term) -> Any:
    """The term with every bound variable replaced."""
    term = follow(term)
    if type(term) is Type and term.arguments:
        return Type(term.name, tuple([resolve(part) for part in term.arguments]), term.item)
    return term


def parts(*terms: Term) -> Iterator[Term]:
    pending = list(terms)
    while pending:
        term = follow(pending.pop())
        yield term
        if type(term) is Type:
            pending += term.arguments


def first_unknown(*terms: Term) -> Var | None:
    return next((part for part in parts(*terms) if type(part) is Var), None)


def has_error(*terms: Term) -> bool:
    return any(part == ERROR for part in parts(*terms))


def check_size(term: Term, place: Place) -> None:
    """Types share their parts, so a short program can build an exponential one."""
    pending, count = [(term, 1)], 0
    while pending:
        part, copies = pending.pop()
        count += 1
        limits.TYPE_SIZE.enforce(max(count, copies), place)
        if type(part := follow(part)) is Type:
            length = follow(part.arguments[1]) if part.name == "array" else 1
            copies *= length if isinstance(length, int) else 1
            pending += [(inner, copies) for inner in part.arguments]


def head(term: Term) -> str:
    """The name of a `Type`; `scalar` for what is or must become an element; else empty."""
    term = follow(term)
    if type(term) is Type:
        return term.name
    if type(term) is Var:
        is_scalar = term.family and type(next(iter(term.family.members))) is Element
        return "scalar" if is_scalar else ""
    return "scalar" if type(term) is Element else ""


def arguments(term: Term) -> tuple[Any, ...]:
    term = follow(term)
    return term.arguments if type(term) is Type else ()


def referent(term: Term) -> Term:
    while head(term) in REFERENCES:
        term = arguments(term)[0]
    return follow(term)


def is_read_only(term: Term) -> bool:
    """Whether a shared reference lies on the way to its referent."""
    while head(term) == "&mut":
        term = arguments(term)[0]
    return head(term) == "&"


def could_match(a: Term, b: Term) -> bool:
    """Whether the two might unify. It binds nothing."""
    a, b = follow(a), follow(b)
    if type(b) is Var:
        a, b = b, a
    if type(a) is Var:
        return _admits(a.family, b)
    if type(a) is Type and type(b) is Type and _same_head(a, b):
        return all([could_match(x, y) for x, y in zip(a.arguments, b.arguments)])  # noqa: C419
    return a == b


def _same_head(a: Type, b: Type) -> bool:
    return a.name == b.name and a.item is b.item and len(a.arguments) == len(b.arguments)


def _admits(family: Family | None, term: Term) -> bool:
    if family is None or term == ERROR:
        return True
    if type(term) is Var:
        return term.family is None or not family.members.isdisjoint(term.family.members)
    if isinstance(term, int):
        return type(term).__name__ in family.members
    return (term.name if type(term) is Type else term) in family.members


class Unifier:
    def __init__(self, run: Callable[[Callable[[], None]], None], place: Place) -> None:
        """`run` calls a rule that has stopped waiting, and reports what it raises."""
        self._run = run
        self._ready: deque[Callable[[], None]] = deque()
        self._draining = False
        self._place = place

    def unify(self, a: Term, b: Term) -> bool:
        agreed = self._unify(a, b)
        if self._ready and not self._draining:
            self._draining = True
            while self._ready:
                self._run(self._ready.popleft())
            self._draining = False
        return agreed

    def when_known(self, terms: list[Term], rule: Callable[[], None]) -> None:
        """Runs the rule once the terms hold no unknowns, unless they hold an error."""
        if unknown := first_unknown(*terms):
            unknown.waiting.append(lambda: self.when_known(terms, rule))
        elif not has_error(*terms):
            rule()

    def _unify(self, a: Term, b: Term) -> bool:
        a, b = follow(a), follow(b)
        if a is b:
            return True
        if type(a) is Var:
            return self._bind(a, b)
        if type(b) is Var:
            return self._bind(b, a)
        if type(a) is Type and type(b) is Type and _same_head(a, b):
            agreed = True
            for x, y in zip(a.arguments, b.arguments):
                agreed = agreed and self._unify(x, y)
            return agreed
        return a == b or ERROR in (a, b)

    def _bind(self, variable: Var, term: Term) -> bool:
        if not _admits(variable.family, term):
            return False
        if type(term) is Var:
            term.family = _narrower(variable.family, term.family)
            if len(term.waiting) < len(variable.waiting):
                term.waiting, variable.waiting = variable.waiting, term.waiting
            term.waiting += variable.waiting
            term.weight += variable.weight
        else:
            for count, part in enumerate(parts(term) if type(term) is Type else ()):
                limits.TYPE_SIZE.enforce(count, self._place)
                if part is variable:
                    return False
                if type(part) is Var and part.family is None:
                    part.weight += variable.weight + 1
                    limits.TYPE_SIZE.enforce(part.weight, self._place)
            self._ready += variable.waiting
        variable.bound = term
        return True


def _narrower(a: Family | None, b: Family | None) -> Family | None:
    if a is None or b is None:
        return a or b
    members = a.members & b.members
    known = (family for family in (b, a, *FAMILIES.values()) if family.members == members)
    return next(known, Family(min(a, b, key=lambda f: len(f.members)).description, members))


def show(term: Term) -> str:
    """The term as it is written in source."""
    term = follow(term)
    if type(term) is Var:
        members = term.family.members if term.family else {""}
        kinds = (("{integer}", "Integer"), ("{float}", "AnyFloat"))
        return next((shown for shown, name in kinds if members <= FAMILIES[name].members), "_")
    if type(term) is not Type:
        return str(term).lower()
    if type(term.item) is tuple:
        return str(term.item[0])
    name, shown = term.name, [show(part) for part in term.arguments]
    listed = ", ".join(shown)
    match name:
        case "dims":
            return f"{{[{listed}]}}"
        case "tuple":
            return f"({listed}{',' * (len(shown) == 1)})"
        case "array" | "slice":
            return f"[{'; '.join(shown)}]"
        case "fn":
            return f"fn({', '.join(shown[:-1])}) -> {shown[-1]}"
        case "&" | "&mut" | "*mut" | "*const":
            return f"{name}{' ' * (name != '&')}{listed}"
    return f"{name}<{listed}>" if shown else name
