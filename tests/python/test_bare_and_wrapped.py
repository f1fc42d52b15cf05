"""Runs each job by itself and under `gpuguard run`, and holds the two to the same output, signals, status and files.

It runs on the stand-ins, or on a real GPU where GPUGUARD_TEST_REAL_GPU is set.
"""

import concurrent.futures
import contextlib
import os
import pathlib
import signal
import subprocess
import sys
import textwrap
import time
import uuid

import pytest

import gpuguard

GPUGUARD = str(pathlib.Path(gpuguard.__file__).parent / "bin" / "gpuguard")
IS_REAL = "GPUGUARD_TEST_REAL_GPU" in os.environ
pytestmark = pytest.mark.skipif(IS_REAL and not os.path.exists("/dev/nvidiactl"), reason="no GPU")

# gpuguard becomes the job in the first, and stays as its parent in the second.
WAYS = {"default": [], "watching": ["--hang-after", "1m", "--kill"]}
PRELUDE = "import ctypes, multiprocessing, os, signal, subprocess, sys, time\nfrom gpu_job import train\n"


def run_job(folder, program, wrapper, shell, meanwhile):
    """Returns what the job has done, and what else was written to standard error."""
    folder.mkdir()
    script = folder / f"train_{uuid.uuid4().hex}.py"
    script.write_text(PRELUDE + textwrap.dedent(program))
    environment = os.environ | {"PYTHONPATH": str(pathlib.Path(__file__).parent), "TMPDIR": str(folder.parent)}
    if not IS_REAL:
        environment["LD_LIBRARY_PATH"] = os.environ["GPUGUARD_TEST_STAND_INS"]
    words = ["sh", "-c", f'{shell}\nexec "$@"', "-", *wrapper, sys.executable, "-u", script.name]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, cwd=folder, env=environment, text=True, start_new_session=True, **pipes) as job:
        if meanwhile:
            assert job.stdout.readline() == "ready\n"
            meanwhile(job, script.name)
        out, err = job.communicate("input\n", timeout=120)
    files = {
        each.name: each.read_bytes() for each in folder.iterdir() if each != script and "gpuguard" not in each.name
    }
    own_errors = [line for line in err.splitlines() if line.startswith("job:")]
    return {"status": job.returncode, "out": out, "errors": own_errors, "files": files}, err


@pytest.fixture(params=WAYS)
def both(request, tmp_path):
    """Returns what the job has done both times, and gpuguard's report."""

    def run(program, options=(), shell="", meanwhile=None):
        wrapper = [GPUGUARD, "run", *WAYS[request.param], *options, "--"]
        with concurrent.futures.ThreadPoolExecutor() as pool:
            bare = pool.submit(run_job, tmp_path / "bare", program, [], shell, meanwhile)
            wrapped, said = run_job(tmp_path / "wrapped", program, wrapper, shell, meanwhile)
        assert wrapped == bare.result()[0], said
        return wrapped, said

    return run


