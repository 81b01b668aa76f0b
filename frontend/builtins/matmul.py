"""Matrix products"""

from tilery.dialect import tile
from tilery.frontend import terms
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.emission.values import Shape, Tile, apply

_OPERANDS = "a: Tile<A, L>, b: Tile<A, R>, acc: Tile<E, S>"


def _product_shape(site: Site) -> None:
    lhs, rhs, acc = (node.place for node in site.nodes[:3])

    def decide(a: Shape, b: Shape) -> None:
        name = site.callee.name
        if len(a) != len(b) or len(a) not in (2, 3) or a[:-2] != b[:-2]:
            message = f"`{name}` takes two matrices, or two equal batches of them"
            also = [lhs.label(f"has the shape {list(a)}")]
            raise rhs.error("E0301", message, f"has the shape {list(b)}", also)
        if a[-1] != b[-2]:
            help = f"try `{rhs.text}.transpose()`" if b[-1] == a[-1] and len(b) == 2 else None
            message, also = (
                f"inner dimensions of `{name}` differ",
                [lhs.label(f"has {a[-1]} columns")],
            )
            raise rhs.error("E0301", message, f"has {b[-2]} rows", also, help)
        product, given = (*a[:-1], b[-1]), site.callee.generics["S"]
        if not site.unifier.unify(given, terms.dims(product)):
            label = f"this is `{terms.show(given)}`, but the product is `{{{list(product)}}}`"
            raise acc.error("E0301", f"the accumulator of `{name}` has the wrong shape", label)

    site.when_known("L R", decide)


@builtin(
    "mmaf",
    f"<A: AnyFloat, E: Float, L, R, S>({_OPERANDS}) -> Tile<E, S>",
    "As `mma`, for floats.",
    _product_shape,
)
@builtin(
    "mmai",
    f"<A: Byte, L, R, S, E: Integer>({_OPERANDS}, a_sign: signedness::Mode,"
    " b_sign: signedness::Mode) -> Tile<E, S>",
    "As `mma`, for bytes read with the given signedness.",
    _product_shape,
)
@builtin(
    "mma",
    f"<A: ElementType, E: Number, L, R, S>({_OPERANDS}) -> Tile<E, S>",
    "`a @ b + acc`, at rank 2 or with a batch axis. `f16` and fp8 add into `f16` or `f32`; `bf16`,"
    " `tf32` and `f32` into `f32`; `f64` into `f64`; and bytes into `i32`.",
    _product_shape,
)
def _mma(_: Call, a: Tile, b: Tile, acc: Tile, *unsigned: bool) -> Tile:
    if a.element.is_float:
        return apply(tile.MMAF, a, b, acc)
    unsigned_lhs, unsigned_rhs = unsigned or (a.unsigned, b.unsigned)
    return apply(tile.MMAI, a, b, acc, unsigned_lhs=unsigned_lhs, unsigned_rhs=unsigned_rhs)


@builtin(
    "mmaf_with_fast_acc",
    f"<A: AnyFloat, E: Float, L, R, S>({_OPERANDS}, fast_acc: fast_acc::Mode) -> Tile<E, S>",
    "As `mmaf`. If `Enabled`, fp8 products may be summed with fewer bits than `f32` has.",
    _product_shape,
)
def _mmaf_with_fast_acc(_: Call, a: Tile, b: Tile, acc: Tile, is_fast: bool) -> Tile:
    return apply(tile.MMAF, a, b, acc, fast_acc=is_fast)


@builtin(
    "mmaf_scaled",
    "<A: AnyFloat, C: AnyFloat, L, R, S, U, V>(a: Tile<A, L>, b: Tile<A, R>, acc: Tile<f32, S>,"
    " a_scales: Tile<C, U>, b_scales: Tile<C, V>) -> Tile<f32, S>",
    "As `mma`, for fp8 or fp4 with one scale for each run of elements along the inner axis.",
    _product_shape,
)
def _mmaf_scaled(_: Call, a: Tile, b: Tile, acc: Tile, a_scales: Tile, b_scales: Tile) -> Tile:
    return apply(tile.MMAF_SCALED, a, b, acc, a_scales, b_scales)
