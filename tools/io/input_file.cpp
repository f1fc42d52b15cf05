#include "io/input_file.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>

#include "common/input.hpp"

namespace io {
namespace {

constexpr unsigned block_bytes = 256U << 10U;
constexpr std::uint64_t largest_file = std::uint64_t{16} << 30U;
constexpr std::uint64_t largest_value = std::uint64_t{16} << 20U;
constexpr const char* too_large = "it is larger than 16 GiB: record fewer steps";

}  // namespace

input_file::input_file(const std::string& path) : block_(block_bytes) {
  const int descriptor = common::open_input(path);
  struct stat facts {};
  const bool is_too_large =
      ::fstat(descriptor, &facts) == 0 && static_cast<std::uint64_t>(facts.st_size) > largest_file;
  if (!is_too_large) file_ = gzdopen(descriptor, "rb");
  if (file_ == nullptr) {
    ::close(descriptor);
    throw common::input_error(is_too_large ? too_large : "there is no memory to read it");
  }
  gzbuffer(file_, block_bytes / 2);
}

input_file::~input_file() { gzclose(file_); }

input_file::int_type input_file::underflow() {
  const int got = gzread(file_, block_.data(), block_bytes);
  if (got < 0) {
    int code = Z_OK;
    gzerror(file_, &code);
    throw common::input_error(code == Z_ERRNO ? std::strerror(errno) : "its compressed data is damaged");
  }
  has_ended_ = got == 0;
  if (has_ended_) return traits_type::eof();
  total_ += static_cast<unsigned>(got);
  since_value_ += static_cast<unsigned>(got);
  if (total_ > largest_file) throw common::input_error(too_large);
  if (since_value_ > largest_value) throw common::input_error("it has a value of more than 16 MiB");
  setg(block_.data(), block_.data(), block_.data() + got);
  return traits_type::to_int_type(block_.front());
}

}  // namespace io
