"""One contestant on one problem in a process of its own, so that thread pools and heaps are never shared."""

import ctypes
import multiprocessing
import os
import re
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import joblib
import numpy as np
import psutil
from threadpoolctl import threadpool_info

from bench.peers import CONTESTANTS, OURS
from bench.problem import Call, Outcome, Problem
from bench.tracks import TRACKS

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # Inherited, they keep peers from their best kernels.
NUMPY_FEATURES = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])  # Names vary by version.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": " ".join(name for name in NUMPY_FEATURES if "512" in name or name == "X86_V4"),
}
MIN_ROUND_SECONDS = 0.05  # Shorter calls are repeated for this long and averaged.
WARM_ROWS, WARM_K = 4096, 16

# Forking from a server that has done the slow imports saves over a second per process.
PROCESSES = multiprocessing.get_context("forkserver")


def configure(threads: int, avx2: bool) -> None:
    """Set the environment of all workers. Call it before the first one starts: libraries read it as they load."""
    for name in BLAS_OVERRIDES:
        os.environ.pop(name, None)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)) | (AVX2 if avx2 else {}))
    PROCESSES.set_forkserver_preload([__name__, "numba", "sklearn.cluster"])


class Job(NamedTuple):
    track: str
    contestant: str
    data: Path
    start: np.ndarray
    threads: int


class WorkerError(Exception):
    """The contestant refused the problem, raised or crashed."""


class Worker:
    """The parent's handle on a process that is warmed up and waits to be timed."""

    spent = 0.0

    @classmethod
    def clock(cls) -> float:
        """A timer that runs only inside the workers' timed calls, so that messages and scoring are left out."""
        return cls.spent

    def __init__(self, job: Job) -> None:
        self.pipe, other_end = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=serve, args=(job, other_end))
        self.process.start()
        other_end.close()

    def close(self) -> None:
        with suppress(psutil.NoSuchProcess):  # A worker that has failed ends by itself.
            for child in psutil.Process(self.process.pid).children(recursive=True):
                child.kill()  # Such as the workers of a Dask cluster.
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def receive(self, limit: float | None = None) -> Any:
        if not self.pipe.poll(limit):
            raise TimeoutError
        try:
            reply = self.pipe.recv()
        except EOFError:
            self.process.join()
            raise WorkerError(f"crashed with exit code {self.process.exitcode}") from None
        if isinstance(reply, WorkerError):
            raise reply
        return reply

    def run(self, limit: float | None = None) -> float:
        """Time one round. After the first, `receive` gives its scores."""
        self.pipe.send(None)
        seconds = self.receive(limit)
        Worker.spent += seconds
        return seconds


def serve(job: Job, pipe: Connection) -> None:
    """Reply once when warm, then with seconds for each request. Scores follow the first seconds."""
    warnings.simplefilter("ignore")
    if job.contestant != OURS:
        silence()
    try:
        call = warmed_up(job)
        before = reset_peak_memory()
        pipe.send(None)
        pipe.recv()
        seconds, outcome = timed(call)
        memory = None if before is None else peak_memory() - before
        pipe.send(seconds)
        pipe.send({"n_iter": outcome.n_iter, "sse": outcome.sse(), "memory": memory})
        del outcome
        while True:
            pipe.recv()
            pipe.send(timed(call)[0])
    except Exception as error:  # Peers refuse shapes with exceptions of any type.
        traceback.print_exc()
        reason = " ".join(str(error).split()).rpartition("' failed: ")[2]  # faiss leads with the C++ assertion.
        pipe.send(WorkerError(f"{type(error).__name__}: {reason}"))


def silence() -> None:
    """Peers print notices from C++, past sys.stdout."""
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def share_blas_kernels() -> None:
    """Make an OpenBLAS that loads later use NumPy's kernels. The old one in faiss takes a Zen 4 for a 2007 CPU."""
    for pool in threadpool_info():
        if pool["internal_api"] == "openblas":
            os.environ["OPENBLAS_CORETYPE"] = pool["architecture"]


def warmed_up(job: Job) -> Call:
    who, prepare = CONTESTANTS[job.contestant], TRACKS[job.track].prepare
    if who.module == "faiss":
        share_blas_kernels()
    problem = Problem(joblib.load(job.data), job.start, job.threads)
    call = prepare(who, problem)
    if who.module == OURS:
        call()  # Which kernels must be compiled depends on the whole problem.
    elif job.track != "dask":  # A second cluster would compete with the first.
        prepare(who, problem._replace(X=problem.sample(WARM_ROWS), start=problem.start[:WARM_K]))()
    return call


def timed(call: Call) -> tuple[float, Outcome]:
    began, count = perf_counter(), 0
    while True:
        outcome, count = call(), count + 1
        if (elapsed := perf_counter() - began) >= MIN_ROUND_SECONDS:
            return elapsed / count, outcome
        del outcome  # Or two results would count towards the peak.


def peak_memory() -> int:
    """The most bytes that have been resident since the last reset."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak_memory() -> int | None:
    """Restart the peak from what is resident now and return that, or None where the system can't (outside Linux)."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # Pages that the warm-up freed would be reused unseen.
        Path("/proc/self/clear_refs").write_text("5")
        return peak_memory()
    return None
