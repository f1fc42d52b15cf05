#pragma once

#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// libtorch falls back to its own convolutions without a word, even while cuDNN is loaded.
[[nodiscard]] inline finding judge_libtorch(const libtorch_state& state, usage cudnn) {
  if (cudnn == usage::unused) return verdict(status::skipped, "the application does not use cuDNN");
  const status fault = cudnn == usage::required ? status::fail : status::warn;
  if (state.built_with_cuda == false) {
    return verdict(fault, "it has no CUDA back end, and so no cuDNN",
                   "this is a CPU build, or the linker dropped libtorch_cuda.so as unused",
                   "use a CUDA build of libtorch, and link it with -Wl,--no-as-needed -ltorch_cuda");
  }
  if (state.built_with_cudnn == false) {
    return verdict(fault, "it was built without cuDNN, so convolutions take a slow fallback",
                   "compiledWithCuDNN() is false",
                   "use an official CUDA build of libtorch, or rebuild it with USE_CUDNN=1");
  }
  if (state.cudnn_enabled == false) {
    return verdict(fault, "cuDNN is switched off, so convolutions take a slow fallback",
                   "userEnabledCuDNN() is false", "call at::globalContext().setUserEnabledCuDNN(true)");
  }
  if (!state.built_with_cudnn || !state.cudnn_enabled)
    return verdict(status::unknown, "whether it uses cuDNN is not known");
  return verdict(status::pass, "it was built with cuDNN, and has it enabled",
                 state.deterministic ? "deterministic mode is on" : "");
}

GPUGUARD_DETAIL_END_INTERNAL
