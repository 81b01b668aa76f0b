"""The part of generated Rust that is the same for every kernel. `c_support` is its twin."""

TYPES = r"""
/// A `CUstream`, or a `cudaStream_t`. Null is the default stream.
pub type Stream = *mut core::ffi::c_void;

/// A tensor on the GPU. Its strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<E, const RANK: usize> {
    /// Of its first element: a `CUdeviceptr`.
    pub address: u64,
    /// The extent of each axis.
    pub shape: [usize; RANK],
    /// The distance between neighbours on each axis.
    pub strides: [isize; RANK],
    element: core::marker::PhantomData<E>,
}

impl<E, const RANK: usize> Tensor<E, RANK> {
    /// A tensor with these strides.
    pub fn strided(address: u64, shape: [usize; RANK], strides: [isize; RANK]) -> Self {
        Self { address, shape, strides, element: core::marker::PhantomData }
    }

    /// A tensor that is row-major, with no gaps.
    pub fn dense(address: u64, shape: [usize; RANK]) -> Self {
        let mut strides = [1isize; RANK];
        for axis in (1..RANK).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis] as isize);
        }
        Self::strided(address, shape, strides)
    }
}

/// The address of an `E` on the GPU.
#[derive(Clone, Copy, Debug)]
pub struct Pointer<E> {
    /// A `CUdeviceptr`.
    pub address: u64,
    element: core::marker::PhantomData<E>,
}

impl<E> Pointer<E> {
    /// A pointer to this address.
    pub fn new(address: u64) -> Self {
        Self { address, element: core::marker::PhantomData }
    }
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Nothing ran.
    BadArgument,
    /// None of the built targets suits this GPU.
    UnsupportedDevice,
    /// With its `CUresult`.
    DriverFailed(i32),
    /// A check failed while an earlier kernel ran.
    KernelFailed,
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// For programs.
    pub kind: ErrorKind,
    /// For people.
    pub message: String,
}

impl core::fmt::Display for Error {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
"""

