#include "cli/pulse_board.hpp"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "common/input.hpp"
#include "common/messages.hpp"
#include "common/output_file.hpp"
#include "hangs/state_file.hpp"
#include "hangs/state_folder.hpp"
#include "report/prometheus.hpp"

namespace command {

using namespace std::chrono_literals;

struct pulse_board::shared {
  /// Empty if there is none to be had.
  std::string folder;
  bool keeps_ended = false;
  std::string metrics_path;

  std::mutex mutex;
  std::condition_variable changed;
  std::map<int, pulse::saved_pulse> posted;
  std::map<int, std::string> answers;
  std::set<int> requests;
  bool is_writing = false;

  /// These three are the thread's own.
  std::map<int, hangs::state_file> files;
  std::map<int, pulse::observed_pulse> shown;
  bool has_told_of_metrics = false;

  /// Returns whether a verdict has been asked of it.
  bool write(const pulse::saved_pulse& latest) {
    const int id = latest.process.id;
    shown[id] = {latest, latest.has_ended ? hangs::life::gone : hangs::life::running};
    if (folder.empty()) return false;
    hangs::state_file& file =
        files.try_emplace(id, folder, latest.process, hangs::pulse_suffix).first->second;
    latest.has_ended && !keeps_ended ? ::unlink(file.path().c_str()) : file.write(latest);
    return ::unlink(hangs::with_suffix(file.path(), hangs::request_suffix).c_str()) == 0;
  }

  void write_metrics() try {
    std::vector<pulse::observed_pulse> all;
    all.reserve(shown.size());
    for (const auto& entry : shown) all.push_back(entry.second);
    if (!metrics_path.empty()) reporting::save_metrics(all, metrics_path);
  } catch (const std::exception& failure) {
    if (!std::exchange(has_told_of_metrics, true)) common::say(failure.what());
  }

  /// A sweep may run thousands of processes.
  void forget_ended(const std::map<int, pulse::saved_pulse>& latest) {
    constexpr std::size_t most_shown = 256;
    for (const auto& [id, each] : latest) {
      if (each.has_ended) files.erase(id);
      if (each.has_ended && shown.size() > most_shown) shown.erase(id);
    }
  }

  [[noreturn]] void keep_writing() {
    for (std::unique_lock lock(mutex);; changed.notify_all()) {
      changed.wait(lock, [this] { return !posted.empty() || !answers.empty(); });
      const auto latest = std::exchange(posted, {});
      const auto recordings = std::exchange(answers, {});
      is_writing = true;
      lock.unlock();
      for (const auto& entry : recordings) {
        const auto file = files.find(entry.first);
        if (file != files.end())
          common::telling_failure([&] {
            common::save(hangs::with_suffix(file->second.path(), hangs::answer_suffix), entry.second);
          });
      }
      std::set<int> asked;
      for (const auto& [id, each] : latest) {
        if (write(each)) asked.insert(id);
      }
      write_metrics();
      forget_ended(latest);
      lock.lock();
      requests.merge(asked);
      is_writing = false;
    }
  }
};

pulse_board::pulse_board(const std::string& folder, std::string metrics_path)
    : shared_(std::make_shared<shared>()) {
  shared_->keeps_ended = !folder.empty() && folder != hangs::default_state_folder();
  shared_->metrics_path = std::move(metrics_path);
  try {
    shared_->folder = shared_->keeps_ended ? folder : hold_.emplace().path();
  } catch (const common::input_error& failure) {
    common::say(std::string("`gpuguard status` will not see this job: ") + failure.what());
  }
  std::thread([own = shared_] { own->keep_writing(); }).detach();
}

void pulse_board::post(const pulse::saved_pulse& latest) {
  const std::lock_guard lock(shared_->mutex);
  shared_->posted[latest.process.id] = latest;
  shared_->changed.notify_all();
}

std::set<int> pulse_board::take_requests() {
  const std::lock_guard lock(shared_->mutex);
  return std::exchange(shared_->requests, {});
}

void pulse_board::answer(int process, std::string recording) {
  const std::lock_guard lock(shared_->mutex);
  shared_->answers[process] = std::move(recording);
  shared_->changed.notify_all();
}

void pulse_board::flush() {
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait_for(lock, 3s, [this] {
    return shared_->posted.empty() && shared_->answers.empty() && !shared_->is_writing;
  });
}

}  // namespace command
