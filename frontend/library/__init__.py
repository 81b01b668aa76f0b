"""The standard library, which is written in the kernel language.

Kernels see each `pub` function and struct by its bare name, unless they define that name
themselves. The files are parsed only when a kernel first uses one.
"""

import re
from functools import cache
from pathlib import Path

from tilery.frontend.names import Crate, Definition

TOPICS = ("shapes", "activations", "sorting", "random", "softmax")
"""The files, in the order of the language reference. Each holds the module of its name."""

_EXPORT = re.compile(r"^    pub (?:fn|struct) (\w+)", re.MULTILINE)


@cache
def source_of(topic: str) -> str:
    return Path(__file__).with_name(f"{topic}.rs").read_text(encoding="utf-8")


@cache
def exports() -> dict[str, str]:
    """The topic of each public name."""
    return {name: topic for topic in TOPICS for name in _EXPORT.findall(source_of(topic))}


def find(name: str) -> Definition | None:
    topic = exports().get(name)
    found = topic and _crate(topic).modules[topic].members[name]
    return found if isinstance(found, Definition) else None


def members(name: str) -> list[Definition]:
    """All that `x.name(..)` or `Type::name` may mean. It parses every file."""
    found = [member for topic in TOPICS for member in _crate(topic).associated.get(name, ())]
    return found + list(filter(None, [find(name)]))


@cache
def _crate(topic: str) -> Crate:
    from tilery.frontend.parser import parse

    return Crate([parse(source_of(topic), f"<library>/{topic}.rs", lazy=True)], is_library=True)
