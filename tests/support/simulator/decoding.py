"""Turns one statement into a step: a closure over the arrays that hold its operands.

A step takes a mask, which is `True` for all of the team's threads or else an array. It returns
`True` if it has itself decided where those threads go next.
"""

import re
from functools import cache, partial

import numpy as np

from support.simulator.errors import SimulationError, require
from support.simulator.floats import FORMATS
from support.simulator.memory import WINDOW_SHIFT, WINDOWS
from support.simulator.parsing import Register, Variable, literal

INTEGERS = {
    f"{kind}{8 * size}": np.dtype(f"{'i' if kind == 's' else 'u'}{size}")
    for kind in "bus"
    for size in (1, 2, 4, 8)
}
PAIRS = {f"{name}x2": name for name in ("f16", "bf16", "f32", "e4m3", "e5m2", "s16", "u16")}
DTYPES = {"pred": np.dtype(bool), **INTEGERS, **{name: f.dtype for name, f in FORMATS.items()}}
DTYPES |= {pair: np.dtype(f"u{2 * DTYPES[name].itemsize}") for pair, name in PAIRS.items()}

SPACES = "global shared shared::cta shared::cluster local const param param::entry param::func"
ORDERS = "weak volatile relaxed acquire release acq_rel sc cta cluster gpu sys"

_HANDLERS = {}
_STATEMENT = re.compile(r"(?:@(!?[%$\w]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+")
_ADDRESS = re.compile(r"\[\s*([%$\w]+)\s*(?:\+?\s*(-?\w+))?\s*\]")
_SHAPE = re.compile(r"m\d+n\d+(k\d+)?$")


def instruction(names, modifiers="", floats=None):
    """Registers a function that makes the step for each of these opcodes.

    Any modifier that is not listed (or a type or matrix shape) makes the instruction unknown.
    `floats` tells apart opcodes that integers and floats share.
    """

    def register(handler):
        for name in names.split():
            for kind in (False, True) if floats is None else (floats,):
                _HANDLERS[name, kind] = handler, set(modifiers.split())
        return handler

    return register


@cache
def _look_up(opcode):
    words = opcode.split(".")
    types = [word for word in words if word in DTYPES]
    floats = bool(types) and PAIRS.get(types[-1], types[-1]) in FORMATS
    for length in range(len(words), 0, -1):
        name = ".".join(words[:length])
        if (name, floats) in _HANDLERS:
            handler, allowed = _HANDLERS[name, floats]
            modifiers = [word for word in words[length:] if word not in DTYPES]
            if all(word in allowed or _SHAPE.match(word) for word in modifiers):
                return handler, name, modifiers, types
            break
    raise SimulationError("unknown instruction", f"the simulator has no `{opcode}`")


def items(operand):
    """The entries of `{a, b}`, `(a, b)` or `[a, {b}]`, or the operand alone."""
    return _OPERAND.findall(operand[1:-1]) if operand[0] in "{([" else [operand]


