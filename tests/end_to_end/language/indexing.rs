type Table = Tensor<i32, { [-1, -1] }>;
type List = Tensor<i32, { [-1] }>;

#[cutile::entry]
fn element(z: &mut Table, x: &Table, ids: &List, i: i64) {
    z[[1, 2]] = x[(ids[i], 3)];
}

#[cutile::entry]
fn lookup(z: &mut Tensor<i32, { [4] }>, x: &List, ids: &List) {
    z.store(x[load_tile_like(ids, z)]);
}

#[cutile::entry]
fn gathers(z: &mut Tensor<i32, { [20, 8] }>, x: &Table, ids: &List) {
    let (rows, shape) = (ids.load_tile(shape![4], [0]), shape![4, 8]);
    let columns = iota(shape![8]).unsqueeze(0);
    let mut out = z.partition_mut(shape);
    out.store(x.gather((rows.unsqueeze(1), columns + 4)), [0, 0]);
    out.store(x.gather_masked((rows.unsqueeze(1), columns), columns % 2 == 0, -7), [1, 0]);
    out.store(x.gather_tile(shape, (rows, 1)), [2, 0]);
    out.store(x.load_masked(shape, [1, 1], columns != 0, -7), [3, 0]);
    out.store(x[(rows.unsqueeze(1) & 3, columns)], [4, 0]);
}

#[cutile::entry]
fn scatters(z: &mut Table, ids: &List) {
    let rows = ids.load_tile(shape![4], [0]);
    z.scatter_tile(constant(1, shape![4, 4]), (rows, 2));
    z.scatter((rows, 0), 2);
    z.scatter_masked((rows, 1), 3, rows < 5);
    z.store_at(constant(4, shape![4, 2]), [1, 2]);
}

#[cutile::entry]
fn clear_odd(z: &mut Tensor<i32, { [4] }>) {
    z.store_masked(0, z.load() % 2 == 1);
}

#[cutile::entry]
fn updates<E: ElementType>(
    sums: &mut Tensor<E, { [-1] }>,
    tops: &mut Tensor<E, { [-1] }>,
    lows: &mut Tensor<E, { [-1] }>,
    bins: &List,
    values: &Tensor<E, { [-1] }>,
) {
    let bin = bins.load_tile(shape![64], [program_id(0)]);
    let value = values.load_tile(shape![64], [program_id(0)]);
    sums.atomic_add(bin, value);
    tops.atomic_max(bin, value);
    lows.atomic_min(bin, value);
}

#[cutile::entry]
fn slices(z: &mut Table, x: &Table, extent: &List) {
    let (start, length) = (extent[0], extent[1]);
    let corner = x[start..start + length].slice(1, 7, 3);
    z.slice_mut(0, start, length).store_at(corner.load_tile(shape![4, 8], [0, 0]), [0, 0]);
}

#[cutile::entry]
fn picks<E: ElementType, const M: i32, const N: i32>(
    across: &mut Tensor<E, { [M, N] }>,
    down: &mut Tensor<E, { [M, N] }>,
    both: &mut Tensor<E, { [M, N] }>,
    x: &Tensor<E, { [-1, -1] }>,
    index: &Table,
) {
    let (tile, places) = (load_tile_like(x, across), load_tile_like(index, across));
    across.store(take_along(tile, places, 1));
    down.store(tile.take_along(places % M, 0));
    both.store(tile[(places % M, places)] + tile[[0, 1]]);
}
