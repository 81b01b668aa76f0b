#[cutile::entry]
fn kernel<const B: i32>(z: &mut Tensor<f16, { [B] }>, x: &Tensor<f32, { [-1] }>, n: i32) {
    let t = load_tile_like(x, z);
    z.store(t); //~ ERROR E0201
    let a: i64 = n; //~ ERROR E0201
    let b = t + t.reshape(shape![1, B]); //~ ERROR E0201
    let c: f32 = 1; //~ ERROR E0201
    let (d, e) = get_tile_block_id(); //~ ERROR E0201
    if n {} //~ ERROR E0201
    let f = exp2(t); //~ ERROR E0202
    let g = exp(constant(1i32, shape![4])); //~ ERROR E0204
    let h = t & t; //~ ERROR E0204
    let i = (t < t) + t; //~ ERROR E0204
    let j = t as bool; //~ ERROR E0204
    let k = n[0]; //~ ERROR E0204
    let l = shape![n]; //~ ERROR E0205
    let m = 256u8; //~ ERROR E0206
    let o = shape![B / 0]; //~ ERROR E0206
}
