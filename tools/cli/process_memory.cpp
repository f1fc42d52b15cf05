#include "cli/process_memory.hpp"

#include <algorithm>
#include <utility>

#include <gpuguard/detail/explain/memory_rules.hpp>
#include <gpuguard/detail/record/completion.hpp>

#include "io/recording_reader.hpp"
#include "stacks/symbolizer.hpp"

namespace command {

using namespace gpuguard::detail;

void process_memory::load(const std::string& path) {
  latest_ = io::load_recording(path);
  is_fresh = true;
}

void process_memory::note_end() { is_fresh = !std::exchange(latest_.memory.has_ended, true) || is_fresh; }

bool process_memory::has_died_of_it() const {
  return stdx::any_of(latest_.memory.gpus, [this](const gpuguard::gpu_memory& gpu) {
    return fatal_failure(latest_, gpu) != nullptr;
  });
}

bool process_memory::looks_troubled() const {
  if (has_died_of_it()) return true;
  // Steps can only rule growth out, so it is enough to look with the shortest.
  const stack_tree stacks(latest_);
  const library_code libraries(stacks);
  return stdx::any_of(latest_.memory.gpus, [&](const gpuguard::gpu_memory& gpu) {
    const memory_facts facts{
        latest_, gpu, stacks, libraries, {std::max(step_, nanoseconds(1)), steady_since_}};
    const std::optional<found_growth> growth = growth_until(facts, last_working_census(facts));
    return growth && growth->trend.grown >= least_growth_told &&
           (has_ended() || is_worth_a_warning(facts, *growth));
  });
}

void process_memory::learn_steps(const gpuguard::recording& window) {
  if (window.work.empty()) return;
  const step_pace pace = step_facts(window, window.work.back().gpu).pace();
  if (pace.step.count() == 0) return;
  step_ = pace.step;
  steady_since_ = pace.since;
}

gpuguard::recording process_memory::alone() const {
  gpuguard::recording run = completed(latest_, stacks::look_up_lines);
  run.memory.step = step_;
  run.memory.steady_since = steady_since_;
  return run;
}

void add_memory(gpuguard::recording& window, const gpuguard::recording& alone) {
  set_memory(window, alone.memory, alone);
}

}  // namespace command
