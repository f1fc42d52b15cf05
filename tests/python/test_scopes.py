import asyncio

import pytest

import gpuguard


@pytest.mark.parametrize(
    "framework",
    ["pretend_torch(lambda: stream)", "pretend_cupy(stream)", "pretend_torch(lambda: 0); pretend_cupy(stream)"],
)
def test_a_timer_follows_the_current_stream(on_stand_ins, framework):
    on_stand_ins(f"""
        stream, other = new_stream(), new_stream()
        {framework}

        @gpuguard.timer("forward", items=8)
        def forward(result):
            keep_busy(stream, 50 * MS)
            return result

        for _ in range(3):
            with gpuguard.timer("step"):
                assert forward(result=7) == 7
            with gpuguard.timer("given", types.SimpleNamespace(cuda_stream=other)):
                keep_busy(other, 20 * MS)
        timings = gpuguard.timings()
        inner = timings.find("step", "forward")
        assert (inner.calls, inner.measured, inner.kind) == (3, 3, "async")
        assert inner.min_ns >= 49 * MS and inner.items_per_second > 0
        assert timings.find("given").min_ns >= 19 * MS
        assert timings.find("forward") is None and "forward" in str(timings)
        gpuguard.reset_timings()
        assert gpuguard.timings().scopes == ()
    """)


def test_a_timer_gives_flops_as_a_share_of_the_peak(on_stand_ins):
    on_stand_ins("""
        for _ in range(3):
            with gpuguard.timer("product", flops=1e12, flops_in="tf32"):
                keep_busy(None, 10 * MS)
        product = gpuguard.timings().find("product")
        assert product.flops_share_of_peak == pytest.approx(product.flops_per_second / 495e12, abs=0.001)
        assert "of the TF32 peak" in str(gpuguard.timings())
        with pytest.raises(ValueError, match="flops_in='bf16' will not do"):
            gpuguard.timer("product", flops=1, flops_in="bf16")
    """)


def test_a_sync_timer_parts_its_own_work_from_the_backlog(on_stand_ins):
    on_stand_ins("""
        with gpuguard.sync_timer("starts CUDA") as first:
            pass
        assert first.gpu_ns is not None
        keep_busy(None, 1000 * MS)
        with gpuguard.sync_timer("copy") as timer:
            keep_busy(None, 30 * MS)
        assert timer.backlog_ns > timer.gpu_ns >= 29 * MS and timer.host_ns >= 29 * MS
    """)


@pytest.mark.parametrize("wait", ["gpuguard.timings()", "gpuguard.sync_timer('cut short').__enter__()"])
def test_ctrl_c_ends_a_wait_and_leaves_no_scope_open(on_stand_ins, wait):
    on_stand_ins(f"""
        with gpuguard.timer("endless"):
            keep_busy(None, 3_600_000 * MS)
        press_ctrl_c_soon()
        with pytest.raises(KeyboardInterrupt):
            {wait}
        with gpuguard.host_timer("later"):
            pass
        driver.cudaDeviceReset()
        assert gpuguard.timings().find("later").calls == 1
    """)


def test_with_jax_a_timer_warns_and_does_not_lie(on_stand_ins):
    on_stand_ins("""
        sys.modules["jax"] = types.ModuleType("jax")
        pretend_torch(lambda: 0)
        sys.modules["torch"].cuda.is_initialized = lambda: False
        with pytest.warns(RuntimeWarning, match="JAX"), gpuguard.sync_timer("step") as timer:
            pass
        assert timer.gpu_ns is None and gpuguard.timings().scopes == ()
    """)


def test_threads_may_share_one_timer(on_stand_ins):
    on_stand_ins("""
        shared, inside, may_leave = gpuguard.host_timer("load"), threading.Event(), threading.Event()

        def load():
            with shared:
                inside.set()
                may_leave.wait()

        other = threading.Thread(target=load)
        with shared:
            other.start()
            inside.wait()
        may_leave.set()
        other.join()
        assert gpuguard.timings().find("load").measured == 2
    """)


@pytest.mark.parametrize("kind", ["timer", "sync_timer", "host_timer"])
def test_a_generator_that_holds_a_scope_may_end_on_another_thread(on_stand_ins, kind):
    on_stand_ins(f"""
        import json

        def batches():
            with gpuguard.{kind}("load"):
                yield 1

        def on_another_thread(work):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()

        failures = []
        threading.excepthook = failures.append
        begun_here, begun_there = batches(), batches()
        with gpuguard.record() as recording:
            next(begun_here)
            on_another_thread(lambda: list(begun_here))
            on_another_thread(lambda: next(begun_there))
            list(begun_there)
            for _ in range(3):
                with gpuguard.host_timer("step"):
                    launch_gemm(MS)
        timings = gpuguard.timings()
        assert not failures
        assert (timings.find("load").measured, timings.find("step").measured) == (2, 3)
        scopes = json.loads(recording.explain().to_json())["scopes"]
        assert [(each["name"], each["depth"]) for each in scopes] == [("step", 0)]
    """)


def test_each_asyncio_task_nests_its_own_scopes_under_those_of_its_maker():
    shared = gpuguard.host_timer("shared")

    async def serve(name, turns):
        with gpuguard.host_timer(name):
            for _ in range(turns):
                await asyncio.sleep(0)
                with shared:
                    await asyncio.sleep(0)

    async def serve_all():
        with gpuguard.host_timer("server"):
            await asyncio.gather(serve("first", 1), serve("second", 3), serve("third", 2))
        with gpuguard.host_timer("afterwards"):
            pass

    def tree(scopes):
        return {each.name: (each.calls, tree(each.children)) for each in scopes}

    gpuguard.reset_timings()
    asyncio.run(serve_all())
    tasks = {name: (1, {"shared": (turns, {})}) for name, turns in (("first", 1), ("second", 3), ("third", 2))}
    assert tree(gpuguard.timings().scopes) == {"server": (1, tasks), "afterwards": (1, {})}


def test_an_exception_passes_through_and_names_stay_text():
    @gpuguard.host_timer("<b>Schritt ü")
    def count_down(left):
        """Its own words."""
        return count_down(left - 1) if left > 0 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        count_down(1)
    assert count_down.__doc__ == "Its own words."
    assert gpuguard.timings().find("<b>Schritt ü", "<b>Schritt ü").calls == 1
    assert "&lt;b&gt;Schritt ü" in gpuguard.timings()._repr_html_()


def test_misuse_is_refused():
    def batches():
        yield 1

    with pytest.raises(TypeError, match="needs a name"):
        gpuguard.timer(batches)
    with pytest.raises(TypeError, match="returns before its work is done"):
        gpuguard.host_timer("load")(batches)
    with pytest.raises(TypeError, match="not a stream"), gpuguard.timer("step", "cuda:0"):
        pass
    with pytest.raises(ValueError, match="negative"):
        gpuguard.timer("step", items=-1)
