static COUNTER: Global<i32, { [] }> = Global::new(0);

fn put(z: &mut Tensor<i32, { [1] }>, value: i32) {
    z.store(constant(value, shape![1]))
}

fn bump() -> bool {
    COUNTER.atomic_add(scalar_to_tile(1), ordering::Relaxed, scope::Device);
    true
}

#[cutile::entry]
fn short_circuit(z: &mut Tensor<i32, { [1] }>, flag: bool) {
    COUNTER.store(scalar_to_tile(0), ordering::Relaxed, scope::Device);
    let a = false && bump();
    let b = true || bump();
    let c = flag && bump();
    let d = !flag || bump();
    let (count, _) = COUNTER.load(ordering::Relaxed, scope::Device);
    put(z, tile_to_scalar(count));
}

#[cutile::entry]
fn early_return(z: &mut Tensor<i32, { [1] }>) {
    if program_id(0) >= 2 {
        return;
    }
    put(z, 1);
}

#[cutile::entry]
fn return_inside_an_argument(z: &mut Tensor<i32, { [1] }>) {
    z.store(if program_id(0) % 2 == 1 { return } else { constant(7, shape![1]) });
}

fn first_factor(n: i32) -> (i32, i32) {
    for a in 2..n {
        for b in 2..=a {
            if a * b == n {
                return (a, b);
            }
        }
    }
    (n, 1)
}

#[cutile::entry]
fn return_from_nested_loops(z: &mut Tensor<i32, { [1] }>) {
    let (a, b) = first_factor(program_id(0) + 10);
    put(z, a * 100 + b);
}

#[cutile::entry]
fn collatz(z: &mut Tensor<i32, { [1] }>) {
    let (mut n, mut steps) = (program_id(0) + 1, 0);
    let total = loop {
        if n == 1 {
            break steps;
        }
        n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        steps += 1;
    };
    put(z, total);
}

#[cutile::entry]
fn count_trips<I: ElementType, const INCLUSIVE: bool>(
    z: &mut Tensor<i32, { [1] }>,
    start: I,
    stop: I,
    step: i32,
) {
    let mut trips = 0;
    let range = if INCLUSIVE { start..=stop } else { start..stop };
    for _ in range.step_by(step as usize) {
        trips += 1;
    }
    put(z, trips);
}

#[cutile::entry]
fn tiles_leave_a_loop(z: &mut Tensor<f32, { [8] }>, x: &Tensor<f32, { [-1] }>, limit: f32) {
    let tiles = x.partition(shape![8]);
    let mut sum = constant(0.0, shape![8]);
    for k in 0..num_tiles(&tiles, 0) {
        if k == 1 {
            continue;
        }
        sum += tiles.load([k]);
        if tile_to_scalar(reduce_max(sum, 0)) > limit {
            break;
        }
    }
    z.store(sum);
}

#[cutile::entry]
fn choose_a_tensor(z: &mut Tensor<i32, { [1] }>, a: &Tensor<i32, { [-1] }>, b: &Tensor<i32, { [-1] }>) {
    let source = if program_id(0) < 2 { a } else { b };
    z.store(source.partition(shape![1]).load([program_id(0)]));
}

#[cutile::entry]
fn only_the_live_arm<const N: i32>(z: &mut Tensor<i32, { [1] }>) {
    let is_wide = N > 1;
    if is_wide {
        z.store(reduce_sum(iota(shape![N]), 0));
        return;
    }
    z.store(constant(-1, shape![N]));
}

#[cutile::entry]
fn arrays(z: &mut Tensor<i32, { [1] }>, last: i32) {
    let mut table = [(0, 1); 4];
    for k in 1..table.len() as i32 {
        table[k].0 = table[k - 1].0 + k;
        table[k].1 *= 2;
    }
    let [_, _, (a, b), _] = table;
    put(z, table[last].0 * 100 + a * 10 + b);
}

#[cutile::entry]
fn triangle(z: &mut Tensor<i32, { [1] }>, last: i32) {
    let mut sum = 0;
    for k in 0..=last {
        sum += k;
    }
    put(z, sum);
}

/// Each value of each loop adds a digit, its distance from `start` plus one.
#[cutile::entry]
fn backwards<I: ElementType>(z: &mut Tensor<i64, { [4] }>, start: I, stop: I, step: i32) {
    let mut digits = [0i64; 4];
    for i in (start..stop).rev() {
        digits[0] = digits[0] * 10 + (i - start) as i64 + 1;
    }
    for i in (start..=stop).step_by(step as usize).rev() {
        digits[1] = digits[1] * 10 + (i - start) as i64 + 1;
    }
    for i in (start..stop).rev().step_by(step as usize) {
        digits[2] = digits[2] * 10 + (i - start) as i64 + 1;
    }
    for i in (start..=stop).rev().step_by(step as usize).rev() {
        digits[3] = digits[3] * 10 + (i - start) as i64 + 1;
    }
    let mut out = z.partition_mut(shape![1]);
    for k in 0..4 {
        out.store(constant(digits[k], shape![1]), [k]);
    }
}

#[cutile::entry]
fn last_tile_first(z: &mut Tensor<i32, { [2] }>, x: &Tensor<i32, { [-1] }>) {
    let tiles = x.partition(shape![2]);
    let mut digits = constant(0, shape![2]);
    for k in (0..num_tiles(&tiles, 0)).rev() {
        digits = digits * 10 + tiles.load([k]);
    }
    z.store(digits);
}
