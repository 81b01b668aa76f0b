"""All the inline PTX that the compiler emits.

`Emitter.ptx` fills each `<name>` from the keyword of that name: a register, a list of registers
(in braces if there are several, or if written `<{name}>`), or text. `<out>` is the results. A
guard, `@<name>`, vanishes if it is given as None.
"""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Instruction:
    text: str
    pure: bool = False
    """Depends only on its operands, so it may be shared, moved or dropped."""


def pure(text: str) -> Instruction:
    """An instruction with no effect but its results."""
    return Instruction(text, pure=True)


# Arithmetic and conversions

FLOAT_UNARY = pure("<name> <out>, <a>;")
"""`name` is the whole opcode, such as `ex2.approx.ftz.f32` or `cvt.rz.f16.f32`."""
FLOAT_BINARY = pure("<name> <out>, <a>, <b>;")
FLOAT_TERNARY = pure("<name> <out>, <a>, <b>, <c>;")
HALF_NEGATED_EXPONENT = pure(
    "not.b32 <out>, <a>; and.b32 <out>, <out>, 0x7F000000;"
    " shr.u32 <out>, <out>, 1; add.s32 <out>, <out>, 0x1F800000;"
)
"""From the bits of an `f32` near 2^e, those of 2^(-e/2). In this order it is two instructions."""
MASK_AND_FLIP = pure("lop3.b32 <out>, <a>, <b>, <c>, 0x6A;")
"""`(a & b) ^ c`, which `ptxas` would make two instructions when `b` and `c` are constants."""
SCALE_IN_PLACE = Instruction("mul.rn.f32 <out>, <out>, <by>;")
"""It is not pure, so that it stays in its branch."""
PERMUTE_BYTES = pure("prmt.b32 <out>, <a>, <b>, <c>;")
MUL_WIDE_U32 = pure("mul.wide.u32 <out>, <a>, <b>;")
MUL_WIDE_S32 = pure("mul.wide.s32 <out>, <a>, <b>;")
MUL_HI_U64 = pure("mul.hi.u64 <out>, <a>, <b>;")

# Memory and synchronisation

