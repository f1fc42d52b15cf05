#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/detail/binaries/decompress.hpp>
#include <gpuguard/detail/elf/byte_range.hpp>
#include <gpuguard/detail/sorting.hpp>
#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/host/snapshot.hpp>

// Reads the headers of nvcc's fat binaries. NVIDIA does not document the layout; docs/architecture.md does.

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
  /// From the start of its section.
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
      return sort_key{entry.kind != fatbin_entry::cubin ? 1 : 0, entry.arch,
                      static_cast<std::int64_t>(
                          entry.flags & (fatbin_entry::arch_specific | fatbin_entry::family_specific))};
    };
    const auto before = [&](std::size_t a, std::size_t b) { return order(images[a]) < order(images[b]); };
    for (const std::size_t position : sorted_positions(images.size(), before))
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

GPUGUARD_DETAIL_END_INTERNAL
