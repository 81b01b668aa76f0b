"""What a lowered module carries: its manifests from `nvvm` on, and at last its PTX."""

import json
from functools import lru_cache

from mlir import ir

from tilery.dialect.contract import records
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.manifest import Manifest


def _text(module: ir.Module, name: str) -> str:
    attribute = module.operation.attributes.get(f"tile.{name}")
    if not isinstance(attribute, ir.StringAttr):
        raise CompileError(Diagnostic("E0803", f"the module has no {name}: lower it further"))
    return str(attribute.value)


def manifests_of(module: ir.Module) -> list[Manifest]:
    """One for each kernel of a module that has reached `nvvm`."""
    return list(_decoded(_text(module, "manifests")))


@lru_cache(maxsize=8)
def _decoded(text: str) -> tuple[Manifest, ...]:
    return tuple(records.from_data(Manifest, data) for data in json.loads(text))


def set_manifests(module: ir.Module, manifests: list[Manifest]) -> None:
    """Stores them in the module."""
    text = json.dumps(records.to_data(tuple(manifests)), separators=(",", ":"))
    module.operation.attributes["tile.manifests"] = ir.StringAttr.get(text)


def ptx_of(module: ir.Module) -> str:
    """The text of a module that has reached `ptx`."""
    return _text(module, "ptx")


def set_ptx(module: ir.Module, ptx: str) -> None:
    """Stores it in the module."""
    module.operation.attributes["tile.ptx"] = ir.StringAttr.get(ptx)