LOAD_GLOBAL = Instruction("@<mask> ld<order>.global<form> <out>, [<address>+<offset>];")
STORE_GLOBAL = Instruction("@<mask> st<order>.global<form> [<address>+<offset>], <data>;")
ATOMIC = Instruction("@<mask> atom<order>.global.<mode> <out>, [<address>+<offset>], <data>;")
REDUCTION = Instruction("@<mask> red<order>.global.<mode> [<address>+<offset>], <data>;")
COMPARE_AND_SWAP = Instruction(
    "@<mask> atom<order>.global.cas.b<bits> <out>, [<address>+<offset>], <expected>, <data>;"
)
ATOMIC_ADD_BF16 = Instruction(
    "{ .reg .pred again; .reg .b16 one, sum, seen; @!<mask> bra DONE; mov.b16 one, 0x3f80;"
    " RETRY: mov.b16 seen, <out>; fma.rn.bf16 sum, seen, one, <data>;"
    " atom<order>.global.cas.b16 <out>, [<address>+<offset>], seen, sum;"
    " setp.ne.b16 again, <out>, seen; @again bra RETRY; DONE: }"
)
# A relaxed update that would change nothing needs no swap, and so never contends.
_READ_EXTREME = (
    "{ .reg .pred again, holds; .reg .b<bits> best, seen; @!<mask> bra DONE;"
    " ld.relaxed.<scope>.global.b<bits> <out>, [<address>+<offset>];"
    " RETRY: mov.b<bits> seen, <out>; <mode> best, seen, <data>;"
    " setp.ne.b<bits> again, best, seen; <skip>"
)
_SWAP_EXTREME = (
    " atom<order>.global.cas.b<bits> <out>, [<address>+<offset>], seen, best;"
    " setp.ne.b<bits> again, <out>, seen; @again bra RETRY;"
)
ATOMIC_EXTREME = Instruction(_READ_EXTREME + _SWAP_EXTREME + " DONE: }")
ATOMIC_EXTREME_BY_INTEGERS = Instruction(
    _READ_EXTREME + " setp.num.f<bits> holds, seen, <data>; @holds bra NUMBERS;"
    + _SWAP_EXTREME + " bra DONE;"
    " NUMBERS: mov.b<bits> best, <data>; setp.ge.s<bits> holds, best, 0;"
    " @holds atom<order>.global.<same> <out>, [<address>+<offset>], best;"
    " @!holds atom<order>.global.<opposite> <out>, [<address>+<offset>], best;"
    " mov.b<bits> seen, <out>; @holds <same> best, best, seen; @!holds <opposite> best, best, seen;"
    " setp.eq.b<bits> again, best, seen; setp.nan.f<bits> holds, seen, seen;"
    " and.pred again, again, holds; @again bra RETRY; DONE: }"
)  # fmt: skip
"""Floats with no sign bit are ordered as signed integers, and the others in reverse as unsigned
ones. That needs no retry unless a NaN has arrived since the read, and has stayed."""
ALIAS_FENCE = Instruction("fence.proxy.alias;")
# Once the record is taken, failing threads only read it, which is far cheaper across the bus.
REPORT_FAULT = Instruction(
    "{ .reg .pred first; .reg .b64 seen; mov.b64 seen, 1;"
    " @<mask> ld.relaxed.gpu.global.b64 seen, [<record>]; setp.eq.b64 first, seen, 0;"
    " @first atom.relaxed.gpu.global.cas.b64 seen, [<record>], 0, <fault>; }"
)
LOAD_SHARED = Instruction("ld.shared<form> <out>, [<address>+<offset>];")
LOAD_SHARED_IF = Instruction("@<mask> ld.shared<form> <out>, [<address>+<offset>];")
STORE_SHARED = Instruction("@<mask> st.shared<form> [<address>+<offset>], <data>;")
REDUCTION_SHARED = Instruction("@<mask> red.shared.<mode> [<address>], <data>;")
LOAD_MATRIX = Instruction(
    "ldmatrix.sync.aligned.m8n8.x<count><trans>.shared.b16 <{out}>, [<address>+<offset>];"
)
STORE_MATRIX = Instruction(
    "stmatrix.sync.aligned.m8n8.x<count><trans>.shared.b16 [<address>+<offset>], <{data}>;"
)
BARRIER_ARRIVE = Instruction("@<mask> bar.arrive <barrier>, <threads>;")
PREFETCH = Instruction("@<mask> prefetch.global.L2 [<address>+<offset>];")
AWAIT_PREVIOUS_KERNEL = Instruction("griddepcontrol.wait;")
TRAP = Instruction("trap;")
VOTE_ANY = Instruction("vote.sync.any.pred <out>, <condition>, -1;")
LAUNCH_DEPENDENTS = Instruction("griddepcontrol.launch_dependents;")

# Asynchronous copies