FUNCTIONS = r"""
use super::{Error, ErrorKind, Stream};
use core::ffi::{CStr, c_char, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 3],
    unused: [u32; 13],
}

#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Stream,
    attributes: *const Attribute,
    attribute_count: u32,
}

#[link(name = "cuda")]
unsafe extern "C" {
    fn cuGetErrorName(result: i32, name: *mut *const c_char) -> i32;
    fn cuGetErrorString(result: i32, meaning: *mut *const c_char) -> i32;
    fn cuCtxGetId(context: *mut c_void, id: *mut u64) -> i32;
    fn cuCtxGetDevice(device: *mut i32) -> i32;
    fn cuCtxSynchronize() -> i32;
    fn cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: i32) -> i32;
    fn cuThreadExchangeStreamCaptureMode(mode: *mut i32) -> i32;
    fn cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: u32) -> i32;
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, memory: *mut c_void, flags: u32) -> i32;
    fn cuModuleLoadData(module: *mut *mut c_void, image: *const c_void) -> i32;
    fn cuModuleGetFunction(found: *mut *mut c_void, of: *mut c_void, name: *const c_char) -> i32;
    fn cuFuncSetAttribute(function: *mut c_void, attribute: i32, value: i32) -> i32;
    fn cuModuleGetGlobal_v2(
        address: *mut u64, bytes: *mut usize, module: *mut c_void, name: *const c_char,
    ) -> i32;
    fn cuMemcpyHtoDAsync_v2(address: u64, host: *const c_void, bytes: usize, on: Stream) -> i32;
    fn cuStreamCreate(stream: *mut Stream, flags: u32) -> i32;
    fn cuStreamDestroy_v2(stream: Stream) -> i32;
    fn cuStreamSynchronize(stream: Stream) -> i32;
    fn cuLaunchKernelEx(
        config: *const Config, function: *mut c_void, arguments: *const *const c_void,
        extra: *const c_void,
    ) -> i32;
    fn cuTensorMapEncodeTiled(
        map: *mut TensorMap, data_type: i32, rank: u32, address: u64, extents: *const u64,
        strides: *const u64, sizes: *const u32, steps: *const u32, interleave: i32, swizzle: i32,
        promotion: i32, fill: i32,
    ) -> i32;
}

const CU_MULTIPROCESSOR_COUNT: i32 = 16;
const CU_COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const CU_COMPUTE_CAPABILITY_MINOR: i32 = 76;
const CU_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
const CU_MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
const CU_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: i32 = 14;
const CU_CLUSTER_DIMENSION: u32 = 4;
const CU_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
const CU_STREAM_CAPTURE_MODE_RELAXED: i32 = 2;
const CU_STREAM_NON_BLOCKING: u32 = 1;
const CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;
const CU_L2_PROMOTION_L2_128B: i32 = 2;
const CU_ERROR_NOT_INITIALIZED: i32 = 3;
const CU_ERROR_INVALID_CONTEXT: i32 = 201;
const SEARCH_BUDGET: i32 = 200_000;

macro_rules! driver {
    ($name:ident($($argument:expr),* $(,)?)) => {
        match unsafe { $name($($argument),*) } {
            0 => {}
            result => return Err(driver_failed(stringify!($name), result)),
        }
    };
}

#[cold]
fn driver_failed(call: &str, result: i32) -> Error {
    let ask = |question: unsafe extern "C" fn(i32, *mut *const c_char) -> i32| {
        let mut answer = null();
        let is_known = unsafe { question(result, &mut answer) } == 0 && !answer.is_null();
        is_known.then(|| unsafe { CStr::from_ptr(answer) }.to_string_lossy().into_owned())
    };
    let name = ask(cuGetErrorName).unwrap_or("an unknown error".into());
    let meaning = match result {
        CU_ERROR_NOT_INITIALIZED | CU_ERROR_INVALID_CONTEXT => {
            "make a CUDA context current on this thread first".into()
        }
        _ => ask(cuGetErrorString).unwrap_or("no more is known".into()),
    };
    let message = format!("{call} failed with {name}: {meaning}");
    Error { kind: ErrorKind::DriverFailed(result), message }
}

#[cold]
pub fn refuse(kind: ErrorKind, texts: &[&str], values: &[i128]) -> Result<(), Error> {
    let mut message = texts[0].to_owned();
    for (value, text) in values.iter().zip(&texts[1..]) {
        message += &format!("{value}{text}");
    }
    Err(Error { kind, message })
}

pub fn bit_length(value: i128) -> i128 {
    (128 - value.unsigned_abs().leading_zeros()).into()
}

/// Each term is a step that may be taken from 0 to `most` times.
fn search(terms: &[(i128, i128)], rest: i128, budget: &mut i32) -> i128 {
    let Some((&(step, most), smaller)) = terms.split_last().filter(|_| rest >= 0) else {
        return (rest == 0).into();
    };
    let below: i128 = smaller.iter().map(|(step, most)| step * most).sum();
    let mut taken = most.min(rest / step);
    while taken >= 0 && rest - taken * step <= below {
        *budget -= 1;
        match if *budget < 0 { 2 } else { search(smaller, rest - taken * step, budget) } {
            0 => taken -= 1,
            found => return found,
        }
    }
    0
}

/// Whether steps can sum to the target, or 2 if the search is too long. Each comes with the
/// least and the greatest count of it. This is how to tell whether strided tensors meet.
#[cold]
pub fn reachable(mut target: i128, given: &[i128]) -> i128 {
    let mut sorted = Vec::new();
    for term in given.chunks(3) {
        target -= (term[0] * term[1]).min(term[0] * term[2]);
        sorted.push((term[0].abs(), term[2] - term[1]));
    }
    sorted.retain(|&(step, most)| step != 0 && most != 0);
    sorted.sort_unstable();
    let mut terms: Vec<(i128, i128)> = Vec::new();
    for (step, most) in sorted {
        // A step that merely lengthens a smaller one's run is folded into it.
        match terms.iter_mut().find(|(small, run)| step % small == 0 && step / small <= run + 1) {
            Some((small, run)) => *run += most * (step / *small),
            None => terms.push((step, most)),
        }
    }
    search(&terms, target, &mut { SEARCH_BUDGET })
}

/// `axes` holds the extent, stride and box of each axis, innermost first.
pub fn encode(
    data_type: i32, swizzle: i32, address: u64, axes: &[[u64; 3]],
) -> Result<TensorMap, Error> {
    let (mut extents, mut strides, mut sizes) = ([0; 5], [0; 6], [0; 5]);
    for (axis, &[extent, stride, size]) in axes.iter().enumerate() {
        (extents[axis], strides[axis], sizes[axis]) = (extent, stride, size as u32);
    }
    let mut map = TensorMap([0; 16]);
    driver!(cuTensorMapEncodeTiled(
        &mut map, data_type, axes.len() as u32, address, extents.as_ptr(), strides[1..].as_ptr(),
        sizes.as_ptr(), [1; 5].as_ptr(), 0, swizzle, CU_L2_PROMOTION_L2_128B, 0,
    ));
    Ok(map)
}

pub fn place<T>(argument: &T) -> *const c_void {
    core::ptr::from_ref(argument).cast()
}

#[repr(C, align(8))]
pub struct Cubin<Bytes: ?Sized>(pub Bytes);

/// A variable that outlives a launch. Code finds it at its own copy's address plus the offset.
pub struct Static {
    pub symbol: &'static [u8],
    pub offset_symbol: &'static [u8],
    pub slot: usize,
}

/// One variant of one kernel, for one target.
pub struct Code {
    pub cubin: &'static Cubin<[u8]>,
    pub symbol: &'static [u8],
    pub threads: u32,
    pub shared_bytes: u32,
    pub dependent_launch: bool,
    pub has_clusters: bool,
    pub faults: &'static [&'static str],
    pub statics: &'static [Static],
}

/// What the library keeps for one CUDA context. It lasts as long as the process.
pub struct Context {
    next: Option<&'static Context>,
    id: u64,
    pub capability: i64,
    pub processors: i64,
    pub shared_limit: i64,
    pub fault_record: i64,
    /// The fault record, as the host sees it.
    faults: &'static AtomicU64,
    /// For each slot, the address of the copy that is in use.
    homes: Vec<OnceLock<u64>>,
    /// One for each code, or null until it is loaded.
    functions: Vec<AtomicPtr<c_void>>,
}

static CONTEXTS: AtomicPtr<Context> = AtomicPtr::new(null_mut());

/// Setting up takes turns, and is allowed while a graph is being captured.
#[cold]
fn set_up<T>(work: impl FnOnce() -> T) -> T {
    static LOADING: Mutex<()> = Mutex::new(());
    let _turn = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
    let outcome = work();
    unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
    outcome
}

fn newest_context() -> Option<&'static Context> {
    unsafe { CONTEXTS.load(Ordering::Acquire).as_ref() }
}

fn find(id: u64) -> Option<&'static Context> {
    core::iter::successors(newest_context(), |context| context.next).find(|each| each.id == id)
}

fn add_context(id: u64) -> Result<&'static Context, Error> {
    let (mut device, mut faults, mut fault_record) = (0, null_mut(), 0);
    driver!(cuCtxGetDevice(&mut device));
    let attribute = |which| {
        let mut value = 0;
        driver!(cuDeviceGetAttribute(&mut value, which, device));
        Ok(i64::from(value))
    };
    let major = attribute(CU_COMPUTE_CAPABILITY_MAJOR)?;
    let capability = 10 * major + attribute(CU_COMPUTE_CAPABILITY_MINOR)?;
    let processors = attribute(CU_MULTIPROCESSOR_COUNT)?;
    let shared_limit = attribute(CU_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    driver!(cuMemHostAlloc(&mut faults, 8, CU_MEMHOSTALLOC_DEVICEMAP));
    driver!(cuMemHostGetDevicePointer_v2(&mut fault_record, faults, 0));
    let faults = unsafe { AtomicU64::from_ptr(faults.cast()) };
    faults.store(0, Ordering::Relaxed);
    let context = Box::into_raw(Box::new(Context {
        next: newest_context(),
        id,
        capability,
        processors,
        shared_limit,
        fault_record: fault_record as i64,
        faults,
        homes: vec![OnceLock::new(); SLOT_COUNT],
        functions: CODES.iter().map(|_| AtomicPtr::new(null_mut())).collect(),
    }));
    CONTEXTS.store(context, Ordering::Release);
    Ok(unsafe { &*context })
}

pub fn enter() -> Result<&'static Context, Error> {
    let mut id = 0; // unlike a handle, it is never reused
    driver!(cuCtxGetId(null_mut(), &mut id));
    let context = match find(id) {
        Some(context) => context,
        None => set_up(|| find(id).map_or_else(|| add_context(id), Ok))?,
    };
    if context.faults.load(Ordering::Relaxed) != 0 {
        context.report()?;
    }
    Ok(context)
}

pub unsafe fn wait(stream: Stream) -> Result<(), Error> {
    driver!(cuStreamSynchronize(stream));
    enter().map(drop)
}

impl Context {
    #[cold]
    fn report(&self) -> Result<(), Error> {
        // Blocks of the failed kernel that are still running would report it again.
        driver!(cuCtxSynchronize());
        let record = self.faults.swap(0, Ordering::Relaxed);
        if record == 0 {
            return Ok(()); // another thread has reported it
        }
        let code = CODES.get(((record >> 32) as usize).wrapping_sub(1));
        let fault = code.and_then(|code| code.faults.get((record as u32 as usize).wrapping_sub(1)));
        let message = fault.unwrap_or(&"a kernel overwrote the fault record").to_string();
        Err(Error { kind: ErrorKind::KernelFailed, message })
    }

    fn share(&self, module: *mut c_void, each: &Static) -> Result<(), Error> {
        let address_of = |symbol: &[u8]| {
            let mut address = 0;
            driver!(cuModuleGetGlobal_v2(&mut address, null_mut(), module, symbol.as_ptr().cast()));
            Ok(address)
        };
        let own = address_of(each.symbol)?;
        let offset = self.homes[each.slot].get_or_init(|| own).wrapping_sub(own);
        if offset != 0 {
            // A stream that neither waits for the program's, nor disturbs a capture.
            let (target, mut stream) = (address_of(each.offset_symbol)?, null_mut());
            driver!(cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING));
            driver!(cuMemcpyHtoDAsync_v2(target, place(&offset), 8, stream));
            driver!(cuStreamSynchronize(stream));
            driver!(cuStreamDestroy_v2(stream));
        }
        Ok(())
    }

    fn load(&self, number: usize) -> Result<*mut c_void, Error> {
        let (code, loaded) = (&CODES[number], &self.functions[number]);
        let (mut module, mut function) = (null_mut(), loaded.load(Ordering::Acquire));
        if function.is_null() {
            driver!(cuModuleLoadData(&mut module, code.cubin.0.as_ptr().cast()));
            driver!(cuModuleGetFunction(&mut function, module, code.symbol.as_ptr().cast()));
            let shared_bytes = code.shared_bytes as i32;
            driver!(cuFuncSetAttribute(function, CU_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes));
            if code.has_clusters {
                driver!(cuFuncSetAttribute(function, CU_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
            }
            code.statics.iter().try_for_each(|each| self.share(module, each))?;
            loaded.store(function, Ordering::Release);
        }
        Ok(function)
    }

    pub unsafe fn launch(
        &self, number: usize, ctas: u32, cluster_size: u32, stream: Stream,
        arguments: &[*const c_void],
    ) -> Result<(), Error> {
        let code = &CODES[number];
        let mut function = self.functions[number].load(Ordering::Acquire);
        if function.is_null() {
            function = set_up(|| self.load(number))?;
        }
        let attribute = |id, value| Attribute { id, padding: 0, value, unused: [0; 13] };
        let all = [
            attribute(CU_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]),
            attribute(CU_CLUSTER_DIMENSION, [cluster_size, 1, 1]),
        ];
        let wanted = &all[usize::from(!code.dependent_launch)..1 + usize::from(cluster_size > 1)];
        let config = Config {
            grid: [ctas, 1, 1],
            block: [code.threads, 1, 1],
            shared_bytes: code.shared_bytes,
            stream,
            attributes: wanted.as_ptr(),
            attribute_count: wanted.len() as u32,
        };
        driver!(cuLaunchKernelEx(&config, function, arguments.as_ptr(), null()));
        Ok(())
    }
}
"""
