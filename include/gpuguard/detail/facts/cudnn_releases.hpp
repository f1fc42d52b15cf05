#pragma once

#include <string>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline int encode_cudnn_version(int major, int minor, int patch) {
  return major * (major >= 9 ? 10000 : 1000) + minor * 100 + patch;
}
inline int cudnn_major(int version) { return version / (version >= 10000 ? 10000 : 1000); }
inline int cudnn_minor(int version) { return version % (version >= 10000 ? 10000 : 1000) / 100; }
inline std::string cudnn_version_text(int version) {
  return cat(cudnn_major(version), ".", cudnn_minor(version), ".", version % 100);
}

GPUGUARD_DETAIL_END_INTERNAL
