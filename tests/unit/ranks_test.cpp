#include <map>

#include <gpuguard/detail/base/environment.hpp>

#include "support/host.hpp"

namespace {

/// `variables` is as a shell has them: "RANK=1 WORLD_SIZE=2". -1 stands for no rank.
int rank_with(const std::string& variables, std::optional<int> spawn_index = {}) {
  std::map<std::string, std::string> values;
  for (const std::string& each : gpuguard::detail::split(variables, " "))
    values[each.substr(0, each.find('='))] = each.substr(each.find('=') + 1);
  return gpuguard::detail::rank_of_process([&](const char* name) { return values[name]; }, spawn_index)
      .value_or(-1);
}

}  // namespace

TEST_CASE("a rank is known under each launcher" * doctest::test_suite("ranks")) {
  CHECK(rank_with("") == -1);
  CHECK(rank_with("RANK=9 LOCAL_RANK=1 SLURM_PROCID=1") == 9);
  CHECK(rank_with("OMPI_COMM_WORLD_RANK=5 SLURM_PROCID=0") == 5);
  CHECK(rank_with("LOCAL_RANK=-1") == -1);

  // Lightning, on one host and on several.
  CHECK(rank_with("LOCAL_RANK=3 NODE_RANK=0 WORLD_SIZE=4") == 3);
  CHECK(rank_with("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=8 CUDA_VISIBLE_DEVICES=0,1") == 3);
  CHECK(rank_with("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=4 CUDA_VISIBLE_DEVICES=0,1,2,3") == 3);
  // DeepSpeed.
  CHECK(rank_with("LOCAL_RANK=2 CROSS_RANK=3 LOCAL_SIZE=4") == 14);
  // torch.multiprocessing.spawn, alone and within one Slurm task on each host.
  CHECK(rank_with("", 2) == 2);
  CHECK(rank_with("SLURM_PROCID=1 SLURM_NODEID=1 SLURM_NNODES=2 WORLD_SIZE=8", 2) == 6);
  CHECK(rank_with("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=1 LOCAL_RANK=3 WORLD_SIZE=4") == 3);
  // A task that has only copied its own number.
  CHECK(rank_with("SLURM_PROCID=13 SLURM_LOCALID=5 SLURM_NODEID=1 SLURM_STEP_NUM_TASKS=16 LOCAL_RANK=5") ==
        13);
  CHECK(rank_with("LOCAL_RANK=2147483647 NODE_RANK=2147483647 LOCAL_SIZE=2147483647") == -1);

  const support::scoped_variable deepspeed("LOCAL_SIZE", "8");
  CHECK(gpuguard::detail::ranks_on_this_host() == 8);
}
