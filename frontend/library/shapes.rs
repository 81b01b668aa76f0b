//! Axes and positions
#[cutile::module]
mod shapes {
    /// With a new axis of extent 1: `sums.unsqueeze(1)` is a column.
    pub fn unsqueeze<E, S, const A: i32>(x: Tile<E, S>, axis: Const<A>) -> Tile<E, { S.insert(A, 1) }> {
        x.reshape(shape![S.insert(A, 1)])
    }

    /// Without an axis of extent 1.
    pub fn squeeze<E, S, const A: i32>(x: Tile<E, S>, axis: Const<A>) -> Tile<E, { S.without(A) }> {
        x.reshape(shape![S.without(A)])
    }

    /// `start`, `start + 1` and so on.
    pub fn arange<E: Number, const N: i32>(start: E, shape: Shape<{ [N] }>) -> Tile<E, { [N] }> {
        iota(shape) + start
    }

    /// Each element's position along the axis.
    pub fn positions<S, const A: i32>(shape: Shape<S>, axis: Const<A>) -> Tile<i32, S> {
        iota(shape![S[A]]).reshape(shape![[1; S.len()].with(A, S[A])]).broadcast(shape)
    }
}
