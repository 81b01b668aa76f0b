"""The instruction set, by topic. Importing it fills the decoder's table."""

from support.simulator.instructions import (  # noqa: F401
    accesses,
    arithmetic,
    barriers,
    clusters,
    control,
    conversions,
    copies,
    integers,
    matrices,
    mbarriers,
    tensor_maps,
    warps,
    wgmma,
)
