"""What `gpuguard run` says of the memory of a real PyTorch, which runs on the CPU here."""

import collections
import json
import os
import pathlib
import re
import subprocess
import sys

import pytest

PROGRAM = pathlib.Path(__file__).with_name("pretend_memory.py")
PACKAGES = os.environ.get("GPUGUARD_TEST_SITE_PACKAGES")
pytestmark = pytest.mark.skipif(PACKAGES is None, reason="GPUGUARD_TEST_SITE_PACKAGES names no PyTorch")
MIB = 2**20


def source_of(comment):
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    return next(f"{PROGRAM.name}:{i}" for i, line in lines if line.endswith(f"# {comment}"))


def job(mode):
    preloaded = f"LD_PRELOAD={os.environ['GPUGUARD_TEST_LAUNCHES']}:{os.environ['GPUGUARD_TEST_ALLOCATOR']}"
    packages = f"PYTHONPATH={PACKAGES}:{os.environ['PYTHONPATH']}"
    return ["env", "-u", "LD_LIBRARY_PATH", preloaded, packages, sys.executable, PROGRAM, mode]


@pytest.fixture
def explained(tmp_path):
    def explain(mode):
        words = [sys.executable, "-m", "gpuguard", "run", "--json", tmp_path / "why.json", "--", *job(mode)]
        environment = os.environ | {"LD_LIBRARY_PATH": os.environ["GPUGUARD_TEST_STAND_INS"], "TMPDIR": str(tmp_path)}
        printed = subprocess.run(words, capture_output=True, text=True, timeout=200, env=environment).stderr
        why = json.loads((tmp_path / "why.json").read_text())
        found = {each["check"]: each for each in why["findings"] if each["status"] != "pass"}
        return why | found | {"printed": printed}

    return explain


def edits_of(finding):
    return [each["id"] for each in finding["edits"]]


def test_a_leak_is_told_before_the_job_dies_of_it(explained):
    why = explained("leak")
    assert why["printed"].index("WARN    memory_growth") < why["printed"].index("CUDA out of memory")
    assert why["printed"].count("FAIL    out_of_memory") == 1
    assert (why["out_of_memory"]["source"], edits_of(why["out_of_memory"])) == (source_of("layer"), ["keep_less"])


def test_kept_graphs_are_blamed_on_their_sum(explained):
    failure = explained("graphs")["out_of_memory"]
    assert re.match(r"the graphs of 12\d forward passes", failure["summary"])
    assert (failure["source"], edits_of(failure)) == (source_of("sum"), ["no_grad"])


@pytest.mark.parametrize("mode", ["large", "views", "saves", "lingers"])
def test_a_batch_that_is_too_large_is_told_however_the_job_ends(explained, mode):
    why = explained(mode)
    assert edits_of(why["out_of_memory"]) == ["smaller_batch"]
    assert "launch_bound" not in why or mode in ("saves", "lingers")


@pytest.mark.parametrize("mode", ["caught", "other_words"])
def test_an_error_that_was_caught_is_no_failure(explained, mode):
    why = explained(mode)
    assert "ValueError" in why["printed"]
    assert "out_of_memory" not in why["printed"]


def test_holders_have_their_kinds_and_spare_memory_its_use(explained):
    why = explained("thrift")
    holders = collections.Counter()
    for each in why["memory"]["holders"]:
        holders[each["kind"], each["source"]] += each["bytes"]
    weights = 8 * (64 * 64 + 64) * 4 * 1024
    assert holders["parameters", source_of("weights")] == weights
    assert holders["optimizer", source_of("update")] == pytest.approx(2 * weights, rel=0.001)
    assert holders["context", ""] == 512 * MIB
    assert edits_of(why["headroom"]) == ["micro_batch", "no_checkpointing"]
    assert "4 times as large" in why["headroom"]["fix"]


def test_a_recording_that_begins_late_has_lines_for_what_is_new():
    memory = json.loads(subprocess.run(job("recorded"), capture_output=True, check=True).stdout)["memory"]
    holders = {each["source"]: (each["kind"], each["bytes"]) for each in memory["holders"] if each["blocks"]}
    assert holders == {source_of("recorded"): ("other", 1024 * MIB)}
    assert any(each["kind"] == "unattributed" for each in memory["holders"])
