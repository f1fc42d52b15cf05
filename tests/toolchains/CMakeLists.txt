# These tests run compilers. The matrix's are slow, so they exist only under `ctest -C matrix`.
add_executable(toolchain_tests matrix_test.cpp headers_test.cpp layout_test.cpp linking_test.cpp manual_test.cpp)
target_link_libraries(toolchain_tests PRIVATE test_main)

set(include_dirs ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR}
  ${MPI_CXX_HEADER_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR} ${libtorch_INCLUDE_DIR})
list(FILTER include_dirs EXCLUDE REGEX NOTFOUND)
# Naming one of these again would break the standard library's #include_next.
list(REMOVE_ITEM include_dirs ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
# The result takes this variable's place, and CMake has counted its directories among those above.
list(APPEND include_dirs $ENV{CPLUS_INCLUDE_PATH})
list(JOIN include_dirs : include_path)
# For scripts/lint too.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/include_path CONTENT "${include_path}")
target_compile_definitions(toolchain_tests PRIVATE
  CXX_COMPILER="${CMAKE_CXX_COMPILER}" PROJECT_DIR="${PROJECT_SOURCE_DIR}" INCLUDE_PATH="${include_path}"
  GCC_LARGE_HEAP="${gcc_large_heap}")
add_suites(toolchain_tests toolchains headers layout linking manual manual_torch manual_mpi manual_frontend)
add_suites(toolchain_tests matrix cuda_12_0 cuda_12_9 cuda_13_5 libtorch)
set_tests_properties(matrix.cuda_12_0 matrix.cuda_12_9 matrix.cuda_13_5 PROPERTIES TIMEOUT 1800)

add_library(whole_interface_for_lint OBJECT EXCLUDE_FROM_ALL whole_interface.cpp)
target_link_libraries(whole_interface_for_lint PRIVATE CUDNN::cudnn)
