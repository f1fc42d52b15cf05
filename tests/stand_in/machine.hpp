#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// The machine that the stand-in libcuda and NVML describe. Tests change it directly.

namespace stand_in {

struct card {
  std::string name = "Stand-in H100";
  /// Every byte of the UUID.
  unsigned char id = 0x11;
  unsigned bus = 1;
  int major = 9;
  int minor = 0;
  /// If set, CUDA sees a MIG instance with this id in the card's place.
  std::optional<unsigned char> mig_id;
  /// One for each sample; the last repeats.
  std::vector<unsigned long long> reasons{0x1};
  unsigned temperature_c = 35;
  unsigned sm_clock_mhz = 345;
  unsigned long long free_bytes = 70ULL << 30U;
  /// What every NVML reading of this card returns, if not 0.
  int reading_error = 0;
  std::size_t samples_taken = 0;
  std::optional<std::size_t> lost_after_samples;
  /// The link's generation and width once something has been copied. Until then it is Gen 1 x8.
  std::pair<unsigned, unsigned> busy_link{1, 8};
  std::optional<unsigned> utilization_percent;
  /// How active its SMs are, if it has GPM. Its tensor cores are half as active, and its memory a quarter.
  std::optional<double> sm_activity_percent;
  std::optional<int> thermal_margin_c;
  bool remaps_rows = true;
  /// By NVML's ids. Others are not supported.
  std::map<unsigned, unsigned> fields;
  /// NVML's state of each.
  std::vector<unsigned> nvlinks;
  int compute_mode = 0;
  /// The bytes that each process holds.
  std::map<unsigned, unsigned long long> processes;
  std::map<unsigned, unsigned long long> displays;
  std::map<unsigned, unsigned long long> mps_clients;
  /// Still to be reported, the last first.
  std::vector<unsigned long long> xids;
  /// NVML cannot look it up, nor any other card by UUID.
  bool lost = false;
};

struct machine {
  int init_error = 0;
  int driver_version = 99000;
  int nvml_error = 0;
  /// In NVML's order.
  std::vector<card> cards{card{}};
  /// For each CUDA ordinal, its place in `cards`.
  std::vector<std::size_t> cuda_order{0};

  int host_register_error = 0;
  int host_alloc_error = 0;
  int event_error = 0;
  std::chrono::milliseconds event_read_delay{0};
  /// Every stream that was created behaves as a green context's does under CUDA 12.
  bool green_streams = false;
  std::optional<long> kernels_until_fault;
  bool has_peer_access = false;
  int peers_enabled = 0;
  /// While peer access is on, a copy between two devices moves nothing, or never ends.
  enum class peer_fault { none, vanishes, hangs } peer_copies = peer_fault::none;
  bool shares_page_tables = false;
  /// The largest allocation on a device that succeeds.
  std::optional<std::size_t> device_room;

  /// If set, copies to and from pinned memory take time.
  std::optional<double> link_bytes_per_second;

  long copies = 0;
  long kernels_launched = 0;
  int cuda_starts = 0;
  int nvml_users = 0;
  long events_alive = 0;
  long events_recorded = 0;
  long events_read = 0;
  long words_written = 0;
  std::vector<std::string> profiler_calls;
};

machine& state();

/// NVML counts these for this process, on every card. They may change while other threads read them.
extern "C" void stand_in_hold(unsigned long long bytes);

/// Puts back the default machine, with `gpus` cards, and ends every context.
void reset(std::size_t gpus = 1);

bool has_context(int device);

/// The driver's call after this many more fails, once, and does nothing. With `lasting`, the GPU faults
/// there.
void fail_after(long calls, bool lasting);
/// Calls off a failure that has yet to come. Returns whether it came.
bool stop_failing();

/// The function of that name, NVML's too, does not return until another is named.
void stall(const char* function);
int stalled_calls();
void wait_if_stalled(const char* function);

/// While stalled, NVML's samples do not return.
inline void stall_nvml(bool stalled) { stall(stalled ? "nvmlDeviceGetCurrentClocksThrottleReasons" : ""); }

}  // namespace stand_in
