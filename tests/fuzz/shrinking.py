"""Cuts a failing kernel down, by dropping whatever it fails in the same way without."""

import re
from dataclasses import replace


def shrink(case, still_fails):
    previous = None
    while case.lines != previous:
        previous = case.lines
        for start in reversed(range(len(previous))):
            for lines in _smaller(case.lines, start):
                candidate = _without_dead_code(replace(case, lines=lines))
                if candidate.arguments and still_fails(candidate):
                    case = candidate
                    break
    for name in list(case.options):
        candidate = replace(case, options={k: v for k, v in case.options.items() if k != name})
        case = candidate if still_fails(candidate) else case
    return case


def _smaller(lines, start):
    """Versions without the statement that starts on this line."""
    if start >= len(lines) or lines[start].strip().startswith("}"):
        return
    if lines[start].endswith("{"):
        indent = lines[start][: -len(lines[start].lstrip())]
        yield lines[:start] + lines[lines.index(indent + "}", start) + 1 :]
    elif not _is_needed(lines, start):
        yield lines[:start] + lines[start + 1 :]


def _defined(line):
    match = re.match(r"\s*let (?:mut )?(\w+)", line)
    return match and match[1]


def _mentions(lines, name):
    return re.search(rf"\b{name}\b", "\n".join(lines)) is not None


def _is_needed(lines, k):
    name = _defined(lines[k])
    return "_next" in lines[k] or (name and _mentions(lines[k + 1 :], name))


def _without_dead_code(case):
    lines = list(case.lines)
    for k in reversed(range(len(lines))):
        if _defined(lines[k]) and "atomic" not in lines[k] and not _is_needed(lines, k):
            del lines[k]
    used = [argument for argument in case.arguments if _mentions(lines, argument.name)]
    needed = {name for each in used for name in (each.name, getattr(each, "original", None))}
    arguments = [argument for argument in case.arguments if argument.name in needed]
    items = [item for item in case.items if _mentions(lines, re.match(r"static (\w+)", item)[1])]
    return replace(case, lines=lines, arguments=arguments, items=items)
