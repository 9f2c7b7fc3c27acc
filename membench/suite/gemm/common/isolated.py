"""Loads a library with its own copies of its dependencies.

conda's oneDNN needs conda's libstdc++. In a Python from elsewhere numpy has already loaded the system's
older one, and the loader admits only one library of a name to each namespace.
"""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from membench.errors import Unavailable

_NEW_NAMESPACE, _NAMESPACE_OF_HANDLE = -1, 1  # LM_ID_NEWLM, RTLD_DI_LMID


@functools.cache
def load_isolated(path: Path) -> ctypes.CDLL:
    """The library sees OMP_NUM_THREADS=1, and must not use pthread keys: they would collide with ours."""
    libc = _open(_NEW_NAMESPACE, "libc.so.6")
    # The new C library points into our environment, which moves whenever a variable is added.
    variables = {**os.environb, b"OMP_NUM_THREADS": b"1"}
    environment = (ctypes.c_char_p * (len(variables) + 1))(*map(b"=".join, variables.items()))
    ctypes.c_void_p.in_dll(libc, "environ").value = ctypes.addressof(environment)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(environment))  # read until the process ends

    namespace = ctypes.c_long()
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(libc._handle), _NAMESPACE_OF_HANDLE, ctypes.byref(namespace))
    return _open(namespace.value, str(path))


def _open(namespace: int, name: str) -> ctypes.CDLL:
    loader = ctypes.CDLL(None)
    if not hasattr(loader, "dlmopen"):
        raise Unavailable("this library does not load beside numpy's: install Python from the same source")
    dlmopen, dlerror = loader.dlmopen, loader.dlerror
    dlmopen.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    handle = dlmopen(ctypes.c_long(namespace), os.fsencode(name), os.RTLD_NOW)
    if not handle:
        raise Unavailable(f"{os.fsdecode(dlerror() or b'dlmopen failed')}: reinstall the library")
    return ctypes.CDLL(name, handle=handle)