COPY_ASYNC = Instruction(
    "@<mask> cp.async.<cache>.shared.global [<to>+<to_offset>], [<address>+<offset>], <size>,"
    " <limit>;"
)
"""`limit` is the count of bytes to read, or a predicate that is true to read none."""
COPY_ARRIVE = Instruction("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [<address>];")
COPY_WAIT_ALL = Instruction("cp.async.wait_all;")
COPY_COMMIT = Instruction("cp.async.commit_group;")
COPY_WAIT = Instruction("cp.async.wait_group <pending>;")
PROXY_FENCE = Instruction("fence.proxy.async.shared::cta;")
MBARRIER_INIT = Instruction("@<mask> mbarrier.init.shared::cta.b64 [<address>+<offset>], <count>;")
MBARRIER_FENCE = Instruction("fence.mbarrier_init.release.cluster;")
MBARRIER_WAIT = Instruction(
    "{ .reg .pred done; WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [<address>], <phase>;"
    " @!done bra.uni WAIT; }"
)
JOINT_WAIT_FIRST = Instruction(
    "{ .reg .pred done, too;"
    " WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [<address>], <phase>;"
)
JOINT_WAIT_NEXT = Instruction(
    "mbarrier.try_wait.parity.shared::cta.b64 too, [<address>], <phase>; and.pred done, done, too;"
)
JOINT_WAIT_END = Instruction("@!done bra.uni WAIT; }")
MBARRIER_EXPECT = Instruction("mbarrier.arrive.expect_tx.shared::cta.b64 _, [<address>], <size>;")
MBARRIER_ARRIVE = Instruction("@<mask> mbarrier.arrive.shared::cta.b64 _, [<address>];")
PREFETCH_TENSOR_MAP = Instruction("prefetch.tensormap [<map>];")
SET_IN_TENSOR_MAP = Instruction(
    "tensormap.replace.tile.<field>.shared::cta.b1024.b<bits> [<map>], <axis><value>;"
)
# Without the wait, `ptxas` lets a copy start before the fence is done.
PUBLISH_TENSOR_MAP = Instruction(
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
    " [<to>], [<map>], 128; fence.proxy.tensormap::generic.acquire.gpu [<to>], 128;"
    " cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
)
TMA_LOAD = Instruction(
    "@<mask> cp.async.bulk.tensor.<rank>d.shared::cluster.global.mbarrier::complete_tx::bytes"
    " [<to>], [<map>, <{coordinates}>], [<barrier>];"
)
TMA_STORE = Instruction(
    "@<mask> cp.async.bulk.tensor.<rank>d.global.shared::cta.bulk_group"
    " [<map>, <{coordinates}>], [<source>]; cp.async.bulk.commit_group;"
)
TMA_ADD = Instruction(
    "@<mask> cp.reduce.async.bulk.tensor.<rank>d.global.shared::cta.add.bulk_group"
    " [<map>, <{coordinates}>], [<source>]; cp.async.bulk.commit_group;"
)
BULK_LOAD = Instruction(
    "@<mask> cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    " [<place>], [<address>], <size>, [<barrier>];"
)
BULK_STORE = Instruction(
    "@<mask> cp.async.bulk.global.shared::cta.bulk_group [<address>], [<place>], <size>;"
    " cp.async.bulk.commit_group;"
)
TMA_WAIT = Instruction("cp.async.bulk.wait_group 0;")
TMA_WAIT_READ = Instruction("cp.async.bulk.wait_group.read <pending>;")

# Clusters

MAP_TO_RANK = pure("mapa.shared::cluster.u32 <out>, <address>, <rank>;")
LOAD_IN_CLUSTER = Instruction("@<mask> ld.shared::cluster<form> <out>, [<address>+<offset>];")
STORE_IN_CLUSTER = Instruction("@<mask> st.shared::cluster<form> [<address>+<offset>], <data>;")
SEND_IN_CLUSTER = Instruction(
    "@<mask> st.async.shared::cluster.mbarrier::complete_tx::bytes<form>"
    " [<address>+<offset>], <data>, [<barrier>];"
)
CLUSTER_BARRIER = Instruction("barrier.cluster.arrive; barrier.cluster.wait;")
CLUSTER_ARRIVE_RELAXED = Instruction("barrier.cluster.arrive.relaxed;")
CLUSTER_WAIT = Instruction("barrier.cluster.wait;")
MBARRIER_ARRIVE_IN_CLUSTER = Instruction(
    "@<mask> mbarrier.arrive.shared::cluster.b64 _, [<address>];"
)
TMA_MULTICAST = Instruction(
    "@<mask> cp.async.bulk.tensor.<rank>d.shared::cluster.global.mbarrier::complete_tx::bytes"
    ".multicast::cluster [<to>], [<map>, <{coordinates}>], [<barrier>], <ranks>;"
)

# Tensor cores

MMA_SYNC = Instruction("mma.sync.aligned.<shape>.row.col.<types> <out>, <{lhs}>, <{rhs}>, <out>;")
KEEP_ORDER = Instruction("pmevent.mask 0;")
"""Signals no event, but `ptxas` moves nothing across it."""
WGMMA_BEGIN = Instruction("{ .reg .b32 low; .reg .b64 lhs, rhs; wgmma.fence.sync.aligned;")
WGMMA_END = Instruction("}")
DESCRIPTOR = Instruction("add.s32 low, <start>, <offset>; mov.b64 <name>, {low, <high>};")
"""Goes straight before its `wgmma`. Made ahead of the fence, those of 16 steps would not fit in
the uniform registers, and `ptxas` would then keep none of the kernel's scalars there."""
WGMMA = Instruction("wgmma.mma_async.sync.aligned.<shape>.<types> <out>, <lhs>, <rhs>, <flags>;")
WGMMA_COMMIT = Instruction("wgmma.commit_group.sync.aligned;")
WGMMA_WAIT = Instruction("wgmma.wait_group.sync.aligned <pending>;")
