cmake_minimum_required(VERSION 3.21)
project(demo C)

find_program(TILERY tilery REQUIRED)
find_path(CUDA_INCLUDE cuda.h PATHS /usr/local/cuda/include REQUIRED)
find_library(CUDA_DRIVER cuda PATHS /usr/local/cuda/lib64/stubs REQUIRED)
find_package(Threads REQUIRED)

set(out ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${out}/kernels.c ${out}/kernels.h
  COMMAND ${TILERY} build ${CMAKE_CURRENT_SOURCE_DIR}/tilery.toml -o ${out}
  DEPFILE ${out}/kernels.d
  USES_TERMINAL VERBATIM)

add_executable(demo main.c ${out}/kernels.c)
target_include_directories(demo PRIVATE ${out} ${CUDA_INCLUDE})
target_link_libraries(demo PRIVATE ${CUDA_DRIVER} Threads::Threads)
