"""The launcher's code: `launch(table, (args, keywords), 2)`, a `METH_FASTCALL` function.

It builds a key from the arguments, as `Dispatcher.launch` does, and looks in the table for a
recipe. If the recipe's guards hold, it patches a copy of its packet, launches, and returns the
`Launch`. Otherwise it returns the key, or None if the call has none.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from tilery.fast_launch.assembly import Word, Writer
from tilery.runtime import dlpack
from tilery.runtime.arguments import Partition, Pointer
from tilery.runtime.dlpack import DLTensor
from tilery.runtime.graphs import open_captures
from tilery.runtime.storage import Storage
from tilery.runtime.tensor import Tensor

MAX_ARGUMENTS = 64
MAX_KEYWORDS = 32
MAX_RANK = 8
MAX_PACKET_BYTES = 4096
NARROWED = 0
"""In place of a field's size: an `f64` that is passed as `f32`."""

_TYPE_OFFSET = 8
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
        self.values = self.reserve(MAX_ARGUMENTS)
        self.scratch = self.reserve(ctypes.sizeof(DLTensor) // 8)
        table, argv, _ = self.parameters
        key = self.make_key(self.load(argv), self.load(argv, 8))
        entry = self.call("PyDict_GetItemWithError", table, key)
        with self.when(self.compare("eq", entry, 0)):
            self.jump_if(self.compare("eq", self.call("PyErr_Occurred"), 0), self.declined)
            self.call("Py_DecRef", key)
            self.jump(self.no_key_after_error)
        launch = self.call("PyTuple_GetItem", entry, 1)
        recipe = self.call("PyBytes_AsString", self.call("PyTuple_GetItem", entry, 0))
        self.follow(recipe, launch)
        self.call("Py_DecRef", key)
        self.finish(launch, then=self.declined)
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
        facts = self.reserve((4 + 2 * MAX_RANK) * MAX_ARGUMENTS + 1)
        self.objects_end, self.facts_end = self.variable(objects), self.variable(facts)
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

        def accept(kind: int, value: Word, *facts: Word) -> None:
            shifted = (self.op("shl", fact, 8 * (i + 1)) for i, fact in enumerate(facts))
            self.add_fact(self.op("or", kind, *shifted))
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
            accept(_EXCHANGED, address, self.op("and", address, 15), self.compare("eq", address, 0))
            # Asking is slow, and the views that PyTorch negates are parts of complex numbers.
            with self.when(self.compare("eq", self.add_layout(), 0)):
                self.refuse_if_negated(obj)
            self.jump(done)
        with self.when(self.has_type(obj, id(int))):
            self.store(0, self.scratch)
            number = self.call("PyLong_AsLongLongAndOverflow", obj, self.scratch)
            self.jump_if(self.load(self.scratch), self.no_key)
            is_narrow = self.compare("ult", self.op("add", number, 1 << 31), 1 << 32)
            accept(_INT, number, self.op("and", number, 15), is_narrow)
            self.jump(done)
        with self.when(self.has_type(obj, id(float))):
            accept(_FLOAT, self.call("PyFloat_AsDouble", obj, result="f64"))
            self.jump(done)
        self.jump_if(self.compare("eq", self.has_type(obj, id(bool)), 0), self.no_key)
        accept(_BOOL, truth := self.compare("eq", obj, id(True)), truth)
        self.start(done)

    def described(self, field: str) -> str:
        """The word of the `DLTensor` that starts at this field."""
        return self.load(self.scratch, getattr(DLTensor, field).offset)

    def refuse_if_negated(self, tensor: Word) -> None:
        answer = self.call("PyObject_CallOneArg", self.setting("is_neg"), tensor)
        self.call("Py_DecRef", answer)
        self.jump_if(self.compare("ne", answer, id(False)), self.no_key_after_error)

    def add_layout(self) -> str:
        """Gives whether elements lie side by side along some axis."""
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
        is_dense = self.variable(0)
        with self.repeat(rank) as axis:
            self.add_fact(extent := self.load(self.element(self.described("shape"), axis)))
            self.add_fact(stride := self.load(self.element(strides, axis)))
            adjoins = self.op("and", self.compare("sgt", extent, 1), self.compare("eq", stride, 1))
            self.store(self.op("or", self.load(is_dense), adjoins), is_dense)
        return self.load(is_dense)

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

    def follow(self, recipe: Word, launch: Word) -> None:
        """Leaves a new reference to `launch`, unless it declines."""
        self.cursor = self.variable(recipe)
        context, fault_record, get_context, replace_address, send, function = self.take(6)
        self.jump_if(self.load(fault_record), self.declined)
        self.jump_if(self.call_at(get_context, self.scratch), self.declined)
        self.jump_if(self.compare("ne", self.load(self.scratch), context), self.declined)
        with self.rows(3) as (position, least, greatest):
            self.jump_if(self.compare("slt", self.value(position), least), self.declined)
            self.jump_if(self.compare("sgt", self.value(position), greatest), self.declined)
        with self.rows(5) as (first, second, low, high, proved):
            gap = self.op("sub", self.value(second), self.value(first))
            tests = (
                self.compare(p, gap, b) for p, b in (("sgt", low), ("slt", high), ("ne", proved))
            )
            self.jump_if(self.op("and", *tests), self.declined)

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

        # The driver blocks when its queue is full, so let other threads run.
        self.call("Py_IncRef", launch)
        thread = self.call("PyEval_SaveThread")
        failed = self.call_at(send, packet, function, pointers, 0)
        self.call("PyEval_RestoreThread", thread)
        with self.when(failed):
            self.call("Py_DecRef", launch)
            self.jump(self.declined)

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
    return _Program().module("launch")
