// The scan against cuobjdump, on binaries that are built here.

#include <map>
#include <set>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/code_fit.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>

#include "support/host.hpp"

using namespace support;
namespace detail = gpuguard::detail;
namespace fs = std::filesystem;

namespace {

using image_counts = std::map<std::string, int>;

/// cuobjdump names images like "x.2.sm_90a.cubin", and prints no `f`.
image_counts by_cuobjdump(const std::string& path) {
  image_counts counts;
  for (const std::string& line : detail::split(run({CUOBJDUMP, "-lelf", "-lptx", path}).out, "\n")) {
    const std::vector<std::string> parts = detail::split(line, ".");
    if (parts.back() != "cubin" && parts.back() != "ptx") continue;
    ++counts[(parts.back() == "ptx" ? "compute_" : "sm_") +
             detail::replace_all(parts[parts.size() - 2].substr(3), "f", "")];
  }
  return counts;
}

/// Every image in the section that cuobjdump lists, with or without code.
image_counts by_our_reader(const std::string& path) {
  const detail::file_descriptor file = detail::open_for_reading(path);
  const detail::elf_file elf(detail::byte_range::of(file).value());
  std::vector<detail::fatbin_container> containers;
  for (const detail::elf_section& section : elf.sections()) {
    const bool listed =
        elf.name_of(section) == ".nv_fatbin" ||
        (elf.header().e_type == detail::elf_type::relocatable && elf.name_of(section) == "__nv_relfatbin");
    if (listed) REQUIRE(detail::fatbin_reader().read(elf.contents(section).value(), containers) == nullptr);
  }
  image_counts counts;
  for (const detail::fatbin_container& container : containers) {
    for (const std::string& target : container.code.targets) ++counts[detail::replace_all(target, "f", "")];
  }
  return counts;
}

class workshop {
 public:
  /// Runs nvcc in the scratch directory, where kernel.cu and no_kernels.cu are, and checks the result against
  /// cuobjdump.
  std::string build(const std::string& output, const std::string& arguments) {
    for (const char* source : {"kernel.cu", "no_kernels.cu"}) {
      scratch_.write(source, read_file(std::string(SOURCE_DIR "/") + source));
    }
    history_ += detail::cat(output, " ", arguments, "\n");
    const fs::path kept = fs::path(NVCC_OUTPUTS) / std::to_string(std::hash<std::string>()(history_));
    if (!fs::exists(kept)) {
      // nvcc's time goes to the standard headers, and C++14's are far shorter.
      std::vector<std::string> command{"-C", scratch_.path(), NVCC, "-std=c++14", "-o", output};
      for (const std::string& word : detail::split(arguments, " ")) command.push_back(word);
      const outcome built = run(command);
      REQUIRE_MESSAGE(built.status == 0, built.err);
      fs::create_directories(kept.parent_path());
      fs::copy_file(scratch_ / output, kept.string() + ".draft", fs::copy_options::overwrite_existing);
      fs::rename(kept.string() + ".draft", kept);
    }
    fs::copy_file(kept, scratch_ / output, fs::copy_options::overwrite_existing);
    if (!detail::contains(arguments, "-lib")) {
      CHECK(by_our_reader(scratch_ / output) == by_cuobjdump(scratch_ / output));
    }
    return scratch_ / output;
  }

 private:
  scratch_directory scratch_;
  /// All that an output depends on. nvcc takes most of the time, so its outputs are kept under a hash of
  /// this.
  std::string history_ = run({NVCC, "--version"}).out + read_file(SOURCE_DIR "/kernel.cu") +
                         read_file(SOURCE_DIR "/no_kernels.cu");
};

/// As "sm_80 sm_90 x2 debug; ...".
std::string scanned(const std::string& path) {
  const gpuguard::module_snapshot module = detail::scan_file(path).module;
  std::string text = module.error;
  for (const gpuguard::container_group& code : module.containers) {
    detail::append_item(
        text,
        detail::cat(detail::join(code.targets, " "), code.count > 1 ? detail::cat(" x", code.count) : "",
                    code.debug ? " debug" : "", code.maybe_empty ? " maybe empty" : ""),
        "; ");
  }
  return text;
}

constexpr int nvcc_version = NVCC_MAJOR * 100 + NVCC_MINOR;

}  // namespace

TEST_SUITE_BEGIN("scan");

TEST_CASE_FIXTURE(workshop, "cubins and PTX") {
  CHECK(scanned(build(
            "a.o", "-c kernel.cu -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_80,code=sm_80")) ==
        "sm_80 sm_90");
  const std::string ptx = build("b.o", "-c kernel.cu -arch=compute_80");
  CHECK(scanned(ptx) == "compute_80");
  const gpuguard::container_group code = detail::scan_file(ptx).module.containers.at(0);
  CHECK(run({CUOBJDUMP, "-ptx", ptx}).out == mentions(".version " + code.ptx_isa + "\n"));
  CHECK(detail::driver_needed_for_ptx(code.ptx_isa) / 1000 == NVCC_MAJOR);
}

