"""The launcher's code: `launch(table, (args, keywords), 2)`, a `METH_FASTCALL` function.

It builds a key from the arguments, by the rules of `runtime.keys`, and looks in the table for a
recipe. If the recipe's guards hold, it patches a copy of its packet, launches, and returns the
`Launch`. Otherwise it returns the key, or None if the call has none.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilery.fast_launch.assembly import Symbol, Word, Writer
from tilery.runtime import dlpack
from tilery.runtime.arguments import Partition, Pointer
from tilery.runtime.captures import open_captures
from tilery.runtime.dlpack import DLTensor
from tilery.runtime.keys import address_facts, integer_facts
from tilery.runtime.storage import Storage, moves
from tilery.runtime.tensor import Tensor

# These size the launcher's stack frame. A call that is past any of them stays in Python.
MAX_ARGUMENTS = 64
MAX_KEYWORDS = 32
MAX_RANK = 8
MAX_PACKET_BYTES = 4096
NARROWED = 0
"""In place of a field's size: an `f64` that is passed as `f32`."""

_TYPE_OFFSET = 8
"""Of `ob_type` in a `PyObject`."""
_WRAPPED, _TENSOR, _EXCHANGED, _INT, _FLOAT, _BOOL = range(6)


class Environment(ctypes.Structure):
    """What can change after the code is made."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            "is_forked",
            "tensor_type",
            "parameter_type",
            "describe",
            "current_stream",
            "is_neg",
        )
    )


environment = Environment()


def _slot_offset(kind: type, name: str) -> int:
    """Where instances keep a slot, found by planting a marker in one."""
    instance: object = object.__new__(type("Probe", (kind,), {"__del__": lambda _: None}))
    marker = object()
    setattr(instance, name, marker)
    words = (ctypes.c_uint64 * (kind.__basicsize__ // 8)).from_address(id(instance))
    return 8 * list(words).index(id(marker))


class _Program(Writer):
    def __init__(self) -> None:
        super().__init__(parameters=3)
        self.no_key, self.no_key_after_error, self.declined = (self.label() for _ in range(3))
        self.raised = self.label()
        self.values = self.reserve(MAX_ARGUMENTS)
        self.scratch = self.reserve(ctypes.sizeof(DLTensor) // 8)
        table, argv, _ = self.parameters
        args, moves_before = self.load(argv), self.load(ctypes.addressof(moves))
        key = self.make_key(args, self.load(argv, 8))
        entry = self.call("PyDict_GetItemWithError", table, key)
        with self.when(self.compare("eq", entry, 0)):
            self.jump_if(self.compare("eq", self.call("PyErr_Occurred"), 0), self.declined)
            self.call("Py_DecRef", key)
            self.jump(self.no_key_after_error)
        # Another thread may drop the entry from the table while this one uses it.
        self.call("Py_IncRef", entry)
        recipe, launch, prepare, reorder = (
            self.call("PyTuple_GetItem", entry, i) for i in range(4)
        )
        self.follow(self.call("PyBytes_AsString", recipe), prepare, args)
        self.call("Py_DecRef", key)
        result = self.variable(launch)
        with self.when(self.compare("ne", self.load(ctypes.addressof(moves)), moves_before)):
            self.call("Py_DecRef", done := self.call("PyObject_CallOneArg", reorder, args))
            with self.when(self.compare("eq", done, 0)):
                self.store(0, result)
        self.call("Py_IncRef", self.load(result))
        self.call("Py_DecRef", entry)
        self.finish(self.load(result), then=self.raised)
        self.call("Py_DecRef", key)
        self.call("Py_DecRef", entry)
        self.finish(0, then=self.declined)
        self.call("Py_DecRef", entry)
        self.finish(key, then=self.no_key_after_error)
        self.call("PyErr_Clear")
        self.start(self.no_key)
        self.call("Py_IncRef", id(None))
        self.finish(id(None))

    def setting(self, name: str) -> str:
        return self.load(ctypes.addressof(environment), getattr(Environment, name).offset)

    def slot(self, obj: Word, kind: type, name: str) -> str:
        return self.load(obj, _slot_offset(kind, name))

    def has_type(self, obj: Word, *types: Word) -> str:
        kind = self.load(obj, _TYPE_OFFSET)
        return self.op("or", *(self.compare("eq", kind, wanted) for wanted in types))

    # The key: a tuple of objects, the last being bytes for all the facts that are numbers.

    def make_key(self, args: Word, keywords: Word) -> str:
        count, keyword_count = self.call("PyTuple_Size", args), self.call("PyDict_Size", keywords)
        for refusal in (
            self.compare("sgt", count, MAX_ARGUMENTS),
            self.compare("sgt", keyword_count, MAX_KEYWORDS),
            self.load(ctypes.addressof(open_captures)),
            self.setting("is_forked"),
        ):
            self.jump_if(refusal, self.no_key)
        objects = self.reserve(3 * MAX_ARGUMENTS + 2 * MAX_KEYWORDS)
        facts = self.reserve((4 + 2 * MAX_RANK) * MAX_ARGUMENTS + 2)
        self.objects_end, self.facts_end = self.variable(objects), self.variable(facts)
        self.add_fact(self.call("PyThread_get_thread_ident"))
        self.torch_device = self.variable(-1)
        with self.repeat(count) as index:
            self.read_argument(self.call("PyTuple_GetItem", args, index), index)
        with self.when(self.compare("sge", device := self.load(self.torch_device), 0)):
            place = self.advance(self.facts_end)
            failed = self.call_at(self.setting("current_stream"), dlpack.CUDA, device, place)
            self.jump_if(failed, self.no_key_after_error)
        position = self.variable(0)
        with self.repeat(keyword_count):
            name, value = self.advance(self.objects_end), self.advance(self.objects_end)
            self.call("PyDict_Next", keywords, position, name, value, result="i32")

        length = self.op("lshr", self.op("sub", self.load(self.objects_end), objects), 3)
        key = self.call("PyTuple_New", self.op("add", length, 1))
        self.jump_if(self.compare("eq", key, 0), self.no_key_after_error)
        with self.repeat(length) as index:
            self.call("Py_IncRef", item := self.load(self.element(objects, index)))
            self.call("PyTuple_SetItem", key, index, item, result="i32")
        size = self.op("sub", self.load(self.facts_end), facts)
        numbers = self.call("PyBytes_FromStringAndSize", facts, size)
        with self.when(self.compare("eq", numbers, 0)):
            self.call("Py_DecRef", key)
            self.jump(self.no_key_after_error)
        self.call("PyTuple_SetItem", key, length, numbers, result="i32")
        return key

    def add_object(self, obj: Word) -> None:
        self.store(obj, self.advance(self.objects_end))

    def add_fact(self, word: Word) -> None:
        self.store(word, self.advance(self.facts_end))

    def read_argument(self, given: Word, index: Word) -> None:
        held, done = self.variable(given), self.label()

        def accept(kind: int, value: Word, facts: Callable[[Symbol], Symbol] | None = None) -> None:
            self.add_fact((facts(Symbol(self, value)) << 8 | kind).word if facts else kind)
            self.store(value, self.element(self.values, index))

        with self.when(self.has_type(given, id(Partition), id(Pointer))):
            self.add_fact(_WRAPPED)
            self.add_object(self.slot(given, Pointer, "key"))
            self.store(self.slot(given, Pointer, "array"), held)
        obj = self.load(held)
        with self.when(self.has_type(obj, id(Tensor))):
            self.add_object(self.slot(obj, Tensor, "key"))
            self.add_object(self.slot(self.slot(obj, Tensor, "storage"), Storage, "handle"))
            boxed = self.slot(obj, Tensor, "address")
            accept(_TENSOR, self.call("PyLong_AsUnsignedLongLongMask", boxed))
            self.jump(done)
        torch_types = self.setting("tensor_type"), self.setting("parameter_type")
        with self.when(self.has_type(obj, *torch_types)):
            failed = self.call_at(self.setting("describe"), obj, self.scratch)
            self.jump_if(failed, self.no_key_after_error)
            address = self.op("add", self.described("data"), self.described("byte_offset"))
            accept(_EXCHANGED, address, address_facts)
            self.add_layout()
            self.refuse_if_negated(obj)
            self.jump(done)
        with self.when(self.has_type(obj, id(int))):
            self.store(0, self.scratch)
            number = self.call("PyLong_AsLongLongAndOverflow", obj, self.scratch)
            self.jump_if(self.load(self.scratch), self.no_key)
            accept(_INT, number, integer_facts)
            self.jump(done)
        with self.when(self.has_type(obj, id(float))):
            accept(_FLOAT, self.call("PyFloat_AsDouble", obj, result="f64"))
            self.jump(done)
        self.jump_if(self.compare("eq", self.has_type(obj, id(bool)), 0), self.no_key)
        accept(_BOOL, self.compare("eq", obj, id(True)), integer_facts)
        self.start(done)

    def described(self, field: str) -> str:
        """The word of the `DLTensor` that starts at this field."""
        return self.load(self.scratch, getattr(DLTensor, field).offset)

    def refuse_if_negated(self, tensor: Word) -> None:
        answer = self.call("PyObject_CallOneArg", self.setting("is_neg"), tensor)
        self.call("Py_DecRef", answer)
        self.jump_if(self.compare("ne", answer, id(False)), self.no_key_after_error)

    def add_layout(self) -> None:
        device, rank_and_type = self.described("device_type"), self.described("ndim")
        rank = self.op("and", rank_and_type, 0xFFFFFFFF)
        strides = self.described("strides")
        for refusal in (
            self.compare("ne", self.op("and", device, 0xFFFFFFFF), dlpack.CUDA),
            self.compare("ugt", rank, MAX_RANK),
            self.op("and", self.compare("eq", strides, 0), self.compare("ne", rank, 0)),
        ):
            self.jump_if(refusal, self.no_key)
        self.store(self.op("lshr", device, 32), self.torch_device)
        self.add_fact(device)
        self.add_fact(rank_and_type)
        with self.repeat(rank) as axis:
            self.add_fact(self.load(self.element(self.described("shape"), axis)))
            self.add_fact(self.load(self.element(strides, axis)))

    # The recipe: words in the order that `recipes.recipe_for` writes them.

    def take(self, count: int) -> list[str]:
        start = self.advance(self.cursor, count)
        return [self.load(start, 8 * i) for i in range(count)]

    @contextmanager
    def rows(self, width: int) -> Iterator[list[str]]:
        with self.repeat(*self.take(1)):
            yield self.take(width)

    def value(self, position: Word) -> str:
        return self.load(self.element(self.values, position))

    def follow(self, recipe: Word, prepare: Word, args: Word) -> None:
        """Does as `Shortcut.take`."""
        self.cursor = self.variable(recipe)
        context, stream, fault_record, function = self.take(4)
        get_context, get_capture_status, replace_address, send = self.take(4)
        self.jump_if(self.load(fault_record), self.declined)
        self.jump_if(self.call_at(get_context, self.scratch), self.declined)
        self.jump_if(self.compare("ne", self.load(self.scratch), context), self.declined)
        with self.when(stream):
            self.store(0, self.scratch)
            self.jump_if(self.call_at(get_capture_status, stream, self.scratch), self.declined)
            self.jump_if(self.load(self.scratch), self.declined)
        with self.rows(3) as (position, least, greatest):
            self.jump_if(self.compare("slt", self.value(position), least), self.declined)
            self.jump_if(self.compare("sgt", self.value(position), greatest), self.declined)
        with self.rows(5) as (first, second, low, high, proved):
            gap = self.op("sub", self.value(second), self.value(first))
            meet = self.op("and", self.compare("sgt", gap, low), self.compare("slt", gap, high))
            self.jump_if(self.op("and", meet, self.compare("ne", gap, proved)), self.declined)

        packet, (words,) = self.reserve(MAX_PACKET_BYTES // 8), self.take(1)
        self.call("memcpy", packet, self.advance(self.cursor, words), self.op("mul", words, 8))
        with self.rows(3) as (position, offset, size):
            self.write_field(self.op("add", packet, offset), self.value(position), size)
        with self.rows(2) as (position, offset):
            failed = self.call_at(
                replace_address, self.op("add", packet, offset), self.value(position)
            )
            self.jump_if(failed, self.declined)
        pointers = self.reserve(MAX_PACKET_BYTES // 8)
        pointers_end = self.variable(pointers)
        with self.rows(1) as (offset,):
            self.store(self.op("add", packet, offset), self.advance(pointers_end))

        with self.when(self.compare("ne", prepare, id(None))):
            answer = self.call("PyObject_CallOneArg", prepare, args)
            self.jump_if(self.compare("eq", answer, 0), self.raised)
            self.call("Py_DecRef", answer)
            self.jump_if(self.compare("eq", answer, id(True)), self.declined)

        # The driver blocks when its queue is full, so let other threads run.
        thread = self.call("PyEval_SaveThread")
        failed = self.call_at(send, packet, function, pointers, 0)
        self.call("PyEval_RestoreThread", thread)
        self.jump_if(failed, self.declined)

    def write_field(self, place: Word, value: Word, size: Word) -> None:
        length = self.variable(size)
        self.store(value, self.scratch)
        with self.when(self.compare("eq", size, NARROWED)):
            single = self.narrow_float(value)
            is_infinite = self.compare("eq", self.op("and", single, 0x7FFFFFFF), 0xFF << 23)
            was_finite = self.compare("ne", self.op("and", value, (1 << 63) - 1), 0x7FF << 52)
            self.jump_if(self.op("and", is_infinite, was_finite), self.declined)
            self.store(single, self.scratch)
            self.store(4, length)
        self.call("memcpy", place, self.scratch, self.load(length))


def program_text() -> str:
    """The launcher, as a module of MLIR's LLVM dialect."""
    return _Program().module("launch")
