// `gpuguard compare --max-regression` passes only what it has judged.

#include <gpuguard/explain.hpp>

#include "explain/simulated_loop.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

void plain_step(simulated_loop& loop, int) {
  loop.model();
  loop.update();
}

gpuguard::recording loop_of(int steps, const loop_step& step = plain_step) {
  return simulated_loop().repeat(steps, step).run;
}

loop_step marked(const loop_step& step) {
  return [step](simulated_loop& loop, int number) { loop.range("step", [&] { step(loop, number); }); };
}

outcome gate(const std::string& before, const std::string& after) {
  return run({GPUGUARD, "compare", "--max-regression", "5%", before, after});
}

outcome gate(const gpuguard::recording& before, const gpuguard::recording& after) {
  scratch_directory scratch;
  return gate(scratch.write("before.json", to_json(before)), scratch.write("after.json", to_json(after)));
}

void check_cannot_tell(const outcome& result, const std::string& why) {
  CHECK(result.status == 2);
  CHECK(result.err == mentions(why));
}

std::string of_rank(gpuguard::recording run, std::optional<int> rank) {
  run.rank = rank;
  return to_json(run);
}

}  // namespace

TEST_SUITE_BEGIN("gate");

TEST_CASE("two recordings of one loop pass, whatever their lengths and start-ups") {
  CHECK(gate(loop_of(40), loop_of(11)).status == 0);
  const auto compiling_for = [](nanoseconds time) {
    return loop_of(60, [time](simulated_loop& loop, int step) {
      if (step == 4) loop.think(time);
      plain_step(loop, step);
    });
  };
  CHECK(gate(compiling_for(2s), compiling_for(20s)).status == 0);
  const auto saving_from = [](int first) {
    return loop_of(90, [first](simulated_loop& loop, int step) {
      if (step % 25 == first) loop.think(300ms);
      plain_step(loop, step);
    });
  };
  CHECK(gate(saving_from(20), saving_from(11)).status == 0);
}

TEST_CASE("a pause in the earlier run does not cover for stalls in the later one") {
  const auto pausing = [](int every, nanoseconds time) {
    return loop_of(200, [=](simulated_loop& loop, int step) {
      loop.wait();
      if (step % every == every / 2) loop.think(time);
      plain_step(loop, step);
    });
  };
  CHECK(gate(pausing(200, 1s), pausing(5, 24ms)).status == 1);
}

TEST_CASE("an inner loop that was taken for the step is judged by the time for the same work") {
  gpuguard::recording slow = loop_of(3, [](simulated_loop& loop, int) {
    loop.model();
    loop.repeat(30, [](simulated_loop& inner, int) {
      inner.launch("gather", 3ms);
      inner.launch("scatter", 3ms);
      inner.wait();
    });
    loop.update();
  });
  CHECK(gate(loop_of(24), slow).out == mentions("the step takes 20.9 times as long"));
  // Without an optimizer's name, only the inner loop repeats often enough.
  gpuguard::recording fast = loop_of(24);
  for (gpuguard::recording* run : {&fast, &slow})
    std::replace(run->texts.begin(), run->texts.end(), std::string("multi_tensor_apply_kernel"),
                 std::string("apply"));
  REQUIRE(gpuguard::explain(slow).step < 7ms);
  const outcome result = gate(fast, slow);
  CHECK(result.status == 1);
  CHECK(result.out == mentions("the same work takes 20.9 times as long"));
  CHECK(gate(slow, fast).status != 1);
}

TEST_CASE("steps that the explanation leaves out are counted, and mentioned") {
  const auto slow_end = [](simulated_loop& loop, int step) {
    loop.model(step < 26 ? 300us : 3ms);
    loop.update();
  };
  const auto more_in_each_fifth = [](simulated_loop& loop, int step) {
    loop.repeat(step % 5 == 4 ? 6 : 1, [](simulated_loop& inner, int) { inner.model(); }).update();
  };
  const auto slow_start = [&](simulated_loop& loop, int step) { slow_end(loop, 39 - step); };
  for (const loop_step& step : {loop_step(slow_end), loop_step(slow_start), loop_step(more_in_each_fifth)}) {
    for (const outcome& result : {gate(loop_of(40), loop_of(40, step)),
                                  gate(loop_of(40, marked(plain_step)), loop_of(40, marked(step)))}) {
      CHECK(result.status == 1);
      CHECK(result.out == mentions("the mean step takes"));
      CHECK(result.out == mentions("steps with a pause or other work take"));
    }
  }
}

TEST_CASE("a quicker step of other work, or of less, does not pass") {
  const auto validation = [](simulated_loop& loop, int) {
    loop.launch("embed", 1us);
    loop.launch("forward", 1ms, 3);
    loop.launch("loss", 1us);
  };
  const auto training = [&](simulated_loop& loop, int step) {
    validation(loop, step);
    loop.launch("backward", 2ms, 3);
  };
  check_cannot_tell(gate(loop_of(20, training), loop_of(20, validation)),
                    "lack most of the earlier run's work");
  const auto slower_part = [](simulated_loop& loop, int) {
    loop.launch("embed", 1us);
    loop.launch("backward", 2600us, 3);
    loop.launch("loss", 1us);
  };
  check_cannot_tell(gate(loop_of(20, training), loop_of(20, slower_part)), "the rest has become slower");
  const auto other = [](simulated_loop& loop, int) { loop.launch("stencil", 1ms); };
  check_cannot_tell(gate(loop_of(20, marked(training)), loop_of(20, marked(other))), "no kernel in common");

  const auto batches = [&](int count, nanoseconds pause) {
    return loop_of(20, marked([&, count, pause](simulated_loop& loop, int) {
                     loop.repeat(count, training).wait();
                     loop.think(pause);
                   }));
  };
  check_cannot_tell(gate(batches(4, 0ms), batches(2, 10ms)), "holds the work of about 2.0 steps");
  CHECK(gate(batches(2, 0ms), batches(4, 0ms)).status == 1);
}

