#include <sys/mman.h>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/other_profilers.hpp>

#include "support/host.hpp"

namespace {

long difference(long first, long second) { return first - second; }

}  // namespace

TEST_CASE("a jump reaches a function near or far, with its arguments" *
          doctest::test_suite("function_patch")) {
  using gpuguard::detail::jump_between;
  constexpr std::size_t half = 2048;
  auto* const page = static_cast<char*>(
      // NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec): the test writes code and runs it
      ::mmap(nullptr, 2 * half, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(static_cast<void*>(page) != MAP_FAILED);
  const auto address = [](auto* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  // A long jump works from anywhere, so it can be asked for as if from far away.
  const auto far = jump_between(address(difference) ^ (std::uintptr_t{1} << 40U), address(difference));
  const auto near = jump_between(address(page + half), address(page));
  CHECK(near.size < far.size);
  std::memcpy(page, far.bytes.data(), far.size);
  std::memcpy(page + half, near.bytes.data(), near.size);
  __builtin___clear_cache(page, page + 2 * half);
  CHECK(reinterpret_cast<long (*)(long, long)>(page + half)(7, 2) == 5);
  ::munmap(page, 2 * half);
}
