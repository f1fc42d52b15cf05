// A call of an operator with its inputs: how it is written, and the arithmetic and bytes that it takes.

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/explain/kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct element_type {
  const char* in_pytorch;
  const char* name;
  int bytes;
};

/// Null for what is no tensor's type, such as "Int" or "GenericList".
inline const element_type* element_type_named(std::string_view name) {
  static constexpr std::array<element_type, 14> types{{{"float", "float32", 4},
                                                       {"c10::BFloat16", "bfloat16", 2},
                                                       {"c10::Half", "float16", 2},
                                                       {"double", "float64", 8},
                                                       {"long int", "int64", 8},
                                                       {"int", "int32", 4},
                                                       {"short int", "int16", 2},
                                                       {"signed char", "int8", 1},
                                                       {"unsigned char", "uint8", 1},
                                                       {"bool", "bool", 1},
                                                       {"c10::Float8_e4m3fn", "float8_e4m3", 1},
                                                       {"c10::Float8_e5m2", "float8_e5m2", 1},
                                                       {"c10::complex<float>", "complex64", 8},
                                                       {"c10::complex<double>", "complex128", 16}}};
  for (const element_type& each : types) {
    if (name == each.in_pytorch || name == each.name) return &each;
  }
  return nullptr;
}

/// PyTorch writes the kinds of its other values with a capital.
inline bool is_tensor_type(std::string_view name) { return !name.empty() && name.front() >= 'a'; }

/// A convolution's settings decide its arithmetic. Any other argument may be the program's data, and is not
/// kept.
inline bool keeps_settings(std::string_view name) {
  return is_any_of(name, {"aten::convolution", "aten::convolution_backward"});
}

inline bool is_product(std::string_view name) {
  return is_any_of(name, {"aten::mm", "aten::bmm", "aten::addmm", "aten::addmm_", "aten::baddbmm",
                          "aten::baddbmm_", "aten::_addmm_activation", "aten::_scaled_mm"});
}

inline bool is_fused_attention(std::string_view name) {
  return starts_with(name, "aten::_scaled_dot_product_") && !contains(name, "_math");
}

inline bool has_flop_count(std::string_view name) {
  return is_product(name) || keeps_settings(name) || is_fused_attention(name);
}

inline constexpr std::size_t most_arguments = 16;

/// As in `host_call::operation`. `setting_at` gives the text of the argument at a place.
template <class SettingAt>
std::string operation_text(std::string_view name, const std::vector<std::string>& types,
                           const std::vector<std::vector<std::int64_t>>& sizes, SettingAt setting_at) {
  std::string text = cat(name, "(");
  for (std::size_t i = 0; i < std::min({types.size(), sizes.size(), most_arguments}); ++i) {
    if (i > 0) text += "; ";
    const element_type* type = element_type_named(types[i]);
    if (type == nullptr) {
      if (keeps_settings(name) && !types[i].empty() && !is_tensor_type(types[i]))
        text += replace_all(lower_case(setting_at(i)), " ", "");
      continue;
    }
    text += cat(type->name, "[");
    for (const std::int64_t& size : sizes[i]) text += cat(&size == sizes[i].data() ? "" : ",", size);
    text += ']';
  }
  return text + ')';
}

/// A tensor with its sizes, or a setting with its numbers.
struct operand {
  /// Null unless it is a tensor.
  const element_type* type = nullptr;
  std::vector<double> numbers;

  [[nodiscard]] double product(std::size_t from = 0) const {
    double result = 1;
    for (std::size_t i = from; i < numbers.size(); ++i) result *= numbers[i];
    return result;
  }
  [[nodiscard]] double bytes() const { return type != nullptr ? type->bytes * product() : 0; }

  /// A setting with one number has it for every dimension.
  [[nodiscard]] double at(std::size_t place) const {
    return numbers.empty() ? 0 : numbers[std::min(place, numbers.size() - 1)];
  }
  [[nodiscard]] double from_end(std::size_t place) const {
    return place < numbers.size() ? numbers[numbers.size() - 1 - place] : 0;
  }
};

class operation {
 public:
  explicit operation(std::string_view text) : name(text.substr(0, text.find('('))) {
    constexpr std::size_t longest = 1024;
    text = text.substr(std::min(name.size() + 1, text.size()), longest);
    while (!text.empty() && inputs.size() < most_arguments) {
      const std::string_view argument = trim(text.substr(0, text.find_first_of(";)")));
      text.remove_prefix(std::min(text.find_first_of(";)"), text.size() - 1) + 1);
      operand& added = inputs.emplace_back();
      added.type = element_type_named(argument.substr(0, argument.find('[')));
      if (added.type != nullptr) append_item(shapes, argument);
      for (const std::string& word :
           split(argument.substr(added.type != nullptr ? std::min(argument.find('['), argument.size()) : 0),
                 "[], "))
        added.numbers.push_back(word == "true" ? 1 : parse_integer<std::uint32_t>(word).value_or(0));
    }
  }

