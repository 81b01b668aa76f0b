#[cutile::entry(optimization_hints = (sm_90 = (occupancy = 0,),))] //~ ERROR E0502
fn hint() {}

#[cutile::entry(optimization_hints = (sm_90 = (occupancy = 2, occupancy = 4),))] //~ ERROR E0103
fn repeated() {}

#[cutile::entry(preconditions = (dim(x, 0) < 4,))] //~ ERROR E0502
fn form(x: &Tensor<f32, { [-1] }>) {}

#[cutile::entry(preconditions = (dim(x, 1) % 4 == 0,))] //~ ERROR E0207
fn axis(x: &Tensor<f32, { [-1] }>) {}

fn narrow<const N: u8>() -> u8 { N } //~ ERROR E0503

#[cutile::entry]
fn generic() { narrow::<300>(); }
