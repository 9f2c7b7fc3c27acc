"""The host of a Python function: `python_host.py FOLDER LIBRARY SOCKET`. It imports nothing of membench."""

import ctypes
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

Kernel = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)


def fail(folder: Path) -> NoReturn:
    (folder / "error").write_text(traceback.format_exc())
    os._exit(1)


def serve(folder: Path, library: str, socket: int) -> None:
    with open(folder / "call", "rb") as file:
        sys.path[:] = pickle.load(file)
        functions, arguments, views = pickle.load(file)
    import numpy as np

    def set_up(block: int) -> int:
        ctypes.pythonapi.PyGILState_Ensure()  # or every call would make and destroy a thread state
        pointers = (ctypes.c_void_p * 8).from_address(block)
        for at, (slot, size, layout) in views.items():
            arguments[at] = np.ndarray(buffer=(ctypes.c_char * size).from_address(pointers[slot]), **layout)
        return 0

    def kernel(function: Any, saves_result: bool) -> Any:
        def call(_: int) -> int:
            try:
                result = function(*arguments)
                if saves_result:
                    is_numeric = isinstance(result, int | float | np.ndarray | np.generic)
                    array = np.asarray(result if is_numeric else ())
                    np.save(folder / "result.npy", array if array.dtype.kind in "biufc" else ())
            except BaseException:
                fail(folder)
            return 0

        return Kernel(call)

    kernels = {b"mb_setup": Kernel(set_up)}
    for number, function in enumerate(functions):
        kernels[b"%d" % number], kernels[b"%d checked" % number] = (
            kernel(function, s) for s in (False, True)
        )
    finder = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
    find = finder(lambda name: ctypes.cast(kernels.get(name, 0), ctypes.c_void_p).value)
    ctypes.CDLL(library).mb_serve(socket, find)


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except BaseException:
        fail(Path(sys.argv[1]))
