#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/stacks.hpp>
#include <gpuguard/detail/record/symbols.hpp>

#include "support/host.hpp"

namespace {

using namespace gpuguard::detail;

/// The functions and their places come innermost first, each at an address of its own.
std::string first_own_source(const std::vector<std::pair<std::string, std::string>>& stack) {
  static std::vector<std::pair<std::string, std::string>> known;
  known = stack;
  gpuguard::recording run;
  recording_tables tables(run);
  gpuguard::stack_id& id = run.samples.emplace_back().stack;
  for (auto offset = static_cast<std::uint32_t>(stack.size()); offset > 0; --offset)
    id = tables.add(id, {gpuguard::frame_kind::address, "", "/bin/train", offset - 1});
  name_addresses(run, [](const std::string&, lines_by_offset& lines) {
    for (auto& [offset, found] : lines) {
      const std::string& place = known.at(offset).second;
      const std::size_t colon = place.rfind(':');
      found = {{known[offset].first, place.substr(0, colon),
                parse_integer<std::uint32_t>(place.substr(colon + 1)).value_or(0)}};
    }
  });
  return stack_tree(run).place_text(id);
}

}  // namespace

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

TEST_CASE("a program without symbols is named by its file") {
  CHECK(first_own_source({{"??", ""}, {"??", ""}}) == "train, which has no symbols");
  CHECK(first_own_source({{"step()", "/src/train.cu:4"}, {"_start", ""}}) == "train.cu:4 in step");
}

TEST_SUITE_END();