@pytest.mark.parametrize("shell", ["", "trap '' PIPE XFSZ HUP CHLD; umask 027; exec 7</dev/zero"])
def test_a_job_inherits_the_same(both, shell):
    done, _ = both(
        """
        print(sorted(os.listdir("/proc/self/fd")), os.umask(0), sys.stdin.read(), os.getsid(0) == os.getpgid(0))
        print(sorted(name for name in os.environ if "INJECTION64" not in name and not name.startswith("GPUGUARD_RUN")))
        train(50)
        for line in open("/proc/self/status"):
            if line.startswith(("SigBlk", "SigIgn", "SigCgt", "SigPnd", "ShdPnd")):
                # The C library keeps the next two signals for its threads.
                print(line[:6], int(line[7:], 16) & 0x7FFFFFFF)
        try:
            print(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            print("job: no children", file=sys.stderr)
        """,
        shell=shell,
    )
    assert done["errors"] == ["job: no children"] and "input" in done["out"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("os._exit(4)", 4),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os.abort()", -signal.SIGABRT),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_a_job_ends_the_same_and_gets_its_report(both, ending, status):
    done, said = both(f"train(500)\n{ending}", shell="ulimit -c 0")
    assert done["status"] == status
    assert said.count("(median of ") == 1


def test_a_forked_trainer_and_its_workers_end_the_same(both):
    done, said = both("""
        def trainer():
            train(100)
            with multiprocessing.get_context("fork").Pool(2) as workers:
                print(workers.map(abs, [-1, -2]), subprocess.run(["sh", "-c", "exit 5"]).returncode)

        process = multiprocessing.get_context("fork").Process(target=trainer)
        process.start()
        process.join()
        print(process.exitcode)
    """)
    assert done["out"] == "[1, 2] 5\n0\n" and said.count("(median of ") == 1


def processes():
    for entry in pathlib.Path("/proc").glob("[0-9]*"):
        try:
            session = int((entry / "stat").read_text().rpartition(")")[2].split()[3])
            yield int(entry.name), session, (entry / "cmdline").read_bytes()
        except OSError:
            continue


def to_each_in_session(job, pause):
    for process in sorted(each for each, session, _ in processes() if session == job.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGINT)
        time.sleep(pause)


SENDERS = {
    "its id": lambda job, _: job.send_signal(signal.SIGINT),
    "its group": lambda job, _: os.killpg(job.pid, signal.SIGINT),
    "its name": lambda _, name: [
        os.kill(each, signal.SIGINT) for each, _, words in processes() if name.encode() in words
    ],
    "each process": lambda job, _: to_each_in_session(job, 0),
    "each process, slowly": lambda job, _: to_each_in_session(job, 0.1),
}


@pytest.mark.parametrize("sender", SENDERS)
@pytest.mark.parametrize("leads_group", [False, True])
def test_an_interrupt_comes_once_and_the_checkpoint_is_whole(both, sender, leads_group):
    done, _ = both(
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if {leads_group} and os.getpgrp() != os.getpid():
            os.setpgrp()
        train(200)
        try:
            print("ready")
            train(30_000)
        except KeyboardInterrupt:
            with open("checkpoint", "w") as file:
                for part in range(10):
                    print(part, end="", file=file, flush=True)
                    time.sleep(0.08)
        """,
        meanwhile=SENDERS[sender],
    )
    assert done["files"] == {"checkpoint": b"0123456789"}


def test_the_reader_of_a_pipe_sees_the_job_close_it(both):
    def read_to_the_end(job, _):
        assert job.stdout.read() == ""

    # The job goes on only once the test has seen both ends close.
    done, _ = both(
        "train(50); print('ready'); os.close(1); os.close(7); sys.stdin.read(); os._exit(6)",
        shell="exec 7>&1",
        meanwhile=read_to_the_end,
    )
    assert done["status"] == 6


def test_the_jobs_files_stay_its_own(both):
    done, said = both(
        "open('metrics.json', 'w').write('mine'); train(100)",
        options=["--json", "metrics.json", "--save", "model-%r.pt"],
        shell="echo weights >model-0.pt",
    )
    assert done["files"] == {"metrics.json": b"mine", "model-0.pt": b"weights\n"}
    assert "metrics.gpuguard.json" in said and "model-0.gpuguard.pt" in said


@pytest.mark.parametrize("shell", ["export TMPDIR=/proc", "ulimit -f 0; export RANK=1", "exec 2>&-"])
def test_a_job_runs_where_gpuguard_cannot_write(both, shell):
    done, _ = both("signal.signal(signal.SIGXFSZ, signal.SIG_DFL); train(100); print('done')", shell=shell)
    assert (done["status"], done["out"]) == (0, "done\n")


LOADERS = {
    "a pointer from before CUDA": "subscribe = ctypes.CDLL('libcupti.so.13').cuptiSubscribe; train(50)",
    "dlopen": "train(50); subscribe = ctypes.CDLL('libcupti.so.13').cuptiSubscribe",
    "a private copy": "train(50); subscribe = private_copy().cuptiSubscribe",
    "a private copy from before CUDA": "subscribe = private_copy().cuptiSubscribe; train(50)",
}


@pytest.mark.skipif(IS_REAL, reason="test_other_profilers.py has the real ones")
@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("options", [[], ["--after", "200ms"], ["--for", "10ms"]])
def test_a_profiler_gets_cupti_however_it_loads_it(both, loader, options):
    done, _ = both(
        f"""
        def private_copy():
            import shutil
            return ctypes.CDLL(shutil.copy(os.environ["LD_LIBRARY_PATH"] + "/libcupti.so.13", "./libprivate.so"))

        {LOADERS[loader]}
        print(subscribe(ctypes.byref(ctypes.c_void_p()), ctypes.c_void_p(1), None))
        train(100)
        """,
        options,
    )
    assert (done["status"], done["out"]) == (0, "0\n")


@pytest.mark.parametrize(
    "python", [sys.executable, *filter(None, os.environ.get("GPUGUARD_TEST_PYTHONS", "").split(":"))]
)
def test_the_processes_of_torchs_spawn_are_ranks(tmp_path, python):
    spawn = tmp_path / "torch" / "multiprocessing" / "spawn.py"
    spawn.parent.mkdir(parents=True)
    spawn.write_text("def _wrap(fn, i, args, error_file):\n    fn(*args)\n")
    program = f"""
        child = "from gpu_job import train; from torch.multiprocessing.spawn import _wrap; _wrap(train, %d, [20], None)"
        for i in (0, 1, 300):
            code = "import sys; sys.path.insert(0, {str(tmp_path)!r}); " + child % i
            subprocess.run([{python!r}, "-c", code], check=True)
    """
    (tmp_path / "torch" / "__init__.py").touch()
    done, _ = run_job(tmp_path / "job", program, [GPUGUARD, "run", "--save", "%r", "--"], "", None)
    assert sorted(done["files"]) == ["0", "1", "300"]
