#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/native_source.hpp>

#include "support/host.hpp"

using gpuguard::detail::first_own_source;

TEST_SUITE_BEGIN("native_source");

TEST_CASE("a launch is placed where it was written, not in nvcc's stubs nor at the kernel") {
  const char* const stub = "__device_stub__ZN45_GLOBAL__N__2fa06866_8_train_cu_main6updateEPf(float*)";
  CHECK(first_own_source({{"cudaLaunchKernel", ""},
                          {stub, "/usr/local/cuda/include/crt/device_functions.h:2963"},
                          {stub, "/tmp/tmpxft_00001357_00000000-6_train.compute_90.cudafe1.stub.c:14"},
                          {"(anonymous namespace)::update(float*)", "/src/train.cu:28"},
                          {"(anonymous namespace)::step(float*, int)", "/src/train.cu:51"}}) ==
        "train.cu:51 in step");
}

TEST_CASE("without debugging information, it is placed in the function that launches") {
  const char* const stub = "__device_stub__ZN3net6updateIfEEvPT_(float*)";
  CHECK(first_own_source({{"__cudaGetKernel", ""},
                          {stub, ""},
                          {"void __wrapper__device_stub_update<float>(float*&)", ""},
                          {"void net::update<float>(float*)", ""},
                          {"net::update_all()", ""}}) == "net::update_all");
  CHECK(first_own_source({{stub, ""}, {"main", ""}}) == "main");
}

TEST_CASE("a lambda is named for the function around it, and an operator never for its type") {
  for (const char* lambda : {"main::{lambda(int)#2}::operator()(int) const", "main::$_0::operator()() const",
                             "auto main::{lambda(auto:1)#1}::operator()<int>(int) const"}) {
    CHECK(first_own_source({{lambda, "/src/train.cu:7"}}) == "train.cu:7 in main");
  }
  CHECK(first_own_source({{"fit(int)::{lambda()#1}::operator()() const", ""}}) == "fit");
  CHECK(first_own_source({{"operator()", "/src/train.cu:7"}}) == "train.cu:7");
  CHECK(first_own_source({{"Loss::operator float() const", ""}}) == "Loss::operator");
  CHECK(first_own_source({{"operator new(unsigned long)", ""}, {"load()", ""}}) == "load");
}

TEST_CASE("a sanitizer's wrapper is not the user's code, even when it is linked into the program") {
  CHECK(first_own_source({{"__interceptor_backtrace.part.0", ""},
                          {"backtrace", ""},
                          {"___interceptor_nanosleep", ""},
                          {"read", "/src/libsanitizer/sanitizer_common/interceptors.inc:1025"},
                          {"sleep", "/llvm/compiler-rt/lib/tsan/rtl/tsan_interceptors_posix.cpp:370"},
                          {"backtrace_best_path()", "/src/decode.cu:9"}}) ==
        "decode.cu:9 in backtrace_best_path");
}

TEST_SUITE_END();
