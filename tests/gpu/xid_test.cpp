#include <gpuguard/preflight.hpp>
#include <gpuguard/watch.hpp>
#include <thread>
#include <gpuguard/detail/checks/sensor_probe.hpp>

#include "support/gpu.hpp"
#include "support/host.hpp"

// It spoils the context, so it has a process to itself.
TEST_CASE("a kernel's own fault arrives as an Xid, and the watch raises no alarm" *
          doctest::test_suite("xid")) {
  namespace nvml = gpuguard::detail::nvml;
  gpuguard::snapshot host = gpuguard::take_snapshot();
  const gpuguard::detail::nvml_session session;
  nvml::event_set events = nullptr;
  REQUIRE(session.create_events(&events) == nvml::success);
  REQUIRE(session.register_events(gpuguard::detail::gpu_sensors(session, host.devices.at(0)).card(),
                                  nvml::xid_events, events) == nvml::success);
  gpuguard::watch_options options;
  options.interval = std::chrono::milliseconds(20);
  const gpuguard::watch watch(options);
  const auto wait_for_samples = [&watch] {
    const auto until = watch.time_throttled().at(0).watched + std::chrono::milliseconds(300);
    while (watch.time_throttled().at(0).watched < until) std::this_thread::yield();
  };
  wait_for_samples();

  support::crash(nullptr);
  CHECK(cudaDeviceSynchronize() != cudaSuccess);
  nvml::event event{};
  REQUIRE(session.next_event(events, &event, 5000) == nvml::success);
  MESSAGE("Xid ", event.xid);
  wait_for_samples();
  CHECK(watch.report().status_of("driver") == gpuguard::status::pass);
  session.free_events(events);
}
