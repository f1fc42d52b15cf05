#pragma once

#include <string>

#include <gpuguard/preflight.hpp>

#include "support/host.hpp"

namespace support {

/// Judges a snapshot given as the members of a JSON object, with ' for ".
gpuguard::report judged(const std::string& members, const gpuguard::requirements& needs = {});

/// One check's worst finding, as "status: subject: summary; evidence; fix".
std::string verdict_of(const std::string& check, const std::string& members,
                       const gpuguard::requirements& needs = {});

/// `CHECK(verdict == is("fail", "word"))`.
struct is {
  explicit is(std::string wanted_status, std::string wanted_words = "")
      : status(std::move(wanted_status)), words(std::move(wanted_words)) {}
  std::string status;
  std::string words;

  friend bool operator==(const std::string& verdict, const is& wanted) {
    return verdict.rfind(wanted.status + ":", 0) == 0 && verdict == mentions(wanted.words);
  }
  friend std::ostream& operator<<(std::ostream& out, const is& wanted) {
    return out << wanted.status << ": " << mentions(wanted.words);
  }
};

}  // namespace support
