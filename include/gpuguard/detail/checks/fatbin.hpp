// Reading the GPU code in a fat binary. docs/architecture.md describes the format.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One raw LZ4 block, as CUDA 12 packs device code. Nothing unless it gives exactly `size` bytes.
inline std::optional<std::string> unpack_lz4(std::string_view packed, std::size_t size) {
  std::string out;
  const auto take_byte = [&packed]() -> std::size_t {
    if (packed.empty()) return 0;
    const auto byte = static_cast<unsigned char>(packed.front());
    packed.remove_prefix(1);
    return byte;
  };
  // A four-bit length of 15 goes on in whole bytes, until one is below 255.
  const auto take_length = [&](std::size_t length) {
    for (bool more = length == 15; more;) {
      const std::size_t extra = take_byte();
      length += extra;
      more = extra == 255;
    }
    return length;
  };

  while (!packed.empty()) {
    const std::size_t token = take_byte();
    const std::size_t literals = take_length(token >> 4U);
    if (literals > packed.size() || literals > size - out.size()) return std::nullopt;
    out += packed.substr(0, literals);
    packed.remove_prefix(literals);
    if (out.size() == size) break;

    std::size_t distance = take_byte();
    distance |= take_byte() << 8U;
    const std::size_t repeat = take_length(token & 15U) + 4;
    if (distance == 0 || distance > out.size() || repeat > size - out.size()) return std::nullopt;
    for (std::size_t i = 0; i < repeat; ++i) out += out[out.size() - distance];
  }
  if (out.size() != size) return std::nullopt;
  return out;
}

/// One zstd frame, as CUDA 13 packs device code. Nothing where the system has no libzstd.
inline std::optional<std::string> unpack_zstd(std::string_view packed, std::size_t size) {
  static auto* const decompress =
      shared_library::load("libzstd.so.1")
          .find<std::size_t(void*, std::size_t, const void*, std::size_t)>("ZSTD_decompress");
  std::string out(size, '\0');
  if (decompress == nullptr || decompress(out.data(), size, packed.data(), packed.size()) != size) {
    return std::nullopt;
  }
  return out;
}

inline constexpr std::uint32_t fatbin_magic = 0xBA55ED50;

struct fatbin_header {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t entry_bytes;
};

struct fatbin_entry {
  enum kind_code : std::uint16_t { ptx = 1, cubin = 2, lto = 8, concatenated = 0x100 };
  enum flag : std::uint64_t {
    debug = 0x2,
    lz4 = 0x2000,
    zstd = 0x8000,
    arch_specific = 0x100000,
    family_specific = 0x200000
  };

  std::uint16_t kind;
  std::uint16_t unused_1;
  std::uint32_t header_size;
  std::uint64_t payload_size;
  std::uint32_t packed_size;
  std::uint32_t options_at;
  std::uint16_t version_minor;
  std::uint16_t version_major;
  std::uint32_t arch;
  std::uint32_t name_at;
  std::uint32_t name_size;
  std::uint64_t flags;
  std::uint64_t unused_4;
  std::uint64_t unpacked_size;

  [[nodiscard]] bool has(flag wanted) const { return (flags & wanted) != 0; }
  [[nodiscard]] std::uint64_t code_size() const {
    return has(lz4) || has(zstd) ? unpacked_size : payload_size;
  }

  [[nodiscard]] std::string target() const {
    const char* prefix =
        kind == cubin ? "sm_" : (kind == ptx ? "compute_" : (kind == lto ? "lto_" : "unknown_"));
    return cat(prefix, arch, has(arch_specific) ? "a" : (has(family_specific) ? "f" : ""));
  }
};
static_assert(sizeof(fatbin_header) == 16 && sizeof(fatbin_entry) == 64);

struct fatbin_container {
  container_group code;
  /// False for the link stub, and for a source file without device functions.
  bool has_code = true;
  /// It counts from the start of its section.
  std::uint64_t offset = 0;
};

/// Walks the containers of one file. Its limits span all of the file's sections, so no input can make it
/// slow.
class fatbin_reader {
 public:
  /// Appends a section's containers. Returns why it had to stop, or null.
  const char* read(const byte_range& section, std::vector<fatbin_container>& containers) {
    std::uint64_t padding = 0;
    for (std::uint64_t at = 0; at < section.size();) {
      if (reads_left_-- <= 0) return too_many;
      const auto header = section.read<fatbin_header>(at);
      if (!header) {
        return section.read_up_to(at, 16).find_first_not_of('\0') == std::string::npos
                   ? nullptr
                   : "a fat binary is truncated";
      }
      if (header->magic == 0 && padding < longest_padding) {
        at += 8;
        padding += 8;
        continue;
      }
      if (header->magic != fatbin_magic || header->header_size < sizeof *header) {
        return "a fat binary is corrupt or of an unknown format";
      }
      if (header->version != 1) return "a fat binary has a format newer than this gpuguard";
      const auto entries = section.slice(at + header->header_size, header->entry_bytes);
      if (!entries) return "a fat binary is truncated or corrupt: it runs past the end of its section";
      if (containers_left_-- <= 0) return too_many;

      fatbin_container container;
      container.offset = at;
      if (const char* problem = read_entries(*entries, container)) return problem;
      containers.push_back(std::move(container));
      at += header->header_size + header->entry_bytes;
      padding = 0;
    }
    return nullptr;
  }

