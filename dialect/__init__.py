"""The tile dialect, and the plain data that every layer shares.

`contract`, and the `elements` that it speaks of, never import MLIR, so the runtime can use them.
Everything is exported lazily to keep it that way.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilery.dialect.context import session as session
    from tilery.dialect.contract.signature import Parameter as Parameter
    from tilery.dialect.contract.signature import Signature as Signature
    from tilery.dialect.kernel import Kernel as Kernel
    from tilery.dialect.kernel import build_kernel as build_kernel
    from tilery.dialect.types import TileType as TileType
    from tilery.dialect.types import type_of as type_of
    from tilery.dialect.verifier import verify as verify

_HOMES = {
    "Kernel": "kernel",
    "Parameter": "contract.signature",
    "Signature": "contract.signature",
    "TileType": "types",
    "build_kernel": "kernel",
    "session": "context",
    "type_of": "types",
    "verify": "verifier",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
