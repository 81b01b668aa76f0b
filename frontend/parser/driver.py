"""Runs the LALR(1) tables, building each node, with its place, as its rule is reduced."""

from functools import cache
from typing import Any

from tilery.dialect.contract.errors import CompileError
from tilery.frontend import limits
from tilery.frontend.parser import building
from tilery.frontend.parser.lexer import tokens
from tilery.frontend.parser.tables import END, tables
from tilery.frontend.source import Place

# Tokens that the lexer may have taken too greedily, as in `Option<Tile<E, S>>`, and what is left
# of each after its first character.
_SPLITS = {">>": ">", ">=": "=", ">>=": ">=", "&&": "&", "||": "|"}
_UNSUPPORTED = {
    "match": ("`match`", "use `if` and `else`"),
    "let": ("`let` inside an expression", None),
    "enum": ("an `enum`", "use integer constants"),
    "_LIFETIME": ("a label", "use a flag to leave an outer loop"),
    "character": ("a character literal", None),
    "macro_rules": ("a macro definition", "use a function; it is inlined"),
    "MACRO": ("a macro in this position", None),
    "..": ("`..` with a side missing", None),
    "?": ("the `?` operator", None),
    **{word: (f"`{word}`", None) for word in ("async", "await", "dyn", "extern", "move", "ref")},
}
# What is expected, by the first of these tokens that could come next.
_CATEGORIES = {
    "!": "an expression",
    "fn": "an item",
    "impl": "a type",
    "_": "a pattern",
    "NAME": "a name",
}


@cache
def _rules() -> list[tuple[Any, ...]]:
    """The rules, with each builder as a function."""
    return [
        (symbol, size, None if name in ("pass", "splice") else getattr(building, name), *rest)
        for symbol, size, name, *rest in tables().rules
    ]


def parse_as(start: str, place: Place) -> Any:
    """Parses a stretch of source as one of the grammar's start symbols."""
    actions, rules, source = tables().actions, _rules(), place.source
    state, accepting = tables().starts[start]
    states, starts, values = [state], [place.start], list[Any]([None])
    stream, consumed = tokens(place), place.start
    kind, text, begin, end = next(stream)
    left_over: str | None = None
    deepest = 4 * limits.NESTING.most
    while state != accepting or kind != END:
        action = actions[state].get(kind)
        if action is None:
            if kind == "_RECORD":
                kind = "{"
            elif kind in _SPLITS and kind[0] in actions[state]:
                kind, text, left_over, end = kind[0], kind[0], _SPLITS[kind], begin + 1
            else:
                raise _unexpected(Place(source, begin, end), kind, states, consumed)
            continue
        if action >= 0:
            states.append(state := action)
            starts.append(begin)
            values.append(text)
            if len(states) > deepest:
                raise limits.NESTING.error(Place(source, begin, end))
            consumed = end
            if left_over:
                kind = text = left_over
                begin, end, left_over = end, end + len(left_over), None
            else:
                kind, text, begin, end = next(stream)
            continue
        symbol, size, build, children, spliced = rules[~action]
        if size == 1 and build is None and symbol[0] != "_":
            states[-1] = state = actions[states[-2]][symbol]
            continue
        base = len(states) - size
        found: list[Any] = []
        for child in children:
            if child not in spliced:
                found.append(None if child is None else values[base + child])
            elif found:
                found += values[base + child]
            else:  # Growing the first list in place keeps long lists linear.
                found = values[base + child]
        first = starts[base] if size else begin
        if build is not None:
            value = build(Place(source, first, max(first, consumed)), *found)
        else:
            value = found if symbol[0] == "_" else found[0]
        state = actions[states[base - 1]][symbol]
        if size == 1:
            states[-1], values[-1] = state, value
        else:
            states[base:], starts[base:], values[base:] = (state,), (first,), (value,)
    return values[-1]


def _accepts(states: list[int], kind: str) -> bool:
    """Whether the token would be shifted. LALR's lookahead sets alone overstate that."""
    actions, stack = tables().actions, states.copy()
    while (action := actions[stack[-1]].get(kind)) is not None and action < 0:
        symbol, size = tables().rules[~action][:2]
        del stack[len(stack) - size :]
        stack.append(actions[stack[-1]][symbol])
    return action is not None


def _unexpected(place: Place, kind: str, states: list[int], consumed: int) -> CompileError:
    expected = next(
        (words for first, words in _CATEGORIES.items() if _accepts(states, first)), None
    )
    refused = _UNSUPPORTED.get(place.text if kind == "other" else kind)
    # After a missing `;`, a `let` or a macro is only the start of the next statement.
    if refused and (expected or kind not in ("let", "MACRO")):
        return place.unsupported(*refused)
    found = "the end of the code" if kind == END else f"`{place.text.splitlines()[0][:40]}`"
    marks = [f"`{mark}`" for mark in (*";,)]}:=>{(", "in") if _accepts(states, mark)]
    if "`;`" in marks and not expected and "\n" in place.source.text[consumed : place.start]:
        gap, also = Place(place.source, consumed, consumed), [place.label("before this")]
        return gap.error("E0001", f"expected `;`, found {found}", "add `;` here", also)
    if expected is None and _accepts(states, "OPERATOR"):
        marks = [mark for mark in marks if mark not in ("`=`", "`>`", "`(`")] + ["an operator"]
    expected = expected or " or ".join(filter(None, (", ".join(marks[:-1]), *marks[-1:])))
    message = f"expected {expected}, found {found}" if expected else f"unexpected {found}"
    return place.error("E0001", message)
