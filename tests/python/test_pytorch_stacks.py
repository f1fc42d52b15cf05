"""What `gpuguard run` reads from a real PyTorch, which runs on the CPU here."""

import json
import os
import pathlib
import re
import subprocess
import sys

import pytest

PROGRAM = pathlib.Path(__file__).with_name("pretend_pytorch.py")
PACKAGES = os.environ.get("GPUGUARD_TEST_SITE_PACKAGES")
pytestmark = pytest.mark.skipif(PACKAGES is None, reason="GPUGUARD_TEST_SITE_PACKAGES names no PyTorch")


def line_of(comment):
    return next(i for i, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith(f"# {comment}"))


def job(mode):
    variables = [f"LD_PRELOAD={os.environ['GPUGUARD_TEST_LAUNCHES']}", f"PYTHONPATH={PACKAGES}"]
    return ["env", "-u", "LD_LIBRARY_PATH", *variables, sys.executable, PROGRAM, mode]


def run(mode, *options):
    environment = os.environ | {"LD_LIBRARY_PATH": os.environ["GPUGUARD_TEST_STAND_INS"]}
    words = [sys.executable, "-m", "gpuguard", "run", *options, "--", *job(mode)]
    return subprocess.run(words, capture_output=True, text=True, timeout=200, env=environment)


@pytest.fixture
def explained(tmp_path):
    def explain(mode):
        result = run(mode, "--json", tmp_path / "why.json")
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / "why.json").read_text()) | {"printed": result.stdout}

    return explain


def finding(why, check):
    return next(each for each in why["findings"] if each["check"] == check)


def test_lines_have_their_modules_and_their_backward_pass_and_the_job_is_left_alone(explained):
    why = explained("profile")
    assert why["printed"] == subprocess.run(job("profile"), capture_output=True, text=True, check=True).stdout
    assert why["step_kind"] == "update"
    lines = {each["line"]: each for each in why["lines"]}
    product, activation = lines[line_of("product")], lines[line_of("activation")]
    assert (product["module"], product["gpu_ns"] - product["backward_ns"]) == ("Sequential.*.up", 9 * 2000)
    # The first layer's input needs no gradient.
    assert (product["backward_ns"], activation["backward_ns"]) == (15 * 2000, 9 * 2000)
    assert lines[line_of("update")]["through"].startswith("torch/optim/adam.py:")
    assert {"aten::linear", "aten::mm", "aten::tanh_backward"} <= {each["name"] for each in why["operators"]}
    linear = next(each for each in why["operators"] if each["name"] == "aten::linear")
    assert linear["shapes"] == "addmm of float32[64], float32[64,64], float32[64,64]"
    assert linear["flops"] == pytest.approx(9 * 2 * 64**3)
    assert [each["name"] for each in why["scopes"]] == ["my model"]


def test_no_more_shapes_are_asked_for_once_a_tensor_has_had_none(tmp_path):
    result = run("nested", "--save", tmp_path / "run.json")
    assert result.returncode == 0, result.stderr
    calls = json.loads((tmp_path / "run.json").read_text())["calls"]
    assert 0 < sum(len(each) > 9 for each in calls) < len(calls) / 10


def test_garbage_collection_is_shown_as_such(explained):
    found = finding(explained("gc"), "host_work")
    assert found["place"] == f"{PROGRAM.name}:{line_of('collect')} in train, through garbage collection"


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_stall_names_the_workers_line(explained, start):
    found = finding(explained(start), "input_stall")
    assert found["source"] == f"{PROGRAM.name}:{line_of('load')}"
    assert found["evidence"].endswith(f"at {PROGRAM.name}:{line_of('decode')} in __getitem__")


def test_a_hang_names_the_workers_line():
    said = run("hang", "--hang-after", "2s", "--kill").stderr
    line = re.search(r"worker \d+ is \w+, at pretend_pytorch.py:(\d+) in __getitem__", said)
    assert line and int(line[1]) - line_of("spin") in (0, 1), said


def test_anomaly_detection_is_named(explained):
    assert finding(explained("anomaly"), "debug_mode")["summary"].startswith("anomaly detection is on")


def test_a_function_that_is_no_longer_compiled_is_named_with_its_reason(explained):
    found = finding(explained("recompile"), "jit")
    assert "fallen back to eager" in found["summary"]
    assert found["evidence"].startswith("forward was recompiled 8 times, last because ")
