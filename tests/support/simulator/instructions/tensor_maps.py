"""Tensor maps that a kernel writes. Their bits are opaque, so their fields are kept aside."""

import numpy as np

from support.simulator.decoding import instruction
from support.simulator.errors import require
from support.simulator.tensor_maps import EncodedMap

_FIELDS = (
    "global_address rank elemtype swizzle_mode global_dim global_stride box_dim element_stride"
)
_TF32 = 11
_ELEMENT_BYTES = {0: 1, 1: 2, 2: 4, 4: 8, _TF32: 4}
_WORDS = np.arange(0, 128, 4)


@instruction("tensormap.replace.tile", f"{_FIELDS} shared::cta b1024")
def replace_field(at):
    address, value = at.address(0), at.source(-1, at.type)
    axis = int(at.operands[1], 0) if len(at.operands) == 3 else None

    def step(mask):
        for lane in np.flatnonzero(at.team.spread(mask)):
            place, threads = int(address([lane])[0]), at.team.threads[[lane] * len(_WORDS)]
            bits = at.cta.shared.load(place + _WORDS, 4, threads, at.site)
            require(place % 128 == 0 and not bits.any(), "illegal", "a map starts as aligned zeros")
            at.cta.drafts.setdefault(place, {})[at.choice(_FIELDS.split()), axis] = int(value[lane])

    return step


@instruction(
    "tensormap.cp_fenceproxy", "global shared::cta tensormap::generic release gpu sync aligned"
)
def publish(at):
    target, source = at.address(0), at.address(1)

    def step(mask):
        lanes = np.flatnonzero(at.team.spread(mask))
        require(len(lanes) == 32, "illegal", "one whole warp copies a tensor map")
        draft, place = int(source(lanes)[0]), int(target(lanes)[0])
        bits = at.cta.shared.load(draft + _WORDS, 4, at.team.threads[lanes], at.site)
        at.cta.globals.store(place + _WORDS, bits, at.team.threads[lanes], at.site)
        at.cta.tensor_maps.pop(place, None)
        at.cta.published[place] = _encoded(at.cta.drafts.pop(draft))

    return step


def _encoded(fields):
    axes = range(fields["rank", None] + 1)
    kind, swizzle = fields["elemtype", None], fields["swizzle_mode", None]
    require(all(fields["element_stride", k] == 1 for k in axes), "illegal", "elements are skipped")
    return EncodedMap(
        _ELEMENT_BYTES[kind],
        fields["global_address", None],
        tuple(fields["global_dim", k] for k in axes),
        tuple(fields["global_stride", k] for k in axes[:-1]),
        tuple(fields["box_dim", k] for k in axes),
        16 << swizzle if swizzle else 0,
        kind == _TF32,
    )


@instruction("fence.proxy.tensormap::generic", "acquire gpu")
def acquire(at):
    address = at.address(0)

    def step(mask):
        for place in set(address(np.flatnonzero(at.team.spread(mask))).tolist()):
            at.cta.tensor_maps[place] = at.cta.published.pop(place)

    return step
