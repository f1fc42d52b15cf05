#pragma once

#include <gpuguard/detail/base/text.hpp>

#include "doctor/doctor.hpp"

namespace support {

/// Small libraries and packages, laid out like NVIDIA's.
class imitation {
 public:
  /// Its RUNPATH is its own directory. `name` may have directories in it.
  void add(const std::string& name, const std::string& source = "",
           const std::vector<std::string>& flags = {}) {
    std::vector<std::string> all{"-shared", "-Wl,-rpath,$ORIGIN",
                                 gpuguard::detail::cat("-Wl,-soname,", gpuguard::detail::file_name(name))};
    all.insert(all.end(), flags.begin(), flags.end());
    link(name, source, all);
  }

  void link(const std::string& name, const std::string& source, const std::vector<std::string>& flags) {
    std::vector<std::string> command{CXX_COMPILER,
                                     "-fPIC",
                                     "-x",
                                     "c",
                                     scratch_.write("source.c", source),
                                     "-x",
                                     "none",
                                     "-o",
                                     scratch_.write(name, ""),
                                     "-Wl,--no-as-needed",
                                     "-nodefaultlibs",
                                     "-lc"};
    command.insert(command.end(), flags.begin(), flags.end());
    const outcome built = run(command);
    REQUIRE_MESSAGE(built.status == 0, built.err);
  }

  /// 8.9.7, unless `version` says otherwise.
  void add_cudnn_8(const std::string& directory = "", const std::string& version = "0x080907") {
    add(directory + "libcudnn.so.8");
    for (const char* part : {"ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"}) {
      add(gpuguard::detail::cat(directory, "libcudnn_", part, ".so.8"),
          gpuguard::detail::cat("int cudnn_", part, "_version = ", version, ";"));
    }
  }

  /// Lists a wheel as installed in the directory "site".
  void list_wheel(const std::string& name_and_version, const std::vector<std::string>& files,
                  const std::vector<std::string>& requirements = {}) {
    const std::string facts = "site/" + name_and_version + ".dist-info/";
    std::string record;
    for (const std::string& file : files) record += file + ",sha256=x,1\r\n";
    std::string metadata = "Metadata-Version: 2.1\n";
    for (const std::string& each : requirements) metadata += "Requires-Dist: " + each + "\n";
    write(facts + "RECORD", record);
    write(facts + "METADATA", metadata);
    write(facts + "INSTALLER", "pip\n");
  }

  /// One check's worst finding, as "status: summary; evidence; fix".
  [[nodiscard]] std::string verdict_on(const char* check, const std::string& subject,
                                       const std::vector<std::string>& flags = {},
                                       const std::vector<std::string>& variables = {}) const {
    std::vector<std::string> arguments{"--json", "--target", "8.0", scratch_ / subject};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    const auto finding = finding_of(check, run_doctor(arguments, variables));
    return gpuguard::detail::cat(finding.value("status", ""), ": ", finding.value("summary", ""), "; ",
                                 finding.value("evidence", ""), "; ", finding.value("fix", ""));
  }

  [[nodiscard]] std::string verdict(const std::string& subject = "",
                                    const std::vector<std::string>& flags = {}) const {
    return verdict_on("cudnn", subject, flags);
  }

  [[nodiscard]] std::string path(const std::string& name) const { return scratch_ / name; }
  std::string write(const std::string& name, const std::string& content) {
    return scratch_.write(name, content);
  }

 private:
  scratch_directory scratch_;
};

}  // namespace support
