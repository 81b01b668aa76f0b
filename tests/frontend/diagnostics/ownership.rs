#[cutile::entry]
fn overlap(z: &mut Tensor<f32, { [24] }>) {
    let mut tiles = z.partition_mut(shape![16]); //~ ERROR E0405
}

#[cutile::entry]
fn foreign(
    a: MappedPartitionMut<f32, { [4, 4] }, { [1, 1] }>,
    mut b: MappedPartitionMut<f32, { [4, 4] }, { [1, 1] }>,
) {
    let zero = constant(0.0, shape![4, 4]);
    for index in a.iter_indices() {
        b.store(zero, index); //~ ERROR E0406
    }
    for index in b.iter_indices() {
        let (row, column) = index.components();
        b.store(zero, coord((column, row))); //~ ERROR E0406
        b.store(zero, coord((row, column + 1))); //~ ERROR E0406
        b.store(zero, coord((row, column)));
    }
}

#[cutile::entry]
fn promise(z: &mut Tensor<i32, { [4] }>, n: i32) {
    z.store(assume_div_by::<_, 4>(n)); //~ ERROR E0407
}

#[cutile::entry]
fn scatter(z: &mut Tensor<i32, { [4] }>, n: i32) {
    z[n] = 1; //~ ERROR E0405
}
