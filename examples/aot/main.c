// Runs three kernels with only the generated code and the driver.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

static void driver(CUresult result) {
    if (result == CUDA_SUCCESS) return;
    fprintf(stderr, "the driver failed with error %d\n", result);
    exit(1);
}

static void check(tilery_status status) {
    if (!status.error) return;
    fprintf(stderr, "%s\n", status.message);
    exit(1);
}

// GPU memory that holds a number over and over. A bf16 is the upper half of a float.
static void *filled(size_t bytes, float number, bool is_bf16) {
    CUdeviceptr address;
    uint32_t bits;
    memcpy(&bits, &number, 4);
    driver(cuMemAlloc(&address, bytes));
    driver(cuMemsetD32(address, is_bf16 ? bits | bits >> 16 : bits, bytes / 4));
    return (void *)address;
}

static float first_of(const void *data, bool is_bf16) {
    uint32_t bits;
    float number;
    driver(cuMemcpyDtoH(&bits, (CUdeviceptr)data, 4));
    bits <<= is_bf16 ? 16 : 0;
    memcpy(&number, &bits, 4);
    return number;
}

static tilery_f32_1d vector(int64_t length, float number) {
    return tilery_dense_f32_1d(filled(4 * length, number, false), length);
}

static tilery_bf16_2d matrix(int64_t rows, int64_t columns, float number) {
    return tilery_dense_bf16_2d(filled(2 * rows * columns, number, true), rows, columns);
}

static tilery_bf16_3d head(int64_t length, float number) {
    return tilery_dense_bf16_3d(filled(2 * length * 128, number, true), 1, length, 128);
}

int main(void) {
    CUdevice device;
    CUcontext context;
    CUstream stream = NULL;
    driver(cuInit(0));
    driver(cuDeviceGet(&device, 0));
    driver(cuDevicePrimaryCtxRetain(&context, device));
    driver(cuCtxSetCurrent(context));

    tilery_f32_1d z = vector(2500, 0);
    tilery_bf16_2d c = matrix(128, 256, 0), a = matrix(128, 64, 1), b = matrix(64, 256, 2);
    tilery_bf16_3d o = head(128, 0);
    check(add_f32(stream, z, vector(2500, 1), vector(2500, 2)));
    check(gemm_bf16(stream, c, a, b));
    check(attention_bf16(stream, o, head(128, 1), head(128, 1), head(128, 5), 0.125f));
    check(kernels_synchronize(stream));
    printf("add %g\n", first_of(z.data, false));
    printf("gemm %g\n", first_of(c.data, true));
    printf("attention %g\n", first_of(o.data, true));

    printf("%s\n", gemm_bf16(stream, c, b, a).message);  // the wrong way round
    return 0;
}
