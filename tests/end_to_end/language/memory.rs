static TICKETS: Global<i64, { [] }> = Global::new(-2);
static WEIGHT: Global<f32, { [] }> = Global::new(0.5 * 3.0);

unsafe fn over<E: ElementType>(address: *const E, count: i32) -> Tensor<E, { [-1] }> {
    let extents = Shape::<{ [-1] }> { dims: &[count] };
    make_tensor_view(pointer_to_tile(cast_mut(address)), extents, const_array![1], new_token_unordered())
}

#[cutile::entry]
unsafe fn sum_by_pointers<E: ElementType>(sum: *mut E, a: *const E, b: *mut E, count: i32) {
    let (four, at) = (shape![4], [program_id(0)]);
    let total = over(a, count).partition(four).load(at) + over(b, count).partition(four).load(at);
    over(sum, count).partition_mut(four).store(total, at);
}

#[cutile::entry]
fn through_its_address(z: &mut Tensor<f32, { [4] }>, x: &Tensor<f32, { [-1] }>) {
    let again = unsafe { over(cast_const(x.as_ptr() as *mut f32), x.shape()[0]) };
    z.store(x.load_like(z) + again.load_like(z));
}

#[cutile::entry]
unsafe fn backwards(z: &mut Tensor<f32, { [4] }>, x: *const f32, count: i32) {
    let offsets = count - 1 - iota(z.shape());
    let addresses = cast_tile_const(cast_tile_mut(pointer_to_tile(x).broadcast(z.shape())));
    let mask = Some(ge_tile(offsets, constant(0, z.shape())));
    let source = addresses.offset_tile(offsets);
    z.store(load_ptr_tko(source, ordering::Weak, None, mask, Some(-1.0), None, Latency::<0>).0);
}

#[cutile::entry]
unsafe fn from_a_table(z: &mut Tensor<i32, { [2] }>, table: &Tensor<i64, { [-1] }>, which: &Tensor<i32, { [1] }>) {
    let index = tile_to_scalar(which.load_tile(shape![1], [0]).reshape(shape![]));
    z.store(load_tensor(table, [index], shape![2], const_array![1]).load_like(z));
}

#[cutile::entry]
fn unsigned_bytes(z: &mut Tensor<u8, { [5, 4] }>, x: &Tensor<u8, { [2, 4] }>) {
    let row = shape![1, 4];
    let (a, b) = (x.load_tile(row, [0, 0]), x.load_tile(row, [1, 0]));
    let mut out = z.partition_mut(row);
    out.store(a / b, [0, 0]);
    out.store(a % b, [1, 0]);
    out.store(maxi(a, b), [2, 0]);
    out.store(mini(a, b), [3, 0]);
    out.store(convert_tile(cmpi(a, b, predicate::GreaterThan)), [4, 0]);
}

#[cutile::entry]
fn take_tickets(z: &mut Tensor<f32, { [1] }>) {
    let (ticket, _) = TICKETS.atomic_add(scalar_to_tile(1), ordering::AcqRel, scope::Device);
    let weight = WEIGHT.load(ordering::Weak, scope::Device).0;
    let token = z.store((convert_tile(ticket) * weight).reshape(shape![1]));
    set_tensor_token(z, join_tokens(&[token]));
}

#[cutile::entry]
fn extremes(z: &mut Tensor<f32, { [4, 2] }>, x: &Tensor<f32, { [2] }>) {
    let a = x.load_tile(shape![2], [0]).reshape(shape![1, 2]);
    let (one, nan) = (constant(1.0, a.shape()), constant(f32::NAN, a.shape()));
    let mut out = z.partition_mut(a.shape());
    out.store(maxf(a, one, nan::Disabled, ftz::Disabled), [0, 0]);
    out.store(maxf(one, a, nan::Enabled, ftz::Disabled), [1, 0]);
    out.store(minf(nan, one, nan::Disabled, ftz::Disabled), [2, 0]);
    out.store(convert_tile(ne_tile(a, a)), [3, 0]);
}

#[cutile::entry]
fn true_f32_product(z: &mut Tensor<f32, { [16, 16] }>, a: &Tensor<f32, { [16, 16] }>) {
    z.store(mma(a.load_like(z), z.load(), constant(0.0, z.shape())));
}

#[cutile::entry]
fn scaled_product(
    z: &mut Tensor<f32, { [16, 16] }>,
    a: &Tensor<f4e2m1fnx2, { [16, 16] }>,
    scales: &Tensor<f8e4m3fn, { [16, 2] }>,
) {
    let (a, scales) = (a.load_like(z).unpack(shape![16, 32]), scales.load_tile(scales.shape(), [0, 0]));
    z.store(mmaf_scaled(a, a.transpose(), z.load(), scales, scales.transpose()));
}

fn larger_magnitude(a: i32, b: i32) -> i32 {
    if a * a >= b * b { a } else { b }
}

#[cutile::entry]
fn combine(z: &mut Tensor<i32, { [4, 8] }>) {
    let t = z.load();
    let peaks: Tile<i32, { [4, 1] }> = reduce(t, 1, 0, larger_magnitude);
    let last_nonzero = scan(t, 1, reverse::Forward, 0, |a, b| if b != 0 { b } else { a });
    let sum = reduce(reduce(t, 0, 0, |a, b| b + a), 0, i32::MIN, max);
    z.store(peaks.broadcast(z.shape()) * 100 + last_nonzero + tile_to_scalar(sum) * 10000);
}

#[cutile::entry]
fn report(x: &Tensor<i32, { [2] }>, scale: f32) {
    let t = x.load_tile(shape![2], [0]);
    cuda_tile_print!("{{{}}} 100%s \"é\" {} {}\n", t, scale, 200u8);
    print_tko("{%04x}%%\n", t, None);
    cuda_tile_assert!(gt_tile(t, constant(0, shape![2])), "not {positive} %d");
}
