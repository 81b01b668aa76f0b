"""The part of generated C that is the same for every kernel. `rust_support` is its twin."""

TYPES = r"""
#ifndef TILERY_TYPES
#define TILERY_TYPES
#include <stdbool.h>
#include <stdint.h>

// A `CUstream`, or a `cudaStream_t`.
typedef struct CUstream_st *tilery_stream;

typedef enum {
    TILERY_SUCCESS,
    TILERY_BAD_ARGUMENT,        // nothing ran
    TILERY_UNSUPPORTED_DEVICE,  // none of the built targets suits this GPU
    TILERY_DRIVER_FAILED,
    TILERY_KERNEL_FAILED        // a check failed while an earlier kernel ran
} tilery_error;

typedef struct {
    tilery_error error;   // 0 on success
    int driver_result;    // the `CUresult`, if the driver failed
    const char *message;  // never null; it lasts until this thread's next error
} tilery_status;

#define TILERY_MUST_CHECK __attribute__((warn_unused_result))
#endif
"""

FUNCTIONS = r"""
#ifndef TILERY_SUPPORT
#define TILERY_SUPPORT
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TILERY_HELPER static inline __attribute__((unused))
#define TILERY_RARE static __attribute__((unused, cold, noinline))
#define TILERY_TRY(call) \
    do { tilery_status tilery_s = (call); if (tilery_s.error) return tilery_s; } while (0)
#define TILERY_DRIVER(name, arguments) \
    do { \
        int tilery_r = tilery_##name arguments; \
        if (tilery_r) return tilery_driver_failed(#name, tilery_r); \
    } while (0)

__extension__ typedef __int128 tilery_wide;
typedef struct __attribute__((aligned(64))) { uint64_t words[16]; } tilery_tensor_map;
typedef struct { uint32_t id, padding, value[16]; } __attribute__((aligned(8))) tilery_attribute;
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    tilery_stream stream;
    tilery_attribute *attributes;
    unsigned attribute_count;
} tilery_config;

// The driver, under names of our own, so that <cuda.h> is neither needed nor in the way.
#define TILERY_IMPORT(name, parameters) extern int tilery_##name parameters __asm__(#name)
TILERY_IMPORT(cuGetErrorName, (int, const char **));
TILERY_IMPORT(cuGetErrorString, (int, const char **));
TILERY_IMPORT(cuCtxGetId, (void *, unsigned long long *));
TILERY_IMPORT(cuCtxGetDevice, (int *));
TILERY_IMPORT(cuCtxSynchronize, (void));
TILERY_IMPORT(cuDeviceGetAttribute, (int *, int, int));
TILERY_IMPORT(cuThreadExchangeStreamCaptureMode, (int *));
TILERY_IMPORT(cuMemHostAlloc, (void **, size_t, unsigned));
TILERY_IMPORT(cuMemHostGetDevicePointer_v2, (int64_t *, void *, unsigned));
TILERY_IMPORT(cuModuleLoadData, (void **, const void *));
TILERY_IMPORT(cuModuleGetFunction, (void **, void *, const char *));
TILERY_IMPORT(cuFuncSetAttribute, (void *, int, int));
TILERY_IMPORT(cuModuleGetGlobal_v2, (uint64_t *, size_t *, void *, const char *));
TILERY_IMPORT(cuMemcpyHtoDAsync_v2, (uint64_t, const void *, size_t, tilery_stream));
TILERY_IMPORT(cuStreamCreate, (tilery_stream *, unsigned));
TILERY_IMPORT(cuStreamDestroy_v2, (tilery_stream));
TILERY_IMPORT(cuStreamSynchronize, (tilery_stream));
TILERY_IMPORT(cuLaunchKernelEx, (const tilery_config *, void *, void **, void **));
TILERY_IMPORT(cuTensorMapEncodeTiled, (tilery_tensor_map *, int, uint32_t, uint64_t,
    const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int));

enum {
    TILERY_CU_MULTIPROCESSOR_COUNT = 16,
    TILERY_CU_COMPUTE_CAPABILITY_MAJOR = 75,
    TILERY_CU_COMPUTE_CAPABILITY_MINOR = 76,
    TILERY_CU_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    TILERY_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    TILERY_CU_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
    TILERY_CU_CLUSTER_DIMENSION = 4,
    TILERY_CU_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    TILERY_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    TILERY_CU_STREAM_NON_BLOCKING = 1,
    TILERY_CU_MEMHOSTALLOC_DEVICEMAP = 2,
    TILERY_CU_L2_PROMOTION_L2_128B = 2,
    TILERY_CU_ERROR_OUT_OF_MEMORY = 2,
    TILERY_CU_ERROR_NOT_INITIALIZED = 3,
    TILERY_CU_ERROR_INVALID_CONTEXT = 201,
    TILERY_MESSAGE_BYTES = 1024,
    TILERY_MOST_TERMS = 129,  // the axes of two tensors, and the bytes of an element
    TILERY_SEARCH_BUDGET = 200000
};

// A variable that outlives a launch. Code finds it at its own copy's address plus the offset.
typedef struct { const char *symbol, *offset_symbol; unsigned slot; } tilery_static;

// One variant of one kernel, for one target.
typedef struct {
    const uint64_t *cubin;
    const char *symbol;
    unsigned threads, shared_bytes;
    bool dependent_launch, has_clusters;
    const char *const *faults;
    unsigned fault_count;
    const tilery_static *statics;
    unsigned static_count;
} tilery_code;

// What a library keeps for one CUDA context. It lasts as long as the process.
typedef struct tilery_context {
    struct tilery_context *next;
    unsigned long long id;
    int64_t capability, processors, shared_limit, fault_record;
    uint64_t *faults;  // the fault record, as the host sees it
    uint64_t *homes;   // for each slot, the address of the copy that is in use
    void **functions;  // one for each code, or null until it is loaded
} tilery_context;

typedef struct {
    const tilery_code *codes;
    unsigned code_count, slot_count;
    pthread_mutex_t loading;
    tilery_context *contexts;
} tilery_library;

static __thread char tilery_message[TILERY_MESSAGE_BYTES];

TILERY_HELPER tilery_status tilery_outcome(tilery_error error, int result, const char *message) {
    tilery_status status = {error, result, message};
    return status;
}

TILERY_HELPER tilery_status tilery_success(void) {
    return tilery_outcome(TILERY_SUCCESS, 0, "");
}

TILERY_RARE void tilery_say(const char *text) {
    size_t length = strlen(tilery_message);
    snprintf(tilery_message + length, sizeof tilery_message - length, "%s", text);
}

TILERY_RARE tilery_status tilery_refuse(
    tilery_error error, const char *const *texts, const tilery_wide *values
) {
    tilery_message[0] = 0;
    for (tilery_say(*texts++); *texts; tilery_say(*texts++)) {
        char digits[48], *first = digits + sizeof digits - 1;
        tilery_wide value = *values++, rest = value < 0 ? -value : value;
        *first = 0;
        do { *--first = (char)('0' + rest % 10); } while (rest /= 10);
        if (value < 0) *--first = '-';
        tilery_say(first);
    }
    return tilery_outcome(error, 0, tilery_message);
}

TILERY_RARE tilery_status tilery_driver_failed(const char *call, int result) {
    const char *name = NULL, *meaning = NULL;
    tilery_cuGetErrorName(result, &name);
    tilery_cuGetErrorString(result, &meaning);
    if (result == TILERY_CU_ERROR_NOT_INITIALIZED || result == TILERY_CU_ERROR_INVALID_CONTEXT)
        meaning = "make a CUDA context current on this thread first";
    snprintf(tilery_message, sizeof tilery_message, "%s failed with %s: %s", call,
        name ? name : "an unknown error", meaning ? meaning : "no more is known");
    return tilery_outcome(TILERY_DRIVER_FAILED, result, tilery_message);
}

TILERY_HELPER uint32_t tilery_bits_of_f32(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TILERY_HELPER uint64_t tilery_bits_of_f64(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TILERY_HELPER int tilery_bit_length(tilery_wide value) {
    tilery_wide size = value < 0 ? -value : value;
    uint64_t high = (uint64_t)(size >> 64), low = (uint64_t)size;
    return high ? 128 - __builtin_clzll(high) : low ? 64 - __builtin_clzll(low) : 0;
}

// A step that may be taken from 0 to `most` times, and the furthest that smaller ones reach.
typedef struct { tilery_wide step, most, below; } tilery_term;

TILERY_RARE int tilery_search(const tilery_term *terms, int count, tilery_wide rest, int *budget) {
    if (count == 0 || rest < 0) return rest == 0;
    const tilery_term *largest = &terms[count - 1];
    tilery_wide taken = rest / largest->step < largest->most ? rest / largest->step : largest->most;
    for (; taken >= 0 && rest - taken * largest->step <= largest->below; taken--) {
        if (--*budget < 0) return 2;
        int found = tilery_search(terms, count - 1, rest - taken * largest->step, budget);
        if (found) return found;
    }
    return 0;
}

// Whether steps can sum to the target, or 2 if the search is too long. Each comes with the
// least and the greatest count of it. This is how to tell whether strided tensors meet.
TILERY_RARE int tilery_reachable(tilery_wide target, const tilery_wide *given, int count) {
    tilery_term terms[TILERY_MOST_TERMS];
    int sorted = 0, kept = 0, budget = TILERY_SEARCH_BUDGET;
    for (; count--; given += 3) {
        tilery_term term = {given[0] < 0 ? -given[0] : given[0], given[2] - given[1], 0};
        target -= given[0] * (given[0] < 0 ? given[2] : given[1]);
        if (!term.step || !term.most) continue;
        int place = sorted++;
        for (; place && terms[place - 1].step > term.step; place--) terms[place] = terms[place - 1];
        terms[place] = term;
    }
    for (int next = 0; next < sorted; next++) {
        // A step that merely lengthens a smaller one's run is folded into it.
        tilery_term term = terms[next], *run = terms;
        while (run < terms + kept
            && (term.step % run->step || term.step / run->step > run->most + 1)) run++;
        if (run < terms + kept) run->most += term.most * (term.step / run->step);
        else terms[kept++] = term;
    }
    for (int k = 1; k < kept; k++)
        terms[k].below = terms[k - 1].below + terms[k - 1].step * terms[k - 1].most;
    return tilery_search(terms, kept, target, &budget);
}

// Setting up takes turns, and is allowed while a graph is being captured.
TILERY_RARE int tilery_begin_setup(tilery_library *library) {
    int mode = TILERY_CU_STREAM_CAPTURE_MODE_RELAXED;
    pthread_mutex_lock(&library->loading);
    tilery_cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

TILERY_RARE void tilery_end_setup(tilery_library *library, int mode) {
    tilery_cuThreadExchangeStreamCaptureMode(&mode);
    pthread_mutex_unlock(&library->loading);
}

TILERY_HELPER tilery_context *tilery_find(tilery_library *library, unsigned long long id) {
    tilery_context *context = __atomic_load_n(&library->contexts, __ATOMIC_ACQUIRE);
    while (context && context->id != id) context = context->next;
    return context;
}

TILERY_RARE tilery_status tilery_add_context(tilery_library *library, unsigned long long id) {
    int device, major, minor, processors, shared_limit;
    void *faults;
    int64_t fault_record;
    if (tilery_find(library, id)) return tilery_success();
    TILERY_DRIVER(cuCtxGetDevice, (&device));
    TILERY_DRIVER(cuDeviceGetAttribute, (&major, TILERY_CU_COMPUTE_CAPABILITY_MAJOR, device));
    TILERY_DRIVER(cuDeviceGetAttribute, (&minor, TILERY_CU_COMPUTE_CAPABILITY_MINOR, device));
    TILERY_DRIVER(cuDeviceGetAttribute, (&processors, TILERY_CU_MULTIPROCESSOR_COUNT, device));
    TILERY_DRIVER(cuDeviceGetAttribute,
        (&shared_limit, TILERY_CU_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device));
    TILERY_DRIVER(cuMemHostAlloc, (&faults, sizeof(uint64_t), TILERY_CU_MEMHOSTALLOC_DEVICEMAP));
    TILERY_DRIVER(cuMemHostGetDevicePointer_v2, (&fault_record, faults, 0));
    size_t tables = library->slot_count * sizeof(uint64_t) + library->code_count * sizeof(void *);
    tilery_context *context = (tilery_context *)calloc(1, sizeof *context + tables);
    if (!context) return tilery_driver_failed("calloc", TILERY_CU_ERROR_OUT_OF_MEMORY);
    context->next = library->contexts;
    context->id = id;
    context->capability = 10 * major + minor;
    context->processors = processors;
    context->shared_limit = shared_limit;
    context->fault_record = fault_record;
    context->faults = (uint64_t *)faults;
    *context->faults = 0;
    context->homes = (uint64_t *)(context + 1);
    context->functions = (void **)(context->homes + library->slot_count);
    __atomic_store_n(&library->contexts, context, __ATOMIC_RELEASE);
    return tilery_success();
}

TILERY_RARE tilery_status tilery_report(tilery_library *library, tilery_context *context) {
    // Blocks of the failed kernel that are still running would report it again.
    TILERY_DRIVER(cuCtxSynchronize, ());
    uint64_t record = __atomic_exchange_n(context->faults, 0, __ATOMIC_RELAXED);
    uint32_t code = (uint32_t)(record >> 32) - 1, index = (uint32_t)record - 1;
    if (!record) return tilery_success();  // another thread has reported it
    bool is_known = code < library->code_count && index < library->codes[code].fault_count;
    return tilery_outcome(TILERY_KERNEL_FAILED, 0,
        is_known ? library->codes[code].faults[index] : "a kernel overwrote the fault record");
}

TILERY_HELPER tilery_status tilery_enter(tilery_library *library, tilery_context **context) {
    unsigned long long id;  // unlike a handle, it is never reused
    *context = NULL;
    TILERY_DRIVER(cuCtxGetId, (NULL, &id));
    while (!(*context = tilery_find(library, id))) {
        int mode = tilery_begin_setup(library);
        tilery_status status = tilery_add_context(library, id);
        tilery_end_setup(library, mode);
        TILERY_TRY(status);
    }
    if (!__atomic_load_n((*context)->faults, __ATOMIC_RELAXED)) return tilery_success();
    return tilery_report(library, *context);
}

TILERY_HELPER tilery_status tilery_wait(tilery_library *library, tilery_stream stream) {
    tilery_context *context;
    TILERY_DRIVER(cuStreamSynchronize, (stream));
    return tilery_enter(library, &context);
}

// `axes` holds the extent, stride and box of each axis, innermost first.
TILERY_HELPER tilery_status tilery_encode(
    tilery_tensor_map *map, int type, int swizzle, uint64_t address, const uint64_t *axes,
    uint32_t rank
) {
    static const uint32_t steps[] = {1, 1, 1, 1, 1};
    uint64_t extents[5] = {0}, strides[6] = {0};
    uint32_t box[5] = {0};
    for (uint32_t axis = 0; axis < rank; axis++) {
        extents[axis] = axes[3 * axis];
        strides[axis] = axes[3 * axis + 1];
        box[axis] = (uint32_t)axes[3 * axis + 2];
    }
    TILERY_DRIVER(cuTensorMapEncodeTiled, (map, type, rank, address, extents, strides + 1, box,
        steps, 0, swizzle, TILERY_CU_L2_PROMOTION_L2_128B, 0));
    return tilery_success();
}

TILERY_RARE tilery_status tilery_share(void *module, const tilery_static *each, uint64_t *home) {
    uint64_t own, place;
    tilery_stream stream;  // one that neither waits for the program's, nor disturbs a capture
    TILERY_DRIVER(cuModuleGetGlobal_v2, (&own, NULL, module, each->symbol));
    if (!*home) *home = own;
    uint64_t offset = *home - own;
    if (!offset) return tilery_success();
    TILERY_DRIVER(cuModuleGetGlobal_v2, (&place, NULL, module, each->offset_symbol));
    TILERY_DRIVER(cuStreamCreate, (&stream, TILERY_CU_STREAM_NON_BLOCKING));
    TILERY_DRIVER(cuMemcpyHtoDAsync_v2, (place, &offset, sizeof offset, stream));
    TILERY_DRIVER(cuStreamSynchronize, (stream));
    TILERY_DRIVER(cuStreamDestroy_v2, (stream));
    return tilery_success();
}

TILERY_RARE tilery_status tilery_load(const tilery_code *code, uint64_t *homes, void **loaded) {
    void *module, *function;
    if (*loaded) return tilery_success();
    TILERY_DRIVER(cuModuleLoadData, (&module, code->cubin));
    TILERY_DRIVER(cuModuleGetFunction, (&function, module, code->symbol));
    TILERY_DRIVER(cuFuncSetAttribute,
        (function, TILERY_CU_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)code->shared_bytes));
    if (code->has_clusters)
        TILERY_DRIVER(cuFuncSetAttribute,
            (function, TILERY_CU_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    for (unsigned k = 0; k < code->static_count; k++)
        TILERY_TRY(tilery_share(module, &code->statics[k], &homes[code->statics[k].slot]));
    __atomic_store_n(loaded, function, __ATOMIC_RELEASE);
    return tilery_success();
}

TILERY_HELPER tilery_status tilery_launch(
    tilery_library *library, tilery_context *context, unsigned number, unsigned ctas,
    unsigned cluster_size, tilery_stream stream, void **arguments
) {
    const tilery_code *code = &library->codes[number];
    void *function;
    while (!(function = __atomic_load_n(&context->functions[number], __ATOMIC_ACQUIRE))) {
        int mode = tilery_begin_setup(library);
        tilery_status status = tilery_load(code, context->homes, &context->functions[number]);
        tilery_end_setup(library, mode);
        TILERY_TRY(status);
    }
    tilery_attribute attributes[] = {
        {TILERY_CU_PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}},
        {TILERY_CU_CLUSTER_DIMENSION, 0, {cluster_size, 1, 1}}
    };
    unsigned first = code->dependent_launch ? 0 : 1, end = cluster_size > 1 ? 2 : 1;
    tilery_config config = {
        {ctas, 1, 1}, {code->threads, 1, 1}, code->shared_bytes, stream, attributes + first,
        end - first
    };
    TILERY_DRIVER(cuLaunchKernelEx, (&config, function, arguments, NULL));
    return tilery_success();
}
#endif
"""