 private:
  struct entry_and_payload {
    fatbin_entry entry;
    byte_range payload;
  };

  static constexpr const char* too_many = "it has more than 100,000 fat binaries or 1,000,000 entries";
  static constexpr std::uint64_t longest_padding = 4096;
  static constexpr std::size_t most_images = 256;
  // Code without any function has never been seen above a few KiB.
  static constexpr std::uint64_t largest_empty_code = std::uint64_t{32} << 10U;

  const char* read_entries(const byte_range& entries, fatbin_container& container) {
    std::vector<entry_and_payload> all;
    std::vector<fatbin_entry> images;
    for (std::uint64_t at = 0; at < entries.size();) {
      if (reads_left_-- <= 0) return too_many;
      const auto entry = entries.read<fatbin_entry>(at);
      if (!entry || entry->header_size < sizeof *entry) return "a fat binary entry is corrupt";
      const auto payload = entries.slice(at + entry->header_size, entry->payload_size);
      if (!payload) return "a fat binary entry is corrupt: it runs past the end of its container";
      all.push_back({*entry, *payload});
      if (entry->kind != fatbin_entry::concatenated) {
        images.push_back(*entry);
      } else if (!read_concatenated(*entries.slice(at, entry->header_size), all.back().entry, images)) {
        return "a fat binary entry is corrupt: its list of concatenated entries does not fit it";
      }
      if (images.size() > most_images) return "a fat binary has more than 256 entries";
      at += entry->header_size + entry->payload_size;
    }

    const auto order = [](const fatbin_entry& entry) {
      return stdx::sort_key{entry.kind != fatbin_entry::cubin ? 1 : 0, entry.arch,
                            static_cast<std::int64_t>(
                                entry.flags & (fatbin_entry::arch_specific | fatbin_entry::family_specific))};
    };
    const auto before = [&](std::size_t a, std::size_t b) { return order(images[a]) < order(images[b]); };
    for (const std::size_t position : stdx::sorted_positions(images.size(), before))
      describe(images[position], container.code);
    look_for_code(all, container);
    return nullptr;
  }

  /// `nvcc --concat` packs several images as one, and lists their headers in that entry's own. `outer` takes
  /// their kind, so that it can be searched for code.
  bool read_concatenated(const byte_range& header, fatbin_entry& outer, std::vector<fatbin_entry>& images) {
    const std::uint32_t count = header.read<std::uint32_t>(sizeof outer).value_or(0);
    std::uint64_t at = sizeof outer + 8;
    for (std::uint32_t i = 0; i < count && images.size() <= most_images; ++i, --reads_left_) {
      auto image = header.read<fatbin_entry>(at);
      if (!image) return false;
      // Its `header_size` is an offset into the payload. The header ends after its last text.
      std::uint64_t size = sizeof outer;
      if (image->name_at != 0) size = std::max(size, std::uint64_t{image->name_at} + image->name_size + 1);
      if (image->options_at != 0) {
        const auto options = header.read<std::array<std::uint32_t, 2>>(at + image->options_at);
        if (!options) return false;
        size = std::max(size, std::uint64_t{(*options)[0]} + (*options)[1] + 1);
      }
      at += (size + 7) / 8 * 8;
      image->unpacked_size = image->payload_size;
      image->flags |= outer.flags & fatbin_entry::zstd;
      outer.kind =
          i == 0 || outer.kind == image->kind ? image->kind : std::uint16_t{fatbin_entry::concatenated};
      images.push_back(*image);
    }
    return count > 0 && at <= header.size();
  }

  static void describe(const fatbin_entry& entry, container_group& code) {
    std::string target = entry.target();
    if (code.targets.empty() || code.targets.back() != target) code.targets.push_back(std::move(target));
    code.debug = code.debug || entry.has(fatbin_entry::debug);
    code.zstd = code.zstd || (entry.has(fatbin_entry::zstd) && entry.kind == fatbin_entry::cubin);
    if (entry.kind != fatbin_entry::ptx) return;
    // The driver compiles one PTX entry of a container, never all.
    code.ptx_bytes = std::max(code.ptx_bytes, entry.code_size());
    code.ptx_isa = cat(entry.version_major, ".", entry.version_minor);
  }