  std::string name;
  /// Its tensors alone: "float32[8,3], float32[3,5]".
  std::string shapes;
  std::vector<operand> inputs;

  /// It is empty past the last.
  [[nodiscard]] const operand& operator[](std::size_t place) const {
    return place < inputs.size() ? inputs[place] : none_;
  }

  /// The left matrix of a product, or the first input of anything else. The right one follows it.
  [[nodiscard]] std::size_t first_factor() const { return is_product(name) && contains(name, "add") ? 1 : 0; }

  /// A multiplication and an addition count as two. It is 0 for what is not counted.
  [[nodiscard]] double flops() const {
    const operation& in = *this;
    if (is_product(name)) return 2 * in[first_factor()].product() * in[first_factor() + 1].from_end(0);
    if (is_fused_attention(name)) return attention_flops();
    if (name == "aten::convolution") return 2 * in[0].at(0) * positions() * in[1].product();
    if (name != "aten::convolution_backward") return 0;
    // The gradients of the input and of the weights each take as much as the convolution did.
    const operand& visited = in[in[7].at(0) == 1 ? 1 : 0];
    return (in[10].at(0) + in[10].at(1)) * 2 * visited.at(0) * visited.product(2) * in[2].product();
  }

  /// What it must read and write, if it visits each element once.
  [[nodiscard]] double bytes() const {
    double read = 0;
    int widest = 0;
    // The output has each dimension at the largest size that an input has, counted from the last.
    std::vector<double> output;
    for (const operand& each : inputs) {
      if (each.type == nullptr || each.numbers.empty()) continue;
      read += each.bytes();
      widest = std::max(widest, each.type->bytes);
      output.resize(std::max(output.size(), each.numbers.size()));
      for (std::size_t i = 0; i < output.size(); ++i) output[i] = std::max(output[i], each.from_end(i));
    }
    if (is_product(name)) {
      const operand& left = (*this)[first_factor()];
      const operand& right = (*this)[first_factor() + 1];
      return left.bytes() + right.bytes() +
             left.bytes() / std::max(left.from_end(0), 1.0) * right.from_end(0);
    }
    // The first input of these is only written, and a reduction writes little.
    const bool writes_no_more =
        is_any_of(name, {"aten::copy_", "aten::fill_", "aten::zero_", "aten::sum", "aten::mean", "aten::amax",
                         "aten::max", "aten::min", "aten::argmax", "aten::linalg_vector_norm", "aten::any",
                         "aten::all"});
    if (writes_no_more) return read;
    // The other inputs of a normalisation or of an indexing are not broadcast.
    const bool is_broadcast = !contains_any(name, {"norm", "index", "scatter"});
    return read + (is_broadcast ? widest * operand{nullptr, output}.product()
                                : std::max((*this)[0].bytes(), (*this)[2].bytes()));
  }

 private:
  /// How many places of a sample the filter is applied at.
  [[nodiscard]] double positions() const {
    const operation& in = *this;
    if (in[6].at(0) == 1) return in[0].product(2);
    double count = 1;
    for (std::size_t i = 2; i < in[0].numbers.size(); ++i) {
      const double room = in[0].at(i) + 2 * in[4].at(i - 2) - in[5].at(i - 2) * (in[1].at(i) - 1) - 1;
      count *= in[3].at(i - 2) > 0 ? std::max(std::floor(room / in[3].at(i - 2)) + 1, 0.0) : 0;
    }
    return count;
  }

  /// As is usual, a causal mask takes nothing off. The backward pass works the scores out again.
  [[nodiscard]] double attention_flops() const {
    const std::size_t first = ends_with(name, "_backward") ? 1 : 0;
    const operand& query = (*this)[first];
    const operand& value = (*this)[first + 2];
    const double scores = query.product() / std::max(query.from_end(0), 1.0) * value.from_end(1);
    return 2 * scores *
           (first == 1 ? 3 * query.from_end(0) + 2 * value.from_end(0)
                       : query.from_end(0) + value.from_end(0));
  }

  operand none_;
};

GPUGUARD_DETAIL_END_INTERNAL
