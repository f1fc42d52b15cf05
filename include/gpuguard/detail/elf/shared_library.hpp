#pragma once

#include <dlfcn.h>

#include <string>

#include <gpuguard/detail/config.hpp>
#include <gpuguard/detail/elf/call_notice.hpp>
#include <gpuguard/detail/elf/loader_api.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A library found at run time. It is never unloaded, so what `find` returns stays valid.
class shared_library {
 public:
  static shared_library load(const char* name) {
    return shared_library(dlopen(name, RTLD_LAZY | RTLD_LOCAL));
  }

  /// Only if the process has it already.
  static shared_library if_loaded(const char* name) {
    return shared_library(dlopen(name, RTLD_LAZY | RTLD_NOLOAD));
  }

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] void* handle() const { return handle_; }
  [[nodiscard]] const std::string& load_error() const { return load_error_; }

  template <class Function>
  [[nodiscard]] Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

  /// Of `older` where the library lacks `symbol`; null where it lacks both.
  [[nodiscard]] __attribute__((noinline)) void* address_of(const char* symbol,
                                                           const char* older = nullptr) const noexcept {
    if (handle_ == nullptr) return nullptr;
    if (void* address = dlsym(handle_, symbol)) return address;
    take_loader_error();
    return older != nullptr ? address_of(older) : nullptr;
  }

  [[nodiscard]] std::string path() const {
    loader_entry* map = nullptr;
    return handle_ != nullptr && dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
  }

 private:
  explicit shared_library(void* opened)
      : handle_(opened), load_error_(opened == nullptr ? take_loader_error() : "") {}

  // Taking it also keeps our failure out of the application's next dlerror().
  static const char* take_loader_error() {
    const char* text = dlerror();
    return text != nullptr ? text : "";
  }

  void* handle_;
  std::string load_error_;
};

/// A C function that returns a status. Where the library lacks it, calling it returns `Missing`.
template <int Missing, class... Arguments>
class library_function {
 public:
  /// `older`, of the same signature, serves where the library lacks `symbol`.
  library_function(const shared_library& library, const char* symbol, const char* older = nullptr)
      : function_(reinterpret_cast<int (*)(Arguments...)>(library.address_of(symbol, older))),
        name_(symbol) {}

  int operator()(Arguments... arguments) const {
    call_notice::note(name_);
    return function_ != nullptr ? function_(arguments...) : Missing;
  }

  /// The same function, which is reported as `name` if it never returns.
  [[nodiscard]] library_function named(const char* name) const {
    library_function renamed = *this;
    renamed.name_ = name;
    return renamed;
  }

 private:
  int (*function_)(Arguments...);
  const char* name_;
};

GPUGUARD_DETAIL_END_INTERNAL