  /// A container is empty only if every image is: `#if __CUDA_ARCH__` can empty some of them alone.
  void look_for_code(const std::vector<entry_and_payload>& all, fatbin_container& container) {
    bool unsure = false;
    for (const auto& [entry, payload] : all) {
      const bool readable = entry.kind == fatbin_entry::ptx || entry.kind == fatbin_entry::cubin;
      if (!readable || entry.code_size() > largest_empty_code || entry.packed_size > largest_empty_code) {
        return;
      }
    }
    for (const auto& [entry, payload] : all) {
      const auto code = unpack(entry, payload);
      unsure = unsure || !code;
      if (code &&
          (entry.kind == fatbin_entry::cubin ? contains(*code, ".text.")
                                             : contains(*code, ".entry") || contains(*code, ".func"))) {
        return;
      }
    }
    container.code.maybe_empty = unsure;
    container.has_code = unsure;
  }

  std::optional<std::string> unpack(const fatbin_entry& entry, const byte_range& payload) {
    unpack_bytes_left_ -=
        static_cast<std::int64_t>(std::max<std::uint64_t>(entry.code_size(), entry.packed_size));
    if (unpack_bytes_left_ < 0) return std::nullopt;
    if (!entry.has(fatbin_entry::lz4) && !entry.has(fatbin_entry::zstd)) {
      return payload.read_text(0, payload.size());
    }
    const auto packed = payload.read_text(0, entry.packed_size);
    if (!packed) return std::nullopt;
    return entry.has(fatbin_entry::zstd) ? unpack_zstd(*packed, entry.unpacked_size)
                                         : unpack_lz4(*packed, entry.unpacked_size);
  }

  std::int64_t containers_left_ = 100'000;
  std::int64_t reads_left_ = 1'100'000;
  std::int64_t unpack_bytes_left_ = std::int64_t{256} << 20U;
};

// After a device link (-rdc) the linked container holds cubins alone, or nothing. The PTX and the -G mark
// stay with its inputs, which the driver compiles and links when no cubin fits.

inline std::vector<std::string> targets_starting(const container_group& code, std::string_view prefix) {
  std::vector<std::string> targets;
  for (const std::string& target : code.targets) {
    if (starts_with(target, prefix)) targets.push_back(target);
  }
  return targets;
}

/// Where the device linker's containers lie in .nv_fatbin, in order. Empty if the linker left the pointers
/// for the loader.
__attribute__((cold)) inline std::vector<std::uint64_t> device_link_offsets(const elf_file& elf) {
  struct wrapper {
    std::uint32_t magic, version;
    std::uint64_t container, inputs;
  };
  const elf_section* wrappers = elf.section_named(".nvFatBinSegment");
  const elf_section* containers = elf.section_named(".nv_fatbin");
  std::vector<std::uint64_t> offsets;
  if (wrappers == nullptr || containers == nullptr) return offsets;
  for (const wrapper& each : elf.records<wrapper>(*wrappers)) {
    if (each.version == 2 && each.container != 0) offsets.push_back(each.container - containers->sh_addr);
  }
  stdx::stable_sort(offsets, std::less<>());
  return offsets;
}

/// What the inputs add up to. Its targets are the PTX that all of them have.
__attribute__((cold)) inline container_group sum_of_link_inputs(const std::vector<fatbin_container>& inputs,
                                                                const container_group& linked) {
  // libcudadevrt is built for every architecture, and is never the limit.
  constexpr std::size_t fewest_in_device_runtime = 8;
  container_group sum;
  sum.count = 0;
  for (const fatbin_container& input : inputs) {
    const std::vector<std::string> cubins = targets_starting(input.code, "sm_");
    const std::vector<std::string> ptx = targets_starting(input.code, "compute_");
    if (!input.has_code ||
        (cubins.size() >= fewest_in_device_runtime && cubins != linked.targets && inputs.size() > 1)) {
      continue;
    }
    sum.debug = sum.debug || input.code.debug;
    sum.ptx_bytes += input.code.ptx_bytes;
    sum.ptx_isa = std::max(sum.ptx_isa, input.code.ptx_isa);
    if (sum.count++ == 0 || ptx.empty()) sum.targets = ptx;
  }
  return sum;
}

__attribute__((cold)) inline void inherit_from_link_inputs(const elf_file& elf,
                                                           std::vector<fatbin_container>& loadable,
                                                           const std::vector<fatbin_container>& inputs) {
  if (inputs.empty()) return;
  const std::vector<std::uint64_t> offsets = device_link_offsets(elf);
  std::optional<container_group> sum;
  for (fatbin_container& container : loadable) {
    container_group& code = container.code;
    const bool is_linked = offsets.empty()
                               ? targets_starting(code, "compute_").empty()
                               : std::binary_search(offsets.begin(), offsets.end(), container.offset);
    if (!is_linked || (!container.has_code && !code.targets.empty())) continue;
    if (!sum) sum = sum_of_link_inputs(inputs, code);
    if (sum->count == 0) return;
    container.has_code = true;
    code.debug = code.debug || sum->debug;
    if (sum->targets.empty()) continue;
    for (const std::string& target : sum->targets) code.targets.push_back(target);
    code.ptx_isa = sum->ptx_isa;
    code.ptx_bytes = std::exchange(sum->ptx_bytes, 0);
  }
}

GPUGUARD_DETAIL_END_INTERNAL
