#include "cli/open_window.hpp"

#include <algorithm>

#include <gpuguard/detail/record/completion.hpp>

#include "io/recording_reader.hpp"
#include "io/stored_recording.hpp"
#include "report/steadiness.hpp"
#include "stacks/symbolizer.hpp"

namespace command {

void open_window::add_part(const std::string& path) {
  const gpuguard::recording part = io::load_part(path);
  for (const gpuguard::gpu_work& each : part.work) reached_ = std::max(reached_, each.time.end);
  log_.append(part);
}

gpuguard::recording open_window::so_far() {
  gpuguard::recording run = log_.copy();
  io::require_known_ids(run);
  return gpuguard::detail::completed(std::move(run), stacks::look_up_lines);
}

bool open_window::has_seen_enough() {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  if (began < next_look_ || reached_ < 3s || reached_ == looked_at_) return false;
  looked_at_ = reached_;
  const bool is_enough = reporting::has_main_loop(so_far());
  // Where nothing ever settles, looking must not cost a core.
  const auto ended = std::chrono::steady_clock::now();
  next_look_ = ended + std::max<std::chrono::nanoseconds>(300ms, 4 * (ended - began));
  return is_enough;
}

}  // namespace command
