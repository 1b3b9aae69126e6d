"""Helper threads that never enter Python.

A kernel's call posts its job to the helpers, works on it too, and waits for those that took it up, all in compiled
code. So Ctrl-C cannot land in a hand-over, no helper takes the GIL or delays the exit, and a forked child needs only
a new pool. Waking a thread takes up to 100 us, so an idle helper watches its mailbox for a while before it sleeps.
"""

from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.threads.native import (
    WORD,
    address_getter,
    call_address,
    exchange,
    exchange_if,
    fetch_add,
    pause,
    peek,
    python_api,
)

SPINS = 10_000  # looks of about 25 ns, which outlasts the Python between two passes
MAX_HELPERS = 1023

# A mailbox holds one of these states or the address of a job, and then the lock on which its helper sleeps.
UNBORN, ASLEEP, IDLE, BUSY = range(4)
MAILBOX = 128  # bytes, so that no two share a cache line

# The words of a job. The first three are for `claim_ranges`, and a slot of scratch for each helper follows them all.
NEXT, STOP, GRAIN, HELPERS, STAGE, FAN_OUT, POOL, POOL_SIZE = range(8)
BODY, ARGUMENTS, TAKERS, RESULT, FINISHED, LOCK, START, OWN = range(16, 24)
SLOT = 256
COMMON, HEADER = 32, 32 + 2 * SLOT  # between them is room for the arguments of a call that is to be repeated
FAILED = -(2**52)  # what a thread adds to the result if the kernel raises

# Python's locks and threads are portable, and these functions work without the interpreter.
_allocate = python_api("PyMem_RawCalloc")
_start_thread = python_api("PyThread_start_new_thread")
_new_lock, _free_lock = python_api("PyThread_allocate_lock"), python_api("PyThread_free_lock")
_acquire, _release = python_api("PyThread_acquire_lock"), python_api("PyThread_release_lock")


@inlined
def _held_lock() -> int:
    lock = _new_lock(0, 0)
    _acquire(lock, 1)
    return lock


@inlined
def _work(job: int, scratch: int) -> None:
    fetch_add(job + RESULT * WORD, call_address(peek(job + BODY * WORD), peek(job + ARGUMENTS * WORD), scratch))


@inlined
def _serve(mailbox: int, _: int) -> int:
    """A helper's whole life."""
    lock, looks = _held_lock(), 0
    exchange(mailbox + WORD, lock)
    while lock:
        job, looks = peek(mailbox), looks + 1
        if job > BUSY and exchange_if(mailbox, job, BUSY) == job:
            _work(job, job + (HEADER + SLOT * fetch_add(job + TAKERS * WORD, 1)) * WORD)
            exchange(mailbox, IDLE)
            if fetch_add(job + FINISHED * WORD, 1) == -1:  # the caller sleeps, so the job is still there
                _release(peek(job + LOCK * WORD), 0)
            looks = 0
        elif looks > SPINS and exchange_if(mailbox, IDLE, ASLEEP) == IDLE:
            _acquire(lock, 1)
            looks = 0
        pause()
    return 0


_serve_address = address_getter(_serve)


@inlined
def _post(job: int, mailbox: int) -> bool:
    """A helper that is at work for another caller is passed over. One that fails to start never takes a job."""
    state = peek(mailbox)
    while state < BUSY:
        seen, state = state, exchange_if(mailbox, state, job)
        if state == seen:
            if state == ASLEEP:
                _release(peek(mailbox + WORD), 0)
            elif state == UNBORN:
                _start_thread(_serve_address(), mailbox)
            return True
    return False


@inlined
def _wait(job: int, takers: int) -> None:
    for _ in range(SPINS):
        if peek(job + FINISHED * WORD) == takers:
            return
        pause()
    lock = _held_lock()
    exchange(job + LOCK * WORD, lock)
    if fetch_add(job + FINISHED * WORD, -takers) < takers:
        _acquire(lock, 1)
    _release(lock, 0)
    _free_lock(lock, 0)


@inlined
def _fan_out(job: int, scratch: int) -> int:
    """Work on the job here and on whichever helpers turn up before it is done. Returns the sum of their results."""
    for field in (TAKERS, RESULT, FINISHED):
        exchange(job + field * WORD, 0)
    pool, wanted, takers = peek(job + POOL * WORD), peek(job + HELPERS * WORD), 0
    end, last = pool + peek(job + POOL_SIZE * WORD) * MAILBOX, pool
    while takers < wanted and last < end:
        takers, last = takers + _post(job, last), last + MAILBOX
    _work(job, scratch)
    for mailbox in range(pool, last, MAILBOX):
        takers -= peek(mailbox) == job and exchange_if(mailbox, job, IDLE) == job
    _wait(job, takers)
    return peek(job + RESULT * WORD)


_fan_out_address = address_getter(_fan_out)


@inlined
def repeat_call(job: int) -> int:
    """Make again the call that `Task.keep_call` has kept at this address."""
    exchange(job + NEXT * WORD, peek(job + START * WORD))
    own = job + peek(job + OWN * WORD) * WORD
    if peek(job + HELPERS * WORD):
        result = call_address(peek(job + FAN_OUT * WORD), job, own)
    else:
        result = call_address(peek(job + BODY * WORD), peek(job + ARGUMENTS * WORD), own)
    if result < FAILED // 2:
        raise IndexError("a kernel's access is out of bounds")
    return result


@kernel
def open_pool() -> tuple[int, int]:
    """A job's FAN_OUT and POOL. The mailboxes are never freed, since helpers never end."""
    pool = _allocate(MAX_HELPERS, MAILBOX)
    if not pool:
        raise MemoryError
    return _fan_out_address(), pool
