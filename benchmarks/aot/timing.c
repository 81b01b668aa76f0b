// Times the generated C launchers: see __init__.py. Link it with --wrap=cuLaunchKernelEx.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "kernels.h"

#define MUST(call) if (call) { fprintf(stderr, "%s failed\n", #call); exit(1); }
enum { BYTES = 1 << 30, NOISE_BYTES = 1 << 24, SAMPLES = 11, CALLS = 4, BATCHES = 201, BATCH = 200 };

static CUstream stream;
static char *out, *a, *b;

// `size` is each extent that may vary, and `shift` moves every address.
static void add(int64_t size, int shift) {
#define VECTOR(data) tilery_dense_f32_1d(data + shift, size)
    MUST(add_f32(stream, VECTOR(out), VECTOR(a), VECTOR(b)).error);
}

static void gemm(int64_t size, int shift) {
#define MATRIX(data) tilery_dense_bf16_2d(data + shift, size, size)
    MUST(gemm_bf16(stream, MATRIX(out), MATRIX(a), MATRIX(b)).error);
}

static void attention(int64_t size, int shift) {
#define HEADS(data) tilery_dense_bf16_3d(data + shift, size / 32, size, 128)
    MUST(attention_bf16(stream, HEADS(out), HEADS(a), HEADS(b), HEADS(a), 0.125f).error);
}

static int by_size(const void *first, const void *second) {
    return (*(const double *)first > *(const double *)second) * 2 - 1;
}

static double median(double *times, int count) {
    qsort(times, count, sizeof *times, by_size);
    return times[count / 2];
}

static void time_the_gpu(const char *name, void launch(int64_t, int), int64_t size) {
    static uint64_t words[NOISE_BYTES / 8];
    double times[SAMPLES];
    CUevent start, end;
    MUST(cuEventCreate(&start, 0) || cuEventCreate(&end, 0));
    for (int sample = 0; sample < SAMPLES; sample++) {
        float milliseconds;
        usleep(20000);
        launch(size, 0);
        MUST(cuEventRecord(start, stream));
        for (int call = 0; call < CALLS; call++) launch(size, 0);
        MUST(cuEventRecord(end, stream) || kernels_synchronize(stream).error);
        MUST(cuEventElapsedTime(&milliseconds, start, end));
        times[sample] = 1e3 * milliseconds / CALLS;
    }
    uint64_t sum = 0;
    MUST(cuMemcpyDtoH(words, (CUdeviceptr)out, sizeof words));
    for (size_t k = 0; k < sizeof words / 8; k++) sum += words[k];
    printf("gpu %s %f %lu\n", name, median(times, SAMPLES), sum);
}

// The launch that the generated code last made, so that it can be repeated bare.
static struct {
    bool is_wanted;
    CUlaunchConfig config;
    CUlaunchAttribute attributes[2];
    CUfunction function;
    void *arguments[64];
} seen;

CUresult __real_cuLaunchKernelEx(const CUlaunchConfig *, CUfunction, void **, void **);
CUresult __wrap_cuLaunchKernelEx(
    const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra
) {
    size_t offset, size;
    for (int k = 0; seen.is_wanted && !cuFuncGetParamInfo(function, k, &offset, &size); k++) {
        seen.arguments[k] = memcpy(aligned_alloc(64, 128), arguments[k], size);
        seen.config = *config;
        seen.config.attrs = seen.attributes;
        memcpy(seen.attributes, config->attrs, config->numAttrs * sizeof *config->attrs);
        seen.function = function;
    }
    return __real_cuLaunchKernelEx(config, function, arguments, extra);
}

static void bare(int64_t size, int shift) {
    MUST(cuLaunchKernel(seen.function, seen.config.gridDimX, 1, 1, seen.config.blockDimX, 1, 1,
        seen.config.sharedMemBytes, stream, seen.arguments, NULL));
}

static void bare_with_attributes(int64_t size, int shift) {
    MUST(__real_cuLaunchKernelEx(&seen.config, seen.function, seen.arguments, NULL));
}

// No two launches of a batch have the same addresses.
static double time_a_batch(void launch(int64_t, int), int64_t size) {
    struct timespec start, end;
    MUST(cuStreamSynchronize(stream));
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int call = 0; call < BATCH; call++) launch(size, 256 * call);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (1e6 * (end.tv_sec - start.tv_sec) + 1e-3 * (end.tv_nsec - start.tv_nsec)) / BATCH;
}

static void time_the_host(const char *name, void launch(int64_t, int), int64_t size) {
    double ours[BATCHES], plain[BATCHES], alike[BATCHES];
    seen.is_wanted = true;
    launch(size, 0);
    seen.is_wanted = false;
    for (int batch = 0; batch < BATCHES; batch++) {
        ours[batch] = time_a_batch(launch, size);
        plain[batch] = time_a_batch(bare, size);
        alike[batch] = time_a_batch(bare_with_attributes, size);
    }
    printf("host %s %f %f %f\n", name,
        median(ours, BATCHES), median(plain, BATCHES), median(alike, BATCHES));
}

int main(void) {
    static char noise[NOISE_BYTES];
    CUcontext context;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    char **buffers[] = {&out, &a, &b};
    for (int k = 0; k < 3; k++) MUST(cuMemAlloc((CUdeviceptr *)buffers[k], BYTES));
    for (int k = 1; k < 3; k++) {
        MUST(fread(noise, sizeof noise, 1, stdin) != 1);
        for (size_t start = 0; start < BYTES; start += sizeof noise)
            MUST(cuMemcpyHtoD((CUdeviceptr)*buffers[k] + start, noise, sizeof noise));
    }
    MUST(cuCtxSynchronize());
    time_the_gpu("add", add, 1 << 28);
    time_the_gpu("gemm", gemm, 4096);
    time_the_gpu("attention", attention, 4096);
    time_the_host("add", add, 1024);
    time_the_host("gemm", gemm, 64);
    time_the_host("attention", attention, 32);
    return 0;
}
