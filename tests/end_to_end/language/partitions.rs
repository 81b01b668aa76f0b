#[cutile::entry]
fn number_tiles<const S: [i32; 2]>(z: &mut Tensor<i32, S>, extra: i32) {
    let (row, column, _) = get_tile_block_id();
    let mut tiles = z.partition_mut(shape![1, 4]);
    for i in 0..num_tiles(&tiles, 0) {
        for j in 0..num_tiles(&tiles, 1) + extra {
            tiles.store(constant(1000 * row + 100 * column + 10 * i + j, shape![1, 4]), [i, j]);
        }
    }
}

#[cutile::entry]
fn store_at(z: &mut Tensor<i32, { [4] }>, at: &Tensor<i32, { [-1] }>) {
    let index = tile_to_scalar(at.load_tile(shape![1], [program_id(0)]).reshape(shape![]));
    z.partition_mut(shape![2]).store(constant(1, shape![2]), [index]);
}

#[cutile::entry]
fn permuted(z: &mut Tensor<i32, { [2, 4, 2] }>, x: &Tensor<i32, { [-1, -1, -1] }>) {
    let (i, j, k) = get_tile_block_id();
    z.store(x.partition_permuted(shape![2, 4, 2], const_array![2, 0, 1]).load([i, j, k]));
}

#[cutile::entry]
fn rank_four(z: &mut Tensor<i32, { [1, 1, 2, 8] }>, x: &Tensor<i32, { [-1, -1, -1, -1] }>) {
    z.store(load_tile_like(x, z) + z.shape()[3]);
}

/// Each tile gets its place in the order of the walk.
#[cutile::entry]
fn walk<const M: [i32; 3]>(mut z: MappedPartitionMut<i32, { [1, 1, 2] }, M>) {
    let mut number = program_id(0);
    for index in z.iter_indices() {
        z.store(constant(number, shape![1, 1, 2]), index);
        number += num_programs(0);
    }
}

#[cutile::entry(deny_in_kernel_checks = true)]
fn owned_rows(
    mut z: MappedPartitionMut<f32, { [1, 4] }, { [1, 0] }>,
    mut copy: MappedPartitionMut<f32, { [1, 4] }, { [1, 0] }>,
    x: &Tensor<f32, { [-1, -1] }>,
) {
    let columns = num_tiles(&z, 1).into_dim();
    let tiles = x.partition(shape![1, 4]).with_bounds((num_tiles(&z, 0), columns));
    for index in z.iter_indices_with(&copy) {
        let (row, _) = index.components();
        let mut sum = constant(0.0, shape![1, 4]);
        for j in columns {
            let tile = tiles.load(coord((row, j)));
            sum += tile;
            z.store(sum, coord((row, j)));
            copy.store(tile, coord((row, j)));
        }
    }
}

#[cutile::entry]
fn some_rows(mut z: MappedPartitionMut<i32, { [1, 2] }, { [2, 1] }>, start: i32, count: i32) {
    for index in z.iter_indices_within([(start, count), (1, -1)]) {
        let [row, column] = index.coords();
        z.store(constant(10 * row + column, shape![1, 2]), index);
    }
}

#[cutile::entry]
fn unproved(z: &mut Tensor<i32, { [1, 1] }>, x: &Tensor<i32, { [-1, -1] }>) {
    let tiles = x.partition(shape![1, 1]).with_bounds((1, 4));
    let column = tile_to_scalar(z.load().reshape(shape![]));
    z.store(tiles.load(coord((0, column))));
}

#[cutile::entry(preconditions = (dim(x, 0) == dim(z, 0), dim(x, 0) % 4 == 0))]
fn with_preconditions(z: &mut Tensor<i32, { [4] }>, x: &Tensor<i32, { [-1] }>) {
    z.store(x.load_like(z));
}

#[cutile::entry(unchecked_accesses = true, optimization_hints = (sm_90 = (occupancy = 2,),))]
unsafe fn unchecked(z: &mut Tensor<i32, { [2] }>, x: &Tensor<i32, { [-1] }>) {
    z.store(x.partition(shape![2]).load([program_id(0)]));
}

#[cutile::entry]
unsafe fn windows(z: &mut Tensor<f32, { [2, 4] }>, x: &Tensor<f32, { [-1, -1] }>) {
    let view: StridedView<f32, { [2, 4] }, { [1, 3] }, { [1, 0] }> =
        make_strided_view(x, shape![2, 4], padding::NegInf);
    let (i, j, _) = get_tile_block_id();
    let token = new_token_unordered();
    z.store(load_strided_view_tko(&view, [i, j], token, ordering::Relaxed, scope::Device).0);
}

