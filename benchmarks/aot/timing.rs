//! Times the generated Rust launchers: see __init__.py.

mod kernels {
    include!(env!("KERNELS"));
}

use kernels::{Stream, Tensor};
use std::{ffi::c_void, io::Read, ptr::null_mut, thread::sleep, time::Duration};

const BYTES: usize = 1 << 30;
const NOISE_BYTES: usize = 1 << 24;
const SAMPLES: usize = 11;
const CALLS: usize = 4;

unsafe extern "C" {
    fn cuInit(flags: u32) -> i32;
    fn cuDevicePrimaryCtxRetain(context: *mut *mut c_void, device: i32) -> i32;
    fn cuCtxSetCurrent(context: *mut c_void) -> i32;
    fn cuCtxSynchronize() -> i32;
    fn cuStreamCreate(stream: *mut Stream, flags: u32) -> i32;
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) -> i32;
    fn cuMemcpyHtoD_v2(address: u64, host: *const u8, bytes: usize) -> i32;
    fn cuMemcpyDtoH_v2(host: *mut u64, address: u64, bytes: usize) -> i32;
    fn cuEventCreate(event: *mut *mut c_void, flags: u32) -> i32;
    fn cuEventRecord(event: *mut c_void, stream: Stream) -> i32;
    fn cuEventElapsedTime(milliseconds: *mut f32, start: *mut c_void, end: *mut c_void) -> i32;
}

macro_rules! must {
    ($($call:expr),*) => { $(assert_eq!(unsafe { $call }, 0);)* };
}

fn time(name: &str, stream: Stream, out: u64, launch: impl Fn() -> Result<(), kernels::Error>) {
    let (mut start, mut end, mut times) = (null_mut(), null_mut(), [0.0; SAMPLES]);
    must!(cuEventCreate(&mut start, 0), cuEventCreate(&mut end, 0));
    for time in &mut times {
        sleep(Duration::from_millis(20));
        launch().unwrap();
        must!(cuEventRecord(start, stream));
        (0..CALLS).for_each(|_| launch().unwrap());
        must!(cuEventRecord(end, stream));
        unsafe { kernels::synchronize(stream) }.unwrap();
        must!(cuEventElapsedTime(time, start, end));
    }
    times.sort_by(f32::total_cmp);
    let mut words = vec![0; NOISE_BYTES / 8];
    must!(cuMemcpyDtoH_v2(words.as_mut_ptr(), out, NOISE_BYTES));
    let sum = words.into_iter().fold(0, u64::wrapping_add);
    println!("gpu {name} {} {sum}", 1e3 * times[SAMPLES / 2] / CALLS as f32);
}

fn main() {
    let (mut context, mut stream, mut buffers) = (null_mut(), null_mut(), [0; 3]);
    must!(cuInit(0), cuDevicePrimaryCtxRetain(&mut context, 0), cuCtxSetCurrent(context));
    must!(cuStreamCreate(&mut stream, 1));
    for buffer in &mut buffers {
        must!(cuMemAlloc_v2(buffer, BYTES));
    }
    let ([out, a, b], mut noise) = (buffers, vec![0; NOISE_BYTES]);
    for buffer in [a, b] {
        std::io::stdin().read_exact(&mut noise).unwrap();
        for start in (0..BYTES).step_by(NOISE_BYTES) {
            must!(cuMemcpyHtoD_v2(buffer + start as u64, noise.as_ptr(), NOISE_BYTES));
        }
    }
    must!(cuCtxSynchronize());

    let [z, x, y] = buffers.map(|address| Tensor::dense(address, [1 << 28]));
    time("add", stream, out, || unsafe { kernels::add_f32(stream, z, x, y) });
    let [c, a, b] = buffers.map(|address| Tensor::dense(address, [4096, 4096]));
    time("gemm", stream, out, || unsafe { kernels::gemm_bf16(stream, c, a, b) });
    let [o, q, k] = buffers.map(|address| Tensor::dense(address, [128, 4096, 128]));
    time("attention", stream, out, || unsafe { kernels::attention_bf16(stream, o, q, k, q, 0.125) });
}
