#include "pulse/part.hpp"

#include <cstring>
#include <string_view>
#include <type_traits>

#include <gpuguard/detail/base/files.hpp>

#include "common/input.hpp"

namespace pulse {
namespace {

template <class Part, class Visit>
void visit_fields(Part& whole, Visit visit) {
  auto& process = whole.process;
  visit(process.host, process.machine, process.id, process.start, process.job, process.rank, process.ranks,
        whole.began, whole.framework, whole.is_last, whole.texts, whole.frames, whole.ticks, whole.launches,
        whole.gpus, whole.neighbours);
}

template <class Value>
void put(std::string& bytes, const Value& value) {
  if constexpr (std::is_trivially_copyable_v<Value>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    put(bytes, value.size());
    for (const auto& item : value) put(bytes, item);
  }
}

template <class Value>
void take(std::string_view& bytes, Value& value) {
  std::size_t size = sizeof value;
  if constexpr (!std::is_trivially_copyable_v<Value>) take(bytes, size);
  if (size > bytes.size()) throw common::input_error("a part of the pulse is cut off");
  if constexpr (std::is_trivially_copyable_v<Value>) {
    std::memcpy(static_cast<void*>(&value), bytes.data(), size);
    bytes.remove_prefix(size);
  } else {
    value.resize(size);
    for (auto& item : value) take(bytes, item);
  }
}

}  // namespace

std::string to_bytes(const part& whole) {
  std::string bytes;
  visit_fields(whole, [&bytes](const auto&... fields) { (put(bytes, fields), ...); });
  return bytes;
}

part load_part(const std::string& path) {
  constexpr std::size_t most_bytes = 64 << 20;
  std::string content;
  if (const int failure = gpuguard::detail::read_whole(path, most_bytes, content))
    throw common::input_error("cannot read " + path + ": " + std::strerror(failure));
  part whole;
  std::string_view bytes = content;
  visit_fields(whole, [&bytes](auto&... fields) { (take(bytes, fields), ...); });
  return whole;
}

}  // namespace pulse
