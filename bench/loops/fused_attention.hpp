#pragma once

#include "harness.hpp"

/// cuDNN's attention in bfloat16, with `input` as query, key and value.
step_function fused_attention(void* input, void* output, int heads, int tokens, int head_size);
