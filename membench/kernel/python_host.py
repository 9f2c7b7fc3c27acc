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
        pickled = file.read()
    import cloudpickle
    import numpy as np

    functions, arguments, views, keep = pickle.loads(pickled)
    changed: set[int | None] = set()  # the places of arguments, and None for what the function refers to

    def set_up(block: int) -> int:
        ctypes.pythonapi.PyGILState_Ensure()  # or every call would make and destroy a thread state
        pointers = (ctypes.c_void_p * 8).from_address(block)
        for at, (slot, size, layout) in views.items():
            arguments[at] = np.ndarray(buffer=(ctypes.c_char * size).from_address(pointers[slot]), **layout)
        return 0

    def snapshot(function: Any) -> set[tuple[int | None, bytes]]:
        """Of all that it can change outside the buffers."""
        objects = {None: function} | {at: each for at, each in enumerate(arguments) if at not in views}
        return set() if keep else {(place, cloudpickle.dumps(each)) for place, each in objects.items()}

    def put_back(block: int) -> int:
        first_functions, first_arguments, *_ = pickle.loads(pickled)
        for place in changed:
            if place is None:
                functions[:] = first_functions
            else:
                arguments[place] = first_arguments[place]
        return 0

    def timed(number: int) -> Any:
        def call(_: int) -> int:
            try:
                functions[number](*arguments)
            except BaseException:
                fail(folder)
            return 0

        return Kernel(call)

    def checked(number: int) -> Any:
        """Saves the result, and returns whether calls need `put_back`."""

        def call(block: int) -> int:
            try:
                put_back(block)
                before = snapshot(functions[number])
                result = functions[number](*arguments)
                array = np.asarray(
                    result if isinstance(result, int | float | np.ndarray | np.generic) else ()
                )
                np.save(folder / "result.npy", array if array.dtype.kind in "biufc" else ())
                changed.update(place for place, _ in snapshot(functions[number]) - before)
            except BaseException:
                fail(folder)
            return bool(changed)

        return Kernel(call)

    kernels = {b"mb_setup": Kernel(set_up), b"put_back": Kernel(put_back)}
    for number in range(len(functions)):
        kernels[b"%d" % number], kernels[b"%d checked" % number] = timed(number), checked(number)
    finder = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
    find = finder(lambda name: ctypes.cast(kernels.get(name, 0), ctypes.c_void_p).value)
    ctypes.CDLL(library).mb_serve(socket, find)


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except BaseException:
        fail(Path(sys.argv[1]))
