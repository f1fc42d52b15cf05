#pragma once

#include <cstdint>
#include <cstring>

#include <gpuguard/detail/record/callbacks.hpp>
#include <gpuguard/detail/record/cupti_api.hpp>

// Turns CUPTI's records into a recording's.

GPUGUARD_DETAIL_BEGIN_INTERNAL

class activity_decoder {
 public:
  /// `origin` is on CUPTI's clock.
  activity_decoder(record_log& log, range_watcher& ranges, std::uint64_t origin)
      : log_(log), ranges_(ranges), origin_(origin) {}

  void decode(const void* record) {
    switch (read<int>(record)) {
      case cupti::kernel: {
        const auto kernel = read<cupti::kernel_record>(record);
        return add(kernel, {}, kernel.name != nullptr ? kernel.name : "");
      }
      case cupti::copy:
        return add_copy(read<cupti::copy_record>(record));
      case cupti::peer_copy:
        return add_bytes(read<cupti::peer_copy_record>(record), work_kind::device_copy);
      case cupti::fill:
        return add_bytes(read<cupti::fill_record>(record), work_kind::fill);
      case cupti::overhead:
        return add_overhead(read<cupti::overhead_record>(record));
      default:
        return;
    }
  }

 private:
  template <class Record>
  static Record read(const void* from) {
    Record record{};
    std::memcpy(&record, from, sizeof record);
    return record;
  }

  /// Work that had not finished by a forced flush has no times. The search for hangs leaves records from
  /// before the recording.
  template <class Record>
  [[nodiscard]] bool is_timed(const Record& record) const {
    return record.start >= origin_ && record.end >= record.start;
  }

  template <class Record>
  [[nodiscard]] time_span time_of(const Record& record) const {
    return {nanoseconds(static_cast<std::int64_t>(record.start - origin_)),
            nanoseconds(static_cast<std::int64_t>(record.end - origin_))};
  }

  template <class Record>
  void add(const Record& record, gpu_work work, std::string_view name) {
    work.time = time_of(record);
    work.call = record.correlationId;
    work.gpu = record.deviceId;
    work.stream = record.streamId;
    work.captured_in = ranges_.captured_in(record.graphNodeId);
    if (is_timed(record)) log_.add_work(work, name);
  }

  template <class Record>
  void add_bytes(const Record& record, work_kind kind, bool pageable = false) {
    gpu_work work;
    work.bytes = record.bytes;
    work.kind = kind;
    work.pageable = pageable;
    add(record, work, {});
  }

  void add_copy(const cupti::copy_record& copy) {
    if (copy.copyKind == cupti::host_to_device || copy.copyKind == cupti::host_to_array) {
      add_bytes(copy, work_kind::upload, copy.srcKind == cupti::pageable_memory);
    } else if (copy.copyKind == cupti::device_to_host || copy.copyKind == cupti::array_to_host) {
      add_bytes(copy, work_kind::download, copy.dstKind == cupti::pageable_memory);
    } else if (copy.copyKind != cupti::host_to_host) {
      add_bytes(copy, work_kind::device_copy);
    }
  }

  static const char* name_of_overhead(int kind) {
    if (kind == cupti::compiler) return overhead::compiler;
    if (kind == cupti::module_loading) return overhead::module_loading;
    if (kind == cupti::function_loading) return overhead::function_loading;
    // A flush is on another thread, and holds nothing up.
    return kind == cupti::instrumentation || kind == cupti::resource || kind == cupti::buffer_request
               ? overhead::instrumentation
               : nullptr;
  }

  void add_overhead(const cupti::overhead_record& record) {
    const char* name = name_of_overhead(record.overheadKind);
    if (name == nullptr || !is_timed(record)) return;
    const std::uint32_t thread = record.objectKind == cupti::thread_object ? record.objectId[1] : 0;
    log_.add_call({time_of(record), log_.add_text(name), 0, thread}, kind_of_call(name));
  }

  record_log& log_;
  range_watcher& ranges_;
  std::uint64_t origin_;
};

GPUGUARD_DETAIL_END_INTERNAL
