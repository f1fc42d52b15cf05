set(GPUGUARD_NVCC_OUTPUTS ${CMAKE_CURRENT_BINARY_DIR}/nvcc_outputs CACHE PATH "Where the scan's tests keep what nvcc has built")
add_executable(scan_tests scan_test.cpp)
target_link_libraries(scan_tests PRIVATE test_main)
target_compile_definitions(scan_tests PRIVATE
  SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}" NVCC="${CMAKE_CUDA_COMPILER}" CUOBJDUMP="${CUOBJDUMP}"
  NVCC_OUTPUTS="${GPUGUARD_NVCC_OUTPUTS}" NVCC_MAJOR=${CUDAToolkit_VERSION_MAJOR} NVCC_MINOR=${CUDAToolkit_VERSION_MINOR})
define_path(scan_tests DOCTOR gpuguard-doctor)
add_suites(scan_tests binaries scan pytorch)

add_library(seed_object OBJECT kernel.cu)
add_library(seed_library MODULE kernel.cu)
set_target_properties(seed_object seed_library PROPERTIES CUDA_ARCHITECTURES 80 CUDA_RUNTIME_LIBRARY Shared)

add_executable(bad_binary_tests bad_input_test.cpp)
target_link_libraries(bad_binary_tests PRIVATE test_main)
target_compile_options(bad_binary_tests PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all -g1)
target_link_options(bad_binary_tests PRIVATE -fsanitize=address,undefined)
target_compile_definitions(bad_binary_tests PRIVATE
  FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures" SEED_OBJECT="$<TARGET_OBJECTS:seed_object>")
add_dependencies(bad_binary_tests seed_object)
make_header_only(bad_binary_tests)
define_path(bad_binary_tests SEED_LIBRARY seed_library)
add_sanitized_suites(bad_binary_tests binaries bad_binaries)

# Not linked here: it is in the build so that clang-tidy sees it.
add_library(fuzz_target OBJECT EXCLUDE_FROM_ALL fuzz.cpp)
