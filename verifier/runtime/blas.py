"""Keeps BLAS to one thread for a while. With more, the last bits of a product depend on their number."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = threading.Lock(), ExitStack(), set[int]()
_controller = cache(ThreadpoolController)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Sets the limit, which is the whole process's, until the last thread that asked for it has left."""
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders.add(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _holders.discard(threading.get_ident())
            if not _holders:
                _limit.close()
