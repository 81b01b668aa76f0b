static PLAIN: i32 = 0; //~ ERROR E0004

fn bump(count: &mut i32) {
    *count += 1; //~ ERROR E0004
}

#[cutile::entry]
unsafe fn kernel(p: *mut f32) {
    let a = *p; //~ ERROR E0004
    println!("{}", 1); //~ ERROR E0004
    let mut count = PLAIN;
    let mut other = 0;
    bump(&mut other);
}

#[cutile::entry]
unsafe fn validated(x: &Tensor<i32, { [4] }>) {
    let (view, order) = (x.partition(shape![4]), ordering::Weak);
    load_view_tko_valid_check(&view, [0], None, order, scope::Device, tma::Enabled, None, [true], shape![4], true); //~ ERROR E0004
}
