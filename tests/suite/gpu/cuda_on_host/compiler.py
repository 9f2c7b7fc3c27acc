"""Compiles CUDA source for the host. An instruction without a model is a compile error."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CXX = os.environ.get("CXX", "c++")
_FLAGS = ("-std=c++17", "-fPIC", "-shared", "-fno-strict-aliasing", "-fno-exceptions", "-pipe")
_OPERAND_TYPES = {"r": "u32", "n": "u32", "l": "u64", "h": "unsigned short", "f": "float"}


class CompileError(Exception):
    pass


class Compiler:
    """Builds into `folder`, each program once."""

    def __init__(self, folder):
        self._folder = folder
        self.runtime = folder / "runtime.so"
        sources = "".join(f'#include "{path}"\n' for path in HERE.glob("*.cpp"))
        _run(sources, *_FLAGS, "-O2", "-o", self.runtime)

    def build(self, source, options):
        """The path of a library with a function `bind_NAME` for each kernel."""
        cuda = _run(source, "-E", "-P", *(option for option in options if option.startswith(("-D", "-I"))))
        library = self._folder / f"{hashlib.sha256(cuda.encode()).hexdigest()}.so"
        if not library.exists():
            # Hidden, or the kernels `read`, `write` and `link` would be the C library's.
            options = ("-fvisibility=hidden", f"-I{HERE}", "-o", library, "-xnone", self.runtime)
            _run(for_host(cuda), *_FLAGS, *options)
        return library


def _run(source, *options):
    done = subprocess.run([CXX, "-xc++", "-", *options], input=source, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout


def for_host(cuda):
    """C++ from preprocessed CUDA."""
    cluster = re.search(r"__cluster_dims__\((\d+), 1, 1\)", cuda)
    code = cuda.replace(cluster[0], "") if cluster else cuda
    code = re.sub(
        r"extern __shared__ __align__\(\d+\) char (\w+)\[\]", r"char *\1 = dynamic_shared_memory()", code
    )
    while asm := re.search(r"\basm volatile(?=\()", code):
        inside, after = _in_parentheses(code[asm.end() :])
        code = code[: asm.start()] + _from_asm(inside) + after.removeprefix(";")
    entries = [
        f'extern "C" [[gnu::visibility("default")]] Launch *bind_{name}(void **table) '
        f"{{ return bind_arguments({name}, table, {cluster[1] if cluster else 1}); }}"
        for name in re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", code)
    ]
    return "\n".join(['#include "device_code.h"', code, *entries])


def _in_parentheses(text):
    """What the parenthesis at the start of `text` encloses, and what follows it."""
    depth = 0
    for mark in re.finditer(r"[()]", text):
        depth += 1 if mark[0] == "(" else -1
        if not depth:
            return text[1 : mark.start()], text[mark.end() :]
    raise CompileError(f"a parenthesis is never closed: {text[:80]}")


def _from_asm(asm):
    """A block in which operand N is the variable _N."""
    template = re.match(r'(?:\s*"[^"]*")*', asm)
    rest, variables = asm[template.end() :], []
    while operand := re.search(r'"([=+]?)(\w)"\s*(?=\()', rest):
        value, rest = _in_parentheses(rest[operand.end() :])
        name, kind = f"_{len(variables)}", _OPERAND_TYPES[operand[2]]
        variables.append(f"auto &{name} = {value};" if operand[1] else f"{kind} {name} = ({kind})({value});")
    text = "".join(re.findall(r'"([^"]*)"', template[0])).strip("{ }")
    statements = [_from_ptx(statement.strip()) for statement in text.split(";") if statement.strip()]
    return f"{{ {' '.join(variables + statements)} }}"


def _from_ptx(statement):
    if register := re.fullmatch(r"\.reg \.(?:pred|b32) (\w+)", statement):
        return f"u32 {register[1]};"
    if label := re.fullmatch(r"(\w+): (.*)", statement):
        return f"{label[1]}: {_from_ptx(label[2])}"
    if guard := re.fullmatch(r"@(!?\w+) (.*)", statement):
        return f"if ({guard[1]}) {_from_ptx(guard[2])}"
    instruction, _, operands = statement.partition(" ")
    if instruction == "bra":
        return f"goto {operands};"
    operands = re.sub(r"[][]|^_,", "", operands)  # an address is passed as a number, and a sink not at all
    operands = re.sub(r"\{.*?\}", lambda vector: vector[0].replace("%", "&%"), operands)
    operands = re.sub(r"%%(\w+)", r"ptx::\1()", operands).replace("%", "_")
    return f"ptx::{re.sub(r'[.:]+', '_', instruction)}({operands});"
