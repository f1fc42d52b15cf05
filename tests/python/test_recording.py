import copy
import json
import pickle

import pytest

import gpuguard


def test_a_recording_names_the_line_and_the_scopes_and_explains_the_same_when_saved(on_stand_ins, tmp_path):
    on_stand_ins(f"""
        def check_weights():
            for _ in range(20):
                launch_gemm(20_000)
                cupti.stand_in_wait()
                think(60_000)

        with gpuguard.record() as recording:
            for _ in range(10):
                with gpuguard.nvtx_range("step"):
                    launch_gemm(MS)
                    check_weights()
        why = recording.explain()
        assert recording.problem == "" and why.steps >= 8
        assert "program.py:7 in check_weights" in why.find("host_sync").evidence
        assert "ranges named 'step'" in str(why)
        recording.save({str(tmp_path / "run.json")!r})
        assert gpuguard.explain({str(tmp_path / "run.json")!r}).to_json() == why.to_json()
        with pytest.raises(gpuguard.Error, match="absent"):
            recording.save({str(tmp_path / "absent" / "run.json")!r})
    """)


def test_where_it_cannot_record_the_program_goes_on_and_no_test_passes(on_stand_ins):
    result = on_stand_ins("""
        with gpuguard.record(), gpuguard.record() as second:
            pass
        assert "another" in second.problem and second.explain().step_ns is None
        with pytest.raises(AssertionError, match="nothing was recorded"):
            gpuguard.assert_efficient(second.explain())
        gpuguard.record()
        assert gpuguard.record().explain().find("recording").summary == "no GPU work was recorded"
    """)
    assert "not recording" in result.stderr


def test_a_file_is_explained_as_the_command_does(recordings, command):
    path = recordings / "pytorch-host_sync-faulty.json.gz"
    why = gpuguard.explain(path)
    assert f"{why}\n" == command("explain", path).stdout
    keys = json.loads(command("explain", "--json", path).stdout)
    assert (why.step_ns, why.budget.idle_ns) == (keys["step_ns"], keys["budget"]["idle_ns"])
    assert why.kernels[0].name == keys["kernels"][0]["name"]
    assert why.findings[0].saving_ns == keys["findings"][0]["saving_ns"]


def test_assert_efficient_fails_on_a_warning_unless_it_is_allowed(recordings):
    slow = gpuguard.explain(recordings / "pytorch-host_sync-faulty.json.gz")
    with pytest.raises(gpuguard.EfficiencyError, match="in_pytorch.py:96") as caught:
        gpuguard.assert_efficient(slow, allowed=["precision"])
    assert [each.check for each in caught.value.report.findings] == ["host_sync"]
    gpuguard.assert_efficient(slow, allowed="host_sync")
    gpuguard.assert_efficient(gpuguard.explain(recordings / "pytorch-host_sync-mended.json.gz"))


def test_an_explanation_can_be_copied_and_pickled(recordings):
    why = gpuguard.explain(recordings / "cuda-host_sync-mended.json.gz")
    gpuguard.assert_efficient(copy.deepcopy(why))
    sent = pickle.loads(pickle.dumps(why))
    assert (sent.budget, str(sent)) == (why.budget, str(why))
    with pytest.raises(gpuguard.Error, match="left its recording behind"):
        sent.to_html()


def test_ctrl_c_leaves_a_recording_without_waiting_for_the_gpu(on_stand_ins):
    on_stand_ins("""
        with pytest.raises(KeyboardInterrupt), gpuguard.record() as recording:
            launch_gemm(MS)
            keep_busy(None, 3_600_000 * MS)
            raise KeyboardInterrupt
        assert recording.explain().kernels[0].name == "gemm"
    """)


def test_a_file_that_cannot_be_read_is_an_exception(tmp_path):
    (tmp_path / "cut.json").write_text('{"traceEvents": [')
    for name in ("absent.json", "cut.json", "caf\udce9.json"):
        with pytest.raises(gpuguard.Error, match="cannot read"):
            gpuguard.explain(tmp_path / name)
    with pytest.raises(ValueError, match="null character"):
        gpuguard.explain("a\0b")


@pytest.mark.parametrize("begins", ["before", "within"])
def test_a_recording_that_ends_in_a_capture_does_not_wait_for_the_device(on_stand_ins, begins):
    on_stand_ins(f"""
        keep_busy(new_stream(), 3_600_000 * MS)
        if {begins == "before"}:
            cupti.stand_in_begin_capture()
        with gpuguard.record() as recording:
            if {begins == "within"}:
                launch_gemm(MS)
                cupti.stand_in_begin_capture()
            launch_gemm(MS)
        assert recording.problem == ""
        driver.cudaDeviceReset()
    """)


def test_a_profiler_with_its_own_copy_of_cupti_gets_it_during_and_after_a_recording(on_stand_ins, tmp_path):
    on_stand_ins(f"""
        import shutil

        def subscribe_through_copy(name):
            original = os.path.join(os.environ["LD_LIBRARY_PATH"], "libcupti.so.13")
            copy = ctypes.CDLL(shutil.copy(original, os.path.join({str(tmp_path)!r}, name)))
            subscriber = ctypes.c_void_p()
            assert copy.cuptiSubscribe(ctypes.byref(subscriber), ctypes.c_void_p(1), None) == 0
            copy.cuptiUnsubscribe(subscriber)

        with gpuguard.record() as recording:
            launch_gemm(MS)
            subscribe_through_copy("libfirst.so")
        assert "another profiler" in recording.problem
        subscribe_through_copy("libsecond.so")
    """)


def test_saving_spares_a_file_that_is_no_recording(on_stand_ins, tmp_path):
    model = tmp_path / "model.pt"
    model.write_text("precious")
    said = on_stand_ins(f"""
        with gpuguard.record() as recording:
            launch_gemm(MS)
        recording.save({str(model)!r})
    """).stderr
    assert model.read_text() == "precious" and "model.gpuguard.pt" in said
    assert gpuguard.explain(tmp_path / "model.gpuguard.pt").kernels[0].name == "gemm"


def test_an_explanation_has_its_lines_modules_and_phases(recordings):
    why = gpuguard.explain(recordings / "moe_masks.json.gz")
    line = why.lines[0]
    assert (why.step_kind, line.file, line.line, line.function) == ("update", "moe_masks.py", 26, "forward")
    assert why.phases.backward_ns > line.backward_ns > 0.6 * line.gpu_ns
    assert [each.name for each in why.modules[:2]] == ["Sequential", "Sequential.* [Layer]"]
    assert why.find("host_sync").source == "moe_masks.py:26"
    assert why.after_fixes_ns < 0.6 * why.step_ns


def test_lines_are_those_of_the_cell_that_runs_and_nothing_of_the_recorder_stays(on_stand_ins):
    on_stand_ins("""
        import gc

        callbacks = list(gc.callbacks)
        with gpuguard.record() as recording:
            for cell in range(3):
                exec(compile(f"cupti.stand_in_launch(b'{cell}', MS)", f"cell{cell}.py", "exec"))
        assert {each.file for each in recording.explain().lines} == {"cell0.py", "cell1.py", "cell2.py"}
        assert gc.callbacks == callbacks
    """)
