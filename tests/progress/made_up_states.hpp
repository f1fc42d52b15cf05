#pragma once

#include <chrono>
#include <string>

#include "hangs/saved_state.hpp"

namespace support {

inline hangs::observed_state moving_process(int id = 100) {
  using namespace std::chrono_literals;
  hangs::observed_state state;
  state.process = {"node", "a boot of node", id, 5, {1}, "job", {}, {}};
  state.began = hangs::wall_time(1000s);
  state.written = hangs::wall_time(2000s);
  state.progress.has_launched = true;
  state.progress.limit = 5min;
  state.progress.last_finished = {"gemm", 7};
  state.progress.unfinished = {{"relu"}};
  state.progress.unfinished_count = 1;
  return state;
}

/// With no `kernel`, the GPU is idle.
inline hangs::observed_state stalled_process(const std::string& kernel = "", int id = 100) {
  hangs::observed_state state = moving_process(id);
  state.progress.quiet = state.progress.limit;
  state.progress.is_examined = true;
  state.progress.unfinished.front() = {kernel, 7};
  state.progress.unfinished.front().is_collective = kernel.rfind("nccl", 0) == 0;
  if (kernel.empty()) state.progress.unfinished.clear();
  state.progress.unfinished_count = state.progress.unfinished.size();
  return state;
}

inline hangs::observed_state as_rank(hangs::observed_state state, int rank, int ranks) {
  state.process.rank = rank;
  state.process.ranks = ranks;
  state.process.id += rank;
  state.process.host += std::to_string(rank / 8);
  return state;
}

}  // namespace support
