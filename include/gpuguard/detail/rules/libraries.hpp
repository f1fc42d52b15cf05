#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/rules/judged_modules.hpp>
#include <gpuguard/detail/rules/library_remedy.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline std::string origin_text(const library_snapshot& library) {
  return cat("the loader takes ", library.path,
             library.found_through.empty() ? "" : " through " + library.found_through,
             library.own_copy.empty() ? "" : ", ahead of " + library.own_copy,
             library.listed_by.empty() ? "" : "; it is listed by " + join(library.listed_by, " and "));
}

/// It only warns: a program may never import the package. Its requirements are the package and the PyTorch in
/// use.
inline finding judge_foreign_extension(const library_snapshot& library) {
  const std::string& package = library.requirements.front();
  const std::string& torch = library.requirements.back();
  return about(
      library.needed_by,
      verdict(status::warn, cat(package, " was built for another PyTorch than ", torch),
              library.missing_symbols.empty() ? "its wheel asks for another"
                                              : "it imports in vain " + library.missing_symbols.front(),
              library.other_release ? cat("pip install --upgrade '", package, "' '", torch, "'")
                                    : cat("install its build for that PyTorch, or: pip install "
                                          "--force-reinstall --no-deps --no-cache-dir "
                                          "--no-build-isolation --no-binary :all: '",
                                          package, "'")));
}

__attribute__((cold)) inline std::optional<finding> judge_library(const library_snapshot& library) {
  if (library.name == "libtorch.so" && !library.requirements.empty()) return judge_foreign_extension(library);
  const std::string remedy = remedy_for(library);
  const auto told = [&](status weight, const std::string& summary, const std::string& evidence,
                        const char* otherwise) {
    return about(library.needed_by.empty() ? library.path : library.needed_by,
                 verdict(weight, summary, evidence, remedy.empty() ? otherwise : remedy));
  };
  constexpr const char* one_release =
      "take all of NVIDIA's libraries from one release, no older than the one that it was built with";
  const std::string listing = cat(join(library.listed_by, " and "), " lists the file, but it is gone");
  const status if_absent = library.essential ? status::fail : status::warn;
  if (library.path.empty()) {
    return told(if_absent, cat("it needs ", library.name, ", which the loader would not find"),
                library.gone ? listing : "",
                "use a build for the CUDA version that is installed, or install that library and put its "
                "directory on LD_LIBRARY_PATH");
  }
  if (!library.error.empty()) {
    return told(library.needed_by.empty() ? status::unknown : if_absent,
                cat(library.name, " cannot load: ", library.error), origin_text(library), "reinstall it");
  }
  if (!library.missing_symbols.empty()) {
    constexpr std::size_t most_shown = 16;
    const std::size_t count = library.missing_symbols.size();
    std::string names;
    for (std::size_t i = 0; i < std::min(count, most_shown); ++i)
      append_item(names, library.missing_symbols[i]);
    return told(
        if_absent, cat("it imports ", counted(count, "symbol"), " that this ", library.name, " lacks"),
        cat(origin_text(library), "; missing: ", names, count > most_shown ? " and more" : ""), one_release);
  }
  if (library.other_release) {
    // From files it is not certain: PyTorch may load the right one by its path first.
    return told(library.loaded ? status::fail : status::warn,
                cat(library.name, " is of another release than cuBLAS, and matrix products can fail"),
                origin_text(library), one_release);
  }
  if (library.listed_by.size() > 1) {
    return verdict(status::warn, cat(join(library.listed_by, " and "), " overwrite each other's libraries"),
                   "both list files in " + directory_of(library.path), pip_remedy(library));
  }
  if (library.gone)
    return told(status::warn, cat("it gets a stranger's ", library.name),
                cat(listing, "; the loader takes ", library.path), "");
  return std::nullopt;
}

inline finding judge_framework_without_cuda(const snapshot& host) {
  const std::string& path = host.framework_without_cuda;
  const auto told = [&path](const char* name, const std::string& fix) {
    return about(path, verdict(status::warn, cat("this ", name, " has no CUDA, so it runs on the CPU alone"),
                               {}, fix));
  };
  if (contains(file_name(path), "onnxruntime"))
    return told("ONNX Runtime", "pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'");
  if (!contains(file_name(path), "torch"))
    return told("JAX",
                cat("pip install --upgrade 'jax[cuda", host.driver.cuda_version >= 13000 ? 13 : 12, "]'"));
  return told(
      "PyTorch",
      "install a CUDA build: pip install --upgrade --force-reinstall torch, without an index of CPU builds; "
      "in C++, link torch_cuda with -Wl,--no-as-needed");
}

/// Whether NVIDIA's libraries, as the loader takes them, fit together.
[[nodiscard]] __attribute__((cold)) inline std::vector<finding> judge_libraries(const snapshot& host,
                                                                                const requirements& needs) {
  std::vector<finding> findings;
  if (!host.framework_without_cuda.empty()) findings.push_back(judge_framework_without_cuda(host));
  for (const library_snapshot& library : host.libraries) {
    // The check of that name tells of a cuDNN that is absent or broken.
    const bool is_told =
        library_stem(library.name) == "libcudnn" && (library.path.empty() || !library.error.empty());
    if (is_told || is_listed_to_ignore(library.needed_by, needs) || is_listed_to_ignore(library.path, needs))
      continue;
    if (auto fault = judge_library(library)) findings.push_back(std::move(*fault));
  }
  if (!findings.empty()) return findings;
  return {host.libraries.empty() ? verdict(status::skipped, "none of NVIDIA's shared libraries is in use")
                                 : verdict(status::pass, "NVIDIA's libraries fit together")};
}

GPUGUARD_DETAIL_END_INTERNAL