TEST_CASE_FIXTURE(workshop, "a and f targets") {
  CHECK(scanned(build("a.o", "-c kernel.cu -gencode=arch=compute_90a,code=[sm_90a,compute_90a]")) ==
        "sm_90a compute_90a");
  if (nvcc_version >= 1209) {
    CHECK(scanned(build("f.o", "-c kernel.cu -gencode=arch=compute_100f,code=sm_100f")) == "sm_100f");
  }
}

TEST_CASE_FIXTURE(workshop, "-G, but not -lineinfo") {
  CHECK(scanned(build("debug", "kernel.cu no_kernels.cu -arch=sm_90 -G")) == "sm_90 compute_90 debug");
  CHECK(detail::scan_file(build("static_runtime", "kernel.cu no_kernels.cu -arch=sm_90"))
            .module.runtime_version == NVCC_MAJOR * 1000);
  CHECK(scanned(build("lines.o", "-c kernel.cu -arch=sm_90 -lineinfo")) == "sm_90 compute_90");
}

TEST_CASE_FIXTURE(workshop, "compressed code, in both formats") {
  CHECK(scanned(build("default", "kernel.cu no_kernels.cu -arch=sm_90 -Xfatbin=-compress-all")) ==
        "sm_90 compute_90");
  if (nvcc_version >= 1208) {
    CHECK(scanned(build(
              "lz4", "kernel.cu no_kernels.cu -arch=sm_90 -Xfatbin=-compress-all --compress-mode=speed")) ==
          "sm_90 compute_90");
  }
}

TEST_CASE_FIXTURE(workshop, "a separate link step's stub and a file without kernels count for nothing") {
  build("kernel.o", "-c kernel.cu -gencode=arch=compute_90,code=sm_90");
  CHECK(scanned(build("main.o", "-c no_kernels.cu -arch=sm_80")).empty());
  const std::string program = build("program", "kernel.o main.o -Xlinker=-s");
  CHECK(by_cuobjdump(program).size() == 4);
  CHECK(scanned(program) == "sm_90");
  CHECK(detail::scan_file(program).module.executable);
  CHECK(scanned(build("debug_link", "kernel.o main.o -G")) == "sm_90");
}

TEST_CASE_FIXTURE(workshop, "static and shared libraries") {
  build("kernel.o", "-c kernel.cu -arch=sm_90 -Xcompiler=-fPIC");
  const std::string archive = build("libk.a", "-lib kernel.o kernel.o");
  CHECK(scanned(archive) == "sm_90 compute_90 x2");
  CHECK(by_cuobjdump(archive) == image_counts{{"sm_90", 2}, {"compute_90", 2}});
  const std::string shared = build("libk.so", "-shared kernel.o -cudart=shared -Xlinker=-s");
  CHECK(scanned(shared) == "sm_90 compute_90");
  CHECK_FALSE(detail::scan_file(shared).module.executable);
  CHECK(detail::scan_file(shared).module.runtime_version == NVCC_MAJOR * 1000);
}

TEST_CASE_FIXTURE(workshop, "after -rdc, the inputs' PTX and -G still count") {
  CHECK(scanned(build("rdc.o", "-dc kernel.cu -arch=sm_80 -G")) == "sm_80 compute_80 debug");
  CHECK(scanned(build("linked", "rdc.o no_kernels.cu -rdc=true -arch=sm_80")) == "sm_80 compute_80 debug");
  CHECK(scanned(build("ptx_only", "kernel.cu no_kernels.cu -rdc=true -arch=compute_80")) == "compute_80");
  build("plain.o", "-c kernel.cu -gencode=arch=compute_80,code=sm_80 -Dlaunch=other -Dincrement=another");
  CHECK(scanned(build("mixed", "rdc.o plain.o no_kernels.cu -rdc=true -arch=sm_80")) ==
        "sm_80 compute_80 debug; sm_80");
  CHECK(scanned(build("every_gpu", "kernel.cu no_kernels.cu -rdc=true -arch=all")) == mentions("compute_"));
  CHECK(scanned(build("no_ptx", "kernel.cu no_kernels.cu -rdc=true -gencode=arch=compute_80,code=sm_80")) ==
        "sm_80");
}

TEST_SUITE_END();

TEST_CASE("a real PyTorch agrees with cuobjdump, passes on its GPUs and fails on another" *
          doctest::test_suite("pytorch")) {
  const char* packages = std::getenv("GPUGUARD_TEST_SITE_PACKAGES");
  if (packages == nullptr) {
    skip_suite("set GPUGUARD_TEST_SITE_PACKAGES to a directory that holds a CUDA build of torch");
  }
  const std::string library = packages + std::string("/torch/lib/libtorch_cuda.so");
  const image_counts images = by_cuobjdump(library);
  REQUIRE(images.size() > 3);
  CHECK(by_our_reader(library) == images);

  const int most = std::max_element(images.begin(), images.end(), [](const auto& a, const auto& b) {
                     return a.second < b.second;
                   })->second;
  for (const auto& image : images) {
    if (image.second != most) continue;
    const outcome result =
        run({"GPUGUARD_SKIP=cudnn", DOCTOR, "--strict", "--target", image.first, packages});
    CHECK_MESSAGE(result.status == 0, result.out);
  }
  const outcome too_old = run({DOCTOR, "--target", "3.5", packages});
  CHECK(too_old.status == 1);
  CHECK(too_old.out == mentions("libtorch_cuda.so: no code for target 3.5"));
}
