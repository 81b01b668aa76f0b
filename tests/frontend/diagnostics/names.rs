use super::elsewhere::gelu;

#[cutile::entry]
fn kernel<const B: i32>(z: &mut Tensor<f32, { [B] }>, x: &Tensor<f32, { [-1] }>) {
    let values = load_tile_like(x, z);
    let a = valeus + values; //~ ERROR E0101
    let b = reduce_sun(values, 0); //~ ERROR E0101
    let c: Tiel<f32, { [B] }> = values; //~ ERROR E0101
    let d = exp2(values, ftz::Enable); //~ ERROR E0101
    let e = values.reshpe(shape![B, 1]); //~ ERROR E0102
    let f = values.log(); //~ ERROR E0102
    let g = get_tile_block_id().3; //~ ERROR E0102
    let h = gelu(values); //~ ERROR E0101
    // One mistake is reported once.
    z.store(a + b + c + d + e.reshape(shape![B]) + h);
}
