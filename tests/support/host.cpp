#include "support/host.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

namespace support {
namespace {

void redirect(int descriptor, const std::string& path) {
  const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (file < 0) {
    std::perror(path.c_str());
    std::abort();
  }
  ::dup2(file, descriptor);
  ::close(file);
}

}  // namespace

scratch_directory::scratch_directory() : scratch_directory(std::filesystem::temp_directory_path()) {}

scratch_directory::scratch_directory(const std::string& parent)
    : path_(std::filesystem::canonical(parent) / "gpuguard-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw std::system_error(errno, std::generic_category(), "mkdtemp");
}

scratch_directory::~scratch_directory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the directory
std::string scratch_directory::write(const std::string& name, const std::string& content) {
  const std::filesystem::path file = *this / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

scoped_variable::scoped_variable(const char* name, const char* value) : name_(name) {
  if (const char* old = std::getenv(name)) before_ = old;
  value != nullptr ? ::setenv(name, value, 1) : ::unsetenv(name);
}

scoped_variable::~scoped_variable() { before_ ? ::setenv(name_, before_->c_str(), 1) : ::unsetenv(name_); }

void skip_suite(const std::string& reason) {
  std::printf("skipped: %s\n", reason.c_str());
  std::exit(77);
}

std::string read_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

outcome run_in_child(const std::function<int()>& work) {
  const scratch_directory scratch;
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child == 0) {
    redirect(STDOUT_FILENO, scratch / "out");
    redirect(STDERR_FILENO, scratch / "err");
    ::alarm(120);
    [&]() noexcept { std::exit(work()); }();
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_file(scratch / "out"),
          read_file(scratch / "err")};
}

outcome run(const std::vector<std::string>& words, std::chrono::seconds patience) {
  std::vector<const char*> arguments{"env"};
  for (const std::string& word : words) arguments.push_back(word.c_str());
  arguments.push_back(nullptr);
  return run_in_child([&] {
    ::alarm(static_cast<unsigned>(patience.count()));
    return ::execvp("env", const_cast<char**>(arguments.data()));
  });
}

outcome run_until_quiet(const std::vector<std::string>& words) {
  const scratch_directory scratch;
  std::vector<std::string> all{"sh", "-c", R"(exec 2>"$0"; flock 2; exec env "$@")", scratch / "err"};
  all.insert(all.end(), words.begin(), words.end());
  outcome result = run(all);
  // The lock lasts until the last process has closed the file.
  result.err = run({"flock", scratch / "err", "cat", scratch / "err"}).out;
  return result;
}

std::string capture_stderr(const std::function<void()>& work) {
  const scratch_directory scratch;
  struct restorer {
    int saved = ::dup(STDERR_FILENO);
    ~restorer() {
      ::dup2(saved, STDERR_FILENO);
      ::close(saved);
    }
  } const restore;
  redirect(STDERR_FILENO, scratch / "err");
  work();
  return read_file(scratch / "err");
}

std::size_t resident_bytes() {
  std::size_t total_pages = 0;
  std::size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

std::size_t thread_count() {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
}

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + part.size())) {
    ++count;
  }
  return count;
}

}  // namespace support