class Decoder:
    def __init__(self, team, site):
        self.team, self.cta, self.site = team, team.cta, site
        self.statement = team.cta.module.statements[site]
        self.guard, self.opcode, operands = _STATEMENT.match(self.statement.text).groups()
        self.operands = _OPERAND.findall(operands)
        self.handler, self.name, self.modifiers, self.types = _look_up(self.opcode)
        self.reads, self.writes = set(), set()

    def step(self):
        step = self.handler(self)
        return self._guarded(step) if self.guard else step

    @property
    def type(self):
        return self.types[-1]

    def has(self, modifier):
        return modifier in self.modifiers

    def choice(self, options, default=None):
        """Whichever of the options is among the modifiers."""
        return next((word for word in self.modifiers if word in options), default)

    def find(self, name):
        return self.statement.scope.find(name)

    def source(self, operand, kind):
        """An array that always shows the operand's value in each thread, as this type."""
        text = self.operands[operand] if isinstance(operand, int) else operand
        dtype = DTYPES[kind]
        if text[0] in "-0123456789":
            bits = literal(text, 1 if kind == "pred" else 8 * dtype.itemsize)
            return self.team.constant(bits, dtype)
        found = self.find(text)
        if isinstance(found, Variable):
            return self.team.constant(self.cta.address_of(found), dtype)
        if isinstance(found, Register):
            self.reads.add(found)
            array = self.team.register(found)
        else:
            array = self.team.special(text)
        require(array.itemsize >= dtype.itemsize, "illegal", "a register is too narrow")
        return array.view(dtype)[:: array.itemsize // dtype.itemsize]

    def sources(self, kind, first=1):
        return [self.source(text, kind) for text in self.operands[first:]]

    def condition(self, text):
        """A function that gives a predicate operand, which may be negated."""
        array = self.source(text.lstrip("!"), "pred")
        return array.__invert__ if text[0] == "!" else array.copy

    def target(self, operand, kind):
        """The array to assign to. A wider register takes the value extended."""
        text = self.operands[operand] if isinstance(operand, int) else operand
        dtype = DTYPES[kind]
        if text == "_":
            return np.empty(self.team.width, dtype)
        found = self.find(text)
        require(isinstance(found, Register), "illegal", f"`{text}` is not a register")
        self.writes.add(found)
        array = self.team.register(found)
        if array.itemsize == dtype.itemsize:
            return array.view(dtype)
        wider = array.itemsize > dtype.itemsize and dtype.kind in "iu"
        require(wider, "illegal", f"`{text}` does not hold a {kind}")
        return array.view(f"{dtype.kind}{array.itemsize}")

    def assign(self, kind, function, *sources):
        """The step that sets the first operand to a function of the sources."""
        target = self.target(0, kind)

        def step(mask):
            np.copyto(target, function(*sources), "unsafe", mask)

        def step_in_place(mask):
            function(*sources, out=target, where=mask)

        return step_in_place if isinstance(function, np.ufunc) else step

    def address(self, operand):
        """A function from an index of lanes to their addresses, as int64."""
        text = self.operands[operand] if isinstance(operand, int) else operand
        name, offset = _ADDRESS.match(text).groups()
        offset, found = int(offset or "0", 0), self.find(name)
        if isinstance(found, Register) and found.bits == 32:
            base, offset = self.source(name, "u32"), offset & 0xFFFFFFFF
            return lambda lanes: (base[lanes] + offset).astype(np.int64)
        if isinstance(found, Variable) and found.space == "shared" and not self.space():
            offset += WINDOWS["shared"]
        base = self.source(name, "s64")
        return lambda lanes: base[lanes] + offset

    def space(self):
        """The state space that the opcode names first."""
        return self.choice(SPACES.split(), "").partition("::")[0]

    def shared_address(self, operand):
        """Like `address`, for an operand that must be in shared memory but may be generic."""
        address = self.address(operand)
        return address if self.space() else lambda lanes: address(lanes) - WINDOWS["shared"]

    def memories(self):
        """A function that sorts addresses by space: (memory, index, addresses there) for each."""
        cta, space = self.cta, self.space()
        named = {"global": cta.globals, "const": cta.globals, "shared": cta.shared}
        named["local"] = cta.local
        if self.has("shared::cluster"):
            owners = partial(cta.cluster.owners, cta)
            return lambda addresses: [(each.shared, *rest) for each, *rest in owners(addresses)]
        if space in named:
            return lambda addresses: [(named[space], slice(None), addresses)]
        windows = [cta.globals, cta.shared, cta.local, cta.parameters]

        def by_window(addresses):
            numbers = addresses >> WINDOW_SHIFT
            for number in set(numbers.tolist()):
                part = numbers == number
                memory = windows[number if 0 < number < len(windows) else 0]
                yield memory, part, addresses[part] - WINDOWS["shared"] * (memory is cta.shared)

        return by_window

    def _guarded(self, step):
        team, following, condition = self.team, self.site + 1, self.condition(self.guard)

        def guarded(mask):
            active = condition() if mask is True else condition() & mask
            count = np.count_nonzero(active)
            if count == team.width:
                return step(True)
            if count and step(active):
                team.resume(following, mask & ~active)
                return True
            return False

        return guarded
