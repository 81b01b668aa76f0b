//! Runs three kernels with only the generated code and the driver.

mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

use kernels::{Bf16, Tensor};
use std::{ffi::c_void, ptr::null_mut};

// A crate such as `cudarc` would supply these.
unsafe extern "C" {
    fn cuInit(flags: u32) -> i32;
    fn cuDevicePrimaryCtxRetain(context: *mut *mut c_void, device: i32) -> i32;
    fn cuCtxSetCurrent(context: *mut c_void) -> i32;
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) -> i32;
    fn cuMemsetD32_v2(address: u64, word: u32, count: usize) -> i32;
    fn cuMemcpyDtoH_v2(host: *mut c_void, address: u64, bytes: usize) -> i32;
}

/// A tensor that holds a number over and over. A bf16 is the upper half of an f32.
fn filled<E, const RANK: usize>(shape: [usize; RANK], number: f32) -> Tensor<E, RANK> {
    let (bits, bytes) = (number.to_bits(), size_of::<E>() * shape.iter().product::<usize>());
    let word = if size_of::<E>() == 2 { bits | bits >> 16 } else { bits };
    let mut address = 0;
    assert_eq!(unsafe { cuMemAlloc_v2(&mut address, bytes) }, 0);
    assert_eq!(unsafe { cuMemsetD32_v2(address, word, bytes / 4) }, 0);
    Tensor::dense(address, shape)
}

fn first_of<E, const RANK: usize>(tensor: Tensor<E, RANK>) -> f32 {
    let mut word = 0u32;
    assert_eq!(unsafe { cuMemcpyDtoH_v2((&raw mut word).cast(), tensor.address, 4) }, 0);
    f32::from_bits(word << (32 - 8 * size_of::<E>()))
}

fn main() -> Result<(), kernels::Error> {
    let (mut context, stream) = (null_mut(), null_mut());
    assert_eq!(unsafe { cuInit(0) }, 0);
    assert_eq!(unsafe { cuDevicePrimaryCtxRetain(&mut context, 0) }, 0);
    assert_eq!(unsafe { cuCtxSetCurrent(context) }, 0);

    let head = |number| filled::<Bf16, 3>([1, 128, 128], number);
    let (z, c, o) = (filled([2500], 0.0), filled([128, 256], 0.0), head(0.0));
    let (a, b) = (filled([128, 64], 1.0), filled([64, 256], 2.0));
    unsafe {
        kernels::add_f32(stream, z, filled([2500], 1.0), filled([2500], 2.0))?;
        kernels::gemm_bf16(stream, c, a, b)?;
        kernels::attention_bf16(stream, o, head(1.0), head(1.0), head(5.0), 0.125)?;
        kernels::synchronize(stream)?;
    }
    println!("add {}\ngemm {}\nattention {}", first_of(z), first_of(c), first_of(o));

    let wrong_way_round = unsafe { kernels::gemm_bf16(stream, c, b, a) };
    println!("{}", wrong_way_round.unwrap_err());
    Ok(())
}
