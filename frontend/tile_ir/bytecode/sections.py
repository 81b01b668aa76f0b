"""The file as a whole: a header, then sections in any order."""

from collections.abc import Sequence

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.frontend import limits
from tilery.frontend.tile_ir.bytecode.cursor import Cursor, Damage
from tilery.frontend.tile_ir.bytecode.functions import BodyReader
from tilery.frontend.tile_ir.bytecode.model import Entry, FunctionType, Global, Module, TileOf
from tilery.frontend.tile_ir.bytecode.places import Places
from tilery.frontend.tile_ir.bytecode.tables import Tables

MAGIC = b"\x7fTileIR\0"
OLDEST, NEWEST = (13, 1), (13, 5)
MAX_BYTES = 1 << 23
"""Production kernels take under 100 KiB."""

_END, _STRINGS, _FUNCTIONS, _DEBUG, _CONSTANTS, _TYPES, _GLOBALS, _PRODUCER = range(8)
_IS_ALIGNED = 0x80
_IS_ENTRY, _HAS_HINTS = 2, 4


def read_module(data: bytes, path: str) -> Module:
    """Raises `CompileError` unless the data is bytecode of a known version."""
    if len(data) > MAX_BYTES:
        raise CompileError(Diagnostic("E0005", f"`{path}` has more than {MAX_BYTES:,} bytes"))
    try:
        with limits.deep_stack():
            return _read(Cursor(data, 0, len(data)), path)
    except Damage as damage:
        message = f"`{path}` is not valid Tile IR bytecode: {damage}"
        raise CompileError(Diagnostic("E0910", message)) from None


def _read(file: Cursor, path: str) -> Module:
    minor_version = _read_header(file, path)
    sections = _split(file)

    def table(section: int, offset_width: int) -> Sequence[Cursor]:
        return sections[section].table(offset_width) if section in sections else ()

    tables = Tables(minor_version, table(_STRINGS, 4), table(_CONSTANTS, 8), table(_TYPES, 4))
    places = Places(sections.get(_DEBUG), tables, path)
    variables: dict[str, Global] = {}
    if listed := sections.get(_GLOBALS):
        variables.update(listed.list(lambda: _read_global(listed, tables)))
    entries: dict[str, Entry] = {}
    if functions := sections.get(_FUNCTIONS):
        for _ in range(functions.count()):
            entry = _read_entry(functions, tables, places)
            functions.require(entry.name not in entries, "two entries have one name")
            entries[entry.name] = entry
    return Module(entries, variables, frozenset(places.files))


def _read_header(file: Cursor, path: str) -> int:
    if not file.data.startswith(MAGIC):
        raise Damage("it does not start with `\\x7fTileIR`")
    *_, major, minor = file.take(len(MAGIC) + 2)
    file.take(2)  # marks files with preview ops, which are refused one by one
    if not OLDEST <= (major, minor) <= NEWEST:
        oldest, newest = (".".join(map(str, version)) for version in (OLDEST, NEWEST))
        message = f"`{path}` is Tile IR {major}.{minor}, but Tilery reads {oldest} to {newest}"
        advice = f"have the front end write {newest}, as cuTile Python's `bytecode_version=` does"
        raise CompileError(Diagnostic("E0911", message, help=advice))
    return minor


def _split(file: Cursor) -> dict[int, Cursor]:
    sections: dict[int, Cursor] = {}
    while (heading := file.byte()) != _END:
        kind, size = heading & ~_IS_ALIGNED, file.varint()
        file.require(_END < kind <= _PRODUCER, f"there is no section {kind}")
        file.require(kind not in sections, "a section comes twice")
        if heading & _IS_ALIGNED:
            file.align(max(file.varint(), 1))
        sections[kind] = file.part(size)
    file.require(not file.remaining, "something follows the last section")
    return sections


def _read_global(section: Cursor, tables: Tables) -> tuple[str, Global]:
    name, held = tables.string(section), tables.type_among(TileOf, section)
    data, alignment = tables.constant(section), section.varint()
    if tables.minor_version >= 3:
        section.take(2)  # whether it is private, and whether it is constant
    return name, Global(held, data, alignment)


def _read_entry(section: Cursor, tables: Tables, places: Places) -> Entry:
    name, signature = tables.string(section), tables.type_among(FunctionType, section)
    flags, its_places = section.byte(), places.of_function(section)
    place = next(its_places)
    if not flags & _IS_ENTRY:
        raise place.unsupported("a function that is not an entry")
    hints = tables.attribute(section) if flags & _HAS_HINTS or tables.minor_version >= 5 else {}
    section.require(_are_hints(hints), "an entry's hints are not numbers by target")
    if tables.minor_version >= 5:
        tables.attribute(section)  # of each parameter
    code = section.part(section.varint())
    return Entry(
        name, place, BodyReader(code, tables, its_places).read(signature.parameters), hints
    )


def _are_hints(hints: object) -> bool:
    return isinstance(hints, dict) and all(
        isinstance(named, dict) and all(isinstance(value, int) for value in named.values())
        for named in hints.values()
    )