TEST_CASE("kernels that were replaced leave the work alike") {
  const auto in_float = [](simulated_loop& loop, int) {
    loop.model(900us, "sgemm");
    loop.update();
  };
  CHECK(gate(loop_of(20, in_float), loop_of(20)).status == 0);
  CHECK(gate(loop_of(20), loop_of(20, in_float)).status == 1);
}

TEST_CASE("one step a side cannot tell, and only a limit makes that an error") {
  const auto once = [](nanoseconds time) {
    simulated_loop loop;
    loop.range("ProfilerStep#1", [&] { loop.launch("gemm", time); });
    return loop.run;
  };
  scratch_directory scratch;
  const std::string before = scratch.write("before.json", to_json(once(1ms)));
  const std::string after = scratch.write("after.json", to_json(once(273ms)));
  check_cannot_tell(gate(before, after), "only one of each");
  check_cannot_tell(gate(before, before), "only one of each");
  CHECK(parse_json(run({GPUGUARD, "compare", "--json", "--max-regression=5%", before, after}).out)["ok"] ==
        false);
  CHECK(run({GPUGUARD, "compare", before, after}).status == 0);
  check_cannot_tell(run({GPUGUARD, "explain", "--strict", before}), "only one step");
  const gpuguard::explanation why = gpuguard::explain(once(1ms));
  CHECK(thrown_by<gpuguard::preflight_error>([&] { gpuguard::assert_efficient(why); }).what() ==
        mentions("only one step was found"));
  CHECK_NOTHROW(gpuguard::assert_efficient(why, {"steps"}));
}

TEST_CASE("a directory must hold one whole run") {
  const gpuguard::recording loop = loop_of(12);
  scratch_directory scratch;
  for (const std::string side : {"before/", "after/"}) {
    for (const int rank : {0, 1}) scratch.write(side + std::to_string(rank) + ".json", of_rank(loop, rank));
  }
  const auto judged = [&] { return gate(scratch / "before", scratch / "after"); };
  scratch.write("after/notes.txt", "");
  scratch.write("after/log.json", "{\"loss\": 1}\n{\"loss\": 2}\n");
  REQUIRE(run({GPUGUARD, "explain", scratch / "after", "--perfetto", scratch / "after/trace.json"}).status ==
          0);
  CHECK(judged().status == 0);
  check_cannot_tell(run({GPUGUARD, "explain", scratch / "after/trace.json"}), "export for Perfetto");

  const std::string gzip_header("\x1f\x8b\x08\0\0\0\0\0\0\x03", 10);
  for (const std::string& start :
       {std::string(), gzip_header, std::string("{\"gpug"), std::string(99, '\0')}) {
    const std::string path = scratch.write("after/1.json", start);
    check_cannot_tell(judged(), "cannot read " + path);
  }
  std::filesystem::remove(scratch / "after/1.json");
  check_cannot_tell(judged(), "rank 1 is only in the earlier run");
  scratch.write("after/older.json", of_rank(loop, 0));
  check_cannot_tell(judged(), "are both of rank 0");
  for (const char* name : {"unranked/new.json", "unranked/old.json"}) scratch.write(name, of_rank(loop, {}));
  check_cannot_tell(gate(scratch / "before/0.json", scratch / "unranked"), "holds several runs on GPU 0");
}

TEST_CASE("each GPU of a process is judged") {
  const auto with_second_gpu = [](nanoseconds each) {
    gpuguard::recording both = loop_of(12);
    for (gpuguard::gpu_work work : loop_of(12, [each](simulated_loop&loop, int) {
                                     loop.model(each);
                                     loop.update();
                                   }).work) {
      work.gpu = 1;
      both.work.push_back(work);
    }
    return both;
  };
  CHECK(gate(with_second_gpu(300us), with_second_gpu(300us)).status == 0);
  CHECK(gate(with_second_gpu(300us), with_second_gpu(600us)).out ==
        mentions("FAIL    regression: on GPU 1, "));
}

TEST_CASE("a slower host is told from a slower program") {
  const auto on_host = [](nanoseconds in_launch, nanoseconds between, nanoseconds kernel = 1us) {
    simulated_loop host;
    host.launch_time = in_launch;
    return host
        .repeat(20, marked([&](simulated_loop& loop, int) {
                  loop.repeat(50, [&](simulated_loop& inner, int) {
                    inner.launch("add", kernel);
                    inner.think(between);
                  });
                }))
        .run;
  };
  const outcome slower_host = gate(on_host(5us, 10us), on_host(8us, 16us));
  check_cannot_tell(slower_host, "the later host takes 1.6 times as long");
  CHECK(slower_host.out == mentions("the host's time in a launch"));
  const outcome slower_program = gate(on_host(5us, 10us), on_host(5us, 19us));
  CHECK(slower_program.status == 1);
  CHECK(slower_program.out != mentions("later host"));
  const outcome both = gate(on_host(5us, 10us), on_host(8us, 16us, 60us));
  CHECK(both.status == 1);
  CHECK(both.out == mentions("later host"));
}

TEST_SUITE_END();
