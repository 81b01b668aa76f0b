type Matrix = Tensor<f32, { [-1, -1] }>;

static TABLE: Global<i32, { [4] }> = Global::from_array([3, 1, 4, -1]);
static COUNTS: Global<AtomicI32, { [4] }> = Global::new(7);

#[cutile::entry]
fn globals(z: &mut Tensor<i32, { [4] }>) {
    let table = TABLE.load(ordering::Relaxed, scope::Device).0;
    let old = COUNTS.atomic_add(table, ordering::Relaxed, scope::Device).0;
    z.store(COUNTS.load(ordering::Relaxed, scope::Device).0 - old);
}

#[cutile::entry]
unsafe fn scratch(z: &mut Tensor<i32, { [256] }>) {
    let (first, second) = (alloca(256, 16, allocation::Local), alloca(256, 4, allocation::Global));
    let i = iota(z.shape());
    let at = |base: PointerTile<*mut i32, { [] }>, offsets| base.broadcast(shape![256]).offset_tile(offsets);
    store_ptr_tko(at(first, i), z.load(), ordering::Weak, None, None, None, Latency::<0>);
    store_ptr_tko(at(second, i), i * 1000, ordering::Weak, None, None, None, Latency::<0>);
    memory_fence_alias_tko(gdc_wait_tko(None));
    let read = |base| load_ptr_tko(at(base, 255 - i), ordering::Weak, None, None, None, None, Latency::<0>).0;
    z.store(read(first) + read(second));
}

#[cutile::entry]
fn signals(z: &mut Tensor<i32, { [4] }>) {
    z.store(z.load() + 1);
    gdc_launch_dependents_tko(Some(z.token()));
}

#[cutile::entry]
unsafe fn step_back<I: ElementType>(z: &mut Tensor<i32, { [1] }>, x: &Tensor<i32, { [-1] }>, by: I) {
    let before = get_tensor_base(x).offset(2).offset(by);
    let same = pointer_to_tile(cast_mut(get_tensor_base(x))).offset(2).offset_tile(scalar_to_tile(by));
    let read = |p| load_ptr_tko(p, ordering::Weak, None, None, None, None, Latency::<0>).0;
    z.store(tile_to_scalar(read(before) + read(same)));
}

#[cutile::entry]
unsafe fn views(z: &Tensor<f32, { [-1, -1, -1] }>, sums: &mut Matrix, x: &Tensor<f32, { [-1, -1, -1] }>) {
    let (rows, shape) = (3 - iota(shape![4]), shape![1, 4, 2]);
    let from: GatherScatterView<f32, _, 1> = make_gather_scatter_view(x, shape, padding::Zero);
    let (tile, _) = load_view_raw(&from, (1, rows, 3), None, ordering::Weak, scope::Device, tma::Enabled, None, [false; 3], shape);
    let to: StridedView<f32, _, { [1, 1, 1] }, { [0, 1, 2] }> = make_strided_view(z, shape, padding::None);
    store_view_raw(&to, tile, [0, 1, 1], None, ordering::Weak, scope::Device, tma::Enabled, None, [false; 3]);
    let parts = sums.partition_mut(shape![4, 2]);
    atomic_red_view_raw(&parts, tile.squeeze(0), [0, 1], atomic::AddF, ordering::Relaxed, scope::Device, None);
}

#[cutile::entry]
fn scaled<C: ElementType, const G: i32>(
    z: &mut Tensor<f32, { [16, 16] }>,
    a: &Tensor<f8e4m3fn, { [16, 128] }>,
    b: &Tensor<f8e4m3fn, { [128, 16] }>,
    a_scales: &Tensor<C, { [16, G] }>,
    b_scales: &Tensor<C, { [G, 16] }>,
) {
    let (left, right) = (a.load_tile(a.shape(), [0, 0]), b.load_tile(b.shape(), [0, 0]));
    let scales = (a_scales.load_tile(a_scales.shape(), [0, 0]), b_scales.load_tile(b_scales.shape(), [0, 0]));
    z.store(mmaf_scaled(left, right, z.load(), scales.0, scales.1));
}

#[cutile::entry]
fn powers(z: &mut Tensor<f32, { [8] }>, n: &Tensor<i32, { [8] }>) {
    z.store(fpowi(z.load(), load_tile_like(n, z)));
}

/// `h = a * h + b`, and the first largest `b`.
#[cutile::entry]
fn folds<E: ElementType, const S: [i32; 2], const AXIS: i32>(
    forward: &mut Tensor<E, S>,
    backward: &mut Tensor<E, S>,
    best: &mut Tensor<i32, S>,
    a: &Tensor<E, { [-1, -1] }>,
    b: &Tensor<E, { [-1, -1] }>,
) {
    let (a, b) = (load_tile_like(a, best), load_tile_like(b, best));
    let then = |(a1, b1): (E, E), (a2, b2): (E, E)| (a1 * a2, b1 * a2 + b2);
    forward.store(scan((a, b), AXIS, reverse::Forward, (E::ONE, E::ZERO), then).1);
    backward.store(scan((a, b), AXIS, reverse::Reverse, (E::ONE, E::ZERO), then).1);
    let (_, index) = reduce((b, positions(b.shape(), AXIS)), AXIS, (E::MIN, 0), |x, y| if y.0 > x.0 { y } else { x });
    best.store(index.unsqueeze(AXIS).broadcast(b.shape()));
}
