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
    return list(_decoded(_text(module, "manifests")))


@lru_cache(maxsize=8)
def _decoded(text: str) -> tuple[Manifest, ...]:
    return tuple(records.from_data(Manifest, data) for data in json.loads(text))


def set_manifests(module: ir.Module, manifests: list[Manifest]) -> None:
    text = json.dumps(records.to_data(tuple(manifests)), separators=(",", ":"))
    module.operation.attributes["tile.manifests"] = ir.StringAttr.get(text)


def ptx_of(module: ir.Module) -> str:
    return _text(module, "ptx")


def set_ptx(module: ir.Module, ptx: str) -> None:
    module.operation.attributes["tile.ptx"] = ir.StringAttr.get(ptx)
