// The parts of well-known libraries that a stack runs through. A fix is worded in their terms.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <gpuguard/detail/explain/stacks.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class library_part : std::uint8_t {
  trainer,
  lightning,
  generate,
  key_cache,
  distributed,
  eager_attention,
  multi_head_attention,
  /// These optimizers take `fused=True`.
  adam,
  sgd,
  empty_cache,
  metrics,
  /// A metric that is called works its value out, besides updating its state.
  metric_value,
  metric_checks,
  graph_normalisation,
  graph_pooling,
  waiting_for_workers,
  waiting_for_work,
  /// It makes a model's weights, loads them, or moves them to the GPU.
  weights,
  gradient_buckets,
  /// A pipeline needs its micro-batches to keep all stages busy.
  pipeline,
};

struct library_place {
  library_part part;
  /// The start of the file's path, and the end of the function's name.
  std::string_view file;
  std::string_view function = {};
};

inline constexpr std::array library_places{
    library_place{library_part::trainer, "transformers/trainer.py"},
    library_place{library_part::lightning, "lightning/pytorch/trainer/"},
    library_place{library_part::lightning, "pytorch_lightning/trainer/"},
    library_place{library_part::generate, "transformers/generation/utils.py"},
    library_place{library_part::key_cache, "transformers/cache_utils.py"},
    library_place{library_part::distributed, "torch/nn/parallel/distributed.py"},
    library_place{library_part::distributed, "torch/distributed/fsdp/"},
    library_place{library_part::eager_attention, "transformers/", "eager_attention_forward"},
    library_place{library_part::multi_head_attention, "torch/nn/functional.py",
                  "multi_head_attention_forward"},
    library_place{library_part::adam, "torch/optim/adam.py"},
    library_place{library_part::adam, "torch/optim/adamw.py"},
    library_place{library_part::sgd, "torch/optim/sgd.py"},
    library_place{library_part::empty_cache, "torch/", "empty_cache"},
    library_place{library_part::metrics, "torchmetrics/"},
    library_place{library_part::metric_value, "torchmetrics/", "forward"},
    library_place{library_part::metric_checks, "torchmetrics/", "_tensor_validation"},
    library_place{library_part::graph_normalisation, "torch_geometric/nn/conv/gcn_conv.py", "gcn_norm"},
    library_place{library_part::graph_pooling, "torch_geometric/nn/pool/glob.py"},
    library_place{library_part::waiting_for_workers, "torch/utils/data/dataloader.py", "_get_data"},
    library_place{library_part::waiting_for_work, "python/multiprocessing/queues.py", "get"},
    library_place{library_part::weights, "torch/nn/modules/", "__init__"},
    library_place{library_part::weights, "torch/nn/modules/module.py", "_apply"},
    library_place{library_part::weights, "transformers/modeling_utils.py", "from_pretrained"},
    library_place{library_part::weights, "transformers/modeling_utils.py", "_from_config"},
    library_place{library_part::weights, "transformers/core_model_loading.py"},
    library_place{library_part::weights, "accelerate/utils/modeling.py"},
    library_place{library_part::weights, "peft/", "get_peft_model"},
    library_place{library_part::weights, "torch/distributed/fsdp/", "__init__"},
    library_place{library_part::gradient_buckets, "torch/nn/parallel/distributed.py", "_ddp_init_helper"},
    library_place{library_part::pipeline, "torch/distributed/pipelining/"},
    library_place{library_part::pipeline, "megatron/core/pipeline_parallel/", "with_interleaving"},
    library_place{library_part::pipeline, "megatron/core/pipeline_parallel/", "without_interleaving"},
    library_place{library_part::pipeline, "deepspeed/runtime/pipe/"}};

class library_code {
 public:
  explicit library_code(const stack_tree& stacks) : parts_(stacks.size()) {
    for (std::size_t i = 1; i < parts_.size(); ++i) {
      const stack_node& node = stacks[static_cast<stack_id>(i)];
      parts_[i] = parts_[static_cast<std::size_t>(node.caller)];
      if (node.kind != frame_kind::library) continue;
      for (const library_place& each : library_places) {
        if (starts_with(node.file, each.file) && ends_with(node.name, each.function))
          parts_[i] |= bit(each.part);
      }
    }
  }

  [[nodiscard]] bool is_in(stack_id stack, library_part part) const {
    return (parts_[static_cast<std::size_t>(stack)] & bit(part)) != 0;
  }

 private:
  static std::uint32_t bit(library_part part) { return 1U << static_cast<unsigned>(part); }

  std::vector<std::uint32_t> parts_;
};

GPUGUARD_DETAIL_END_INTERNAL
