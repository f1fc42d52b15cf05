#include "cli/fresh_verdict.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/stdx.hpp>

#include "common/input.hpp"
#include "common/messages.hpp"
#include "hangs/observe.hpp"
#include "hangs/state_file.hpp"
#include "io/recording_reader.hpp"
#include "pulse/job_view.hpp"

namespace command {

gpuguard::recording ask_for_window(const pulse::observed_pulse& process) {
  using namespace std::chrono_literals;
  using namespace gpuguard::detail;
  const std::string name = pulse::name_of(process.process);
  const std::string request = hangs::with_suffix(process.path, hangs::request_suffix);
  const std::string answer = hangs::with_suffix(process.path, hangs::answer_suffix);
  const auto is_there = [](const std::string& path) { return ::access(path.c_str(), F_OK) == 0; };
  ::unlink(answer.c_str());
  const stdx::scope_exit at_end([&] {
    if (!is_there(answer)) return void(::unlink(request.c_str()));
    // Someone else may be waiting for the same answer.
    std::this_thread::sleep_for(500ms);
    ::unlink(answer.c_str());
  });
  if (const int failure = write_whole(request, O_CREAT, ""))
    throw common::input_error(write_failure_text(request, failure));

  // A shared disk may take a minute to show a new file to another host, in each direction.
  const auto began = std::chrono::steady_clock::now();
  const auto deadline = began + 150s + 12 * process.step;
  common::progress_line progress;
  for (bool is_alive = true; !is_there(answer); std::this_thread::sleep_for(200ms)) {
    if (!is_alive) throw common::input_error(name + " has ended before it could be recorded");
    if (std::chrono::steady_clock::now() > deadline)
      throw common::input_error(name + " has not answered; its `gpuguard run` may have been killed");
    if (progress.is_due()) progress.show("recording " + name);
    try {
      is_alive = hangs::observe(hangs::read_pulse(process.path), process.path).is_alive();
    } catch (const hangs::unreadable_state&) {
      is_alive = is_there(process.path);
    }
    // Its last window is explained a moment after its end.
    if (!is_alive) std::this_thread::sleep_for(1s);
  }
  return io::load_recording(answer);
}

}  // namespace command
