// The part of Python's C interface that gpuguard calls. All but `add_pending_call_` needs the interpreter's
// lock.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <gpuguard/detail/record/python_frames.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class python_objects {
 protected:
  using object = const std::byte*;

  /// It owns a reference, which may be null.
  struct reference {
    reference(const python_objects& objects, object taken) : owner(objects), get(taken) {
      if (taken == nullptr) owner.clear_error_();
    }
    reference(const reference&) = delete;
    reference& operator=(const reference&) = delete;
    ~reference() { owner.release_(get); }

    const python_objects& owner;
    object get;
  };

  /// Python's `PyMethodDef`.
  struct method {
    const char* name;
    object (*function)(object, object);
    int flags;
    const char* description;
  };
  static constexpr int takes_a_tuple = 1;

  [[nodiscard]] object item(object dictionary, const char* key) const {
    return dictionary != nullptr ? item_(dictionary, key) : nullptr;
  }

  [[nodiscard]] reference attribute(object of, const char* name) const {
    return {*this, of != nullptr ? attribute_(of, name) : nullptr};
  }

  /// The object keeps it alive.
  [[nodiscard]] object dictionary_of(object any) const {
    return reference(*this, any != nullptr ? dictionary_(any, nullptr) : nullptr).get;
  }

  /// Null unless the program has imported that module.
  [[nodiscard]] object globals_of(const char* module) const {
    return dictionary_of(item(modules_(), module));
  }

  [[nodiscard]] std::string text_of(object string) const {
    const char* letters = string != nullptr ? utf8_(string) : nullptr;
    clear_error_();
    return letters != nullptr ? letters : "";
  }

  template <class Visit>
  void for_each_item(object dictionary, Visit visit) const {
    object key = nullptr;
    object value = nullptr;
    for (std::ptrdiff_t place = 0;
         dictionary != nullptr && next_item_(dictionary, &place, &key, &value) != 0;)
      visit(key, value);
  }

  /// Null if `of` is, or if the call fails.
  [[nodiscard]] reference call(object of, const char* method_name) const {
    return {*this, of != nullptr ? call_method_(of, method_name, nullptr) : nullptr};
  }

  /// Nothing unless it is a number that is not negative.
  [[nodiscard]] std::optional<double> number_of(object any) const {
    const double number = any != nullptr ? as_double_(any) : -1;
    clear_error_();
    return number >= 0 ? std::optional(number) : std::nullopt;
  }

  template <class Function>
  struct function {
    explicit function(const char* name) : address(python_symbol<Function>(name)) {}
    operator Function*() const { return address; }
    Function* address;
  };

  function<int(int (*)(void*), void*)> add_pending_call_{"Py_AddPendingCall"};
  function<void()> clear_error_{"PyErr_Clear"};
  function<void(object)> release_{"Py_DecRef"};
  function<object()> modules_{"PyImport_GetModuleDict"};
  function<object(const char*)> import_{"PyImport_ImportModule"};
  function<object(object, const char*)> attribute_{"PyObject_GetAttrString"};
  function<object(object, void*)> dictionary_{"PyObject_GenericGetDict"};
  function<object(object, const char*)> item_{"PyDict_GetItemString"};
  function<int(object, std::ptrdiff_t*, object*, object*)> next_item_{"PyDict_Next"};
  function<std::ptrdiff_t(object)> list_size_{"PyList_Size"};
  function<object(object, std::ptrdiff_t)> list_item_{"PyList_GetItem"};
  function<object(object, std::ptrdiff_t)> tuple_item_{"PyTuple_GetItem"};
  function<const char*(object)> utf8_{"PyUnicode_AsUTF8"};
  function<object(const char*, ...)> build_{"Py_BuildValue"};
  function<object(object, const char*, const char*, ...)> call_method_{"PyObject_CallMethod"};
  function<object(const method*, object, object)> new_function_{"PyCFunction_NewEx"};
  function<double(object)> as_double_{"PyFloat_AsDouble"};
  function<object(object)> as_text_{"PyObject_Str"};
};

GPUGUARD_DETAIL_END_INTERNAL