#[cutile::entry]
unsafe fn rows_at(z: &mut Tensor<i32, { [4, 2] }>, x: &Tensor<i32, { [-1, -1] }>, at: &Tensor<i32, { [4] }>) {
    let view: GatherScatterView<i32, { [4, 2] }, 0> = make_gather_scatter_view(x, z.shape(), padding::Zero);
    let (rows, token) = (at.load_tile(shape![4], [0]), new_token_unordered());
    z.store(load_gather_scatter_view_tko(&view, rows, program_id(1), token, ordering::Weak, scope::Device).0);
}

#[cutile::entry]
fn add_into(z: &mut Tensor<i32, { [-1] }>) {
    let mut tiles = z.partition_mut(shape![4]);
    for k in 0..2 {
        atomic_red_view_tko(&mut tiles, iota(shape![4]), [k], atomic::Add, ordering::Relaxed, scope::Device);
    }
}

#[cutile::entry]
fn five_axes(z: &mut Tensor<i32, { [1, 2, 2, 2, 4] }>, ids: &mut Tensor<i32, { [1, 1, 1, 1, 1] }>, x: &Tensor<i32, { [-1, -1, -1, -1, -1] }>) {
    z.store(x.load_like(z) + 1);
    let number = (program_id(0) * num_programs(1) + program_id(1)) * num_programs(2) + program_id(2);
    let number = (number * num_programs(3) + program_id(3)) * num_programs(4) + program_id(4);
    ids.store(number.broadcast(ids.shape()));
}

#[cutile::entry]
fn count_blocks(z: &mut Tensor<i32, { [1, 1, 1] }>, counts: &mut Tensor<i32, { [-1] }>) {
    z.store(program_id(2).broadcast(z.shape()));
    counts.atomic_add(program_id(2), 1);
}

#[cutile::entry]
fn aggregate<E: atomic::AtomicAdd>(
    sums: &AddTensor<E, { [-1] }>,
    tops: &MaxTensor<u32, { [-1] }>,
    bits: &OrTensor<u32, { [6] }>,
    x: &Tensor<E, { [-1, -1] }>,
) {
    let (row, column, _) = get_tile_block_id();
    let values = x.load_tile(shape![1, 4], [row, column]).squeeze(0);
    let tiles: AddPartition<E, { [4] }> = sums.partition(shape![4]);
    let _done: Token = tiles.atomic_add([column], values);
    tops.partition(shape![4]).atomic_max([column], values as u32);
    bits.partition(shape![4]).atomic_or([num_tiles(&tiles, 0) - 1 - column], values as u32);
}

#[cutile::entry]
fn own_address(z: &mut Tensor<i32, { [2, 4] }>) {
    let first = pointer_to_tile(if program_id(0) == 0 { z.subtensor_mut_ptr() } else { z.block_tile_ptr() });
    let number = scalar_to_tile(10 * program_id(0) + program_id(1) + 1);
    unsafe { store_ptr_tko(first, number, ordering::Weak, None, None, None, Latency::<0>) };
}

#[cutile::entry]
fn checks_alone(z: &mut Tensor<i32, { [4] }>, x: &Tensor<i32, { [-1] }>, at: &Tensor<i32, { [2] }>) {
    let (from, to) = (x.partition(shape![2]), z.partition_mut(shape![2]));
    check_partition_access(&from, [at[0]]);
    check_partition_access_mut(&to, [at[1]]);
    let (ordering, scope) = (ordering::Weak, scope::Device);
    let pair = load_view_tko_valid_check(&from, [at[0]], None, ordering, scope, tma::Enabled, None, [false], shape![2], false).0;
    z.store(cat(pair, pair, 0));
}

#[cutile::entry]
fn bounded_checks_alone(z: &mut Tensor<i32, { [-1, -1] }>, x: &Tensor<i32, { [-1, -1] }>, read: i32, written: i32) {
    check_bounded_partition_access(&x.partition(shape![1, 1]).with_bounds((2, 1)), coord((read, 0)));
    check_bounded_partition_access_mut(&z.partition_mut(shape![1, 1]).with_bounds((2, 1)), coord((written, 0)));
    z[(0, 0)] = 7;
}
