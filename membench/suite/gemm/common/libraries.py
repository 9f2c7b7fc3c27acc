"""Finds the optional libraries that membench measures but does not link."""

import glob
import itertools
import os
import platform
import re
import site
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from membench.declare.libraries import Source
from membench.errors import BadInput, Unavailable
from membench.native_library import source_dir


@dataclass(frozen=True)
class Installation:
    """Where one library's header and binaries are."""

    include_dir: Path
    binaries: Sequence[Path]

    @property
    def flags(self) -> list[str]:
        """For a compiler's command line, after the source."""
        # -isystem with /usr/include breaks the C++ library's #include_next.
        include = [] if self.include_dir == Path("/usr/include") else ["-isystem", str(self.include_dir)]
        # The old kind of rpath comes before LD_LIBRARY_PATH, where oneAPI puts a build of the same name.
        search = ["-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", str(self.binaries[0].parent)]
        return [*include, *map(str, self.binaries), *search, "-pthread", "-ldl"]


@dataclass(frozen=True)
class OptionalLibrary:
    title: str
    header: str
    binaries: Sequence[str]  # without suffix, in link order
    install: str
    root_variable: str  # set by the maker's own environment script
    own_prefixes: Sequence[str] = ()
    architectures: Sequence[str] = ("x86_64", "aarch64")
    objection: Callable[[Path], str | None] = lambda include_dir: None  # why an installation cannot serve

    def find(self) -> Installation:
        """The first usable installation. It compiles nothing, so planning may ask. Raises Unavailable."""
        if platform.machine() not in self.architectures:
            raise Unavailable(f"{self.title} is not supported on {platform.machine()}")
        problem = "was not found"
        for prefix in self._prefixes():
            includes = (prefix / "include", prefix / "include" / self.header.removesuffix(".h"))
            include_dir = next((path for path in includes if os.path.isfile(path / self.header)), None)
            binaries = [path for name in self.binaries if (path := _binary_under(prefix, name))]
            if include_dir and len(binaries) == len(self.binaries):
                if not (objection := self.objection(include_dir)):
                    return Installation(include_dir, binaries)
                problem = f"in {prefix} {objection}"
        raise Unavailable(
            f"{self.title} {problem}: run '{self.install}', or add its prefix to CMAKE_PREFIX_PATH"
        )

    def adapter(self, file_name: str) -> Source:
        """A file of native/adapters, to be compiled and linked with this library. Raises Unavailable."""
        adapter = _Adapter(source_dir() / "adapters" / file_name, self.find().flags)
        adapter.advice = f"the {self.title} found cannot be used; try '{self.install}'"
        adapter.command()  # so that a missing compiler is known while planning
        return adapter

    def _prefixes(self) -> Iterator[Path]:
        variables = ("CMAKE_PREFIX_PATH", self.root_variable, "CONDA_PREFIX")
        named = [prefix for name in variables for prefix in os.environ.get(name, "").split(os.pathsep)]
        prefixes = (*named, sys.prefix, site.getuserbase(), "/usr/local", "/usr", *self.own_prefixes)
        return (Path(prefix).absolute() for prefix in prefixes if prefix)


class _Adapter(Source):
    """Our source is not the user's input: if it does not compile, this library's version is unusable."""

    advice = ""

    def binary(self) -> Path:
        try:
            return super().binary()
        except BadInput as error:
            raise Unavailable(f"{self.advice}. {error}") from None


def _binary_under(prefix: Path, name: str) -> Path | None:
    # PyPI's packages hold libx.so.2 and no libx.so; Debian's LIBXSMM is static only.
    folders = ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu", "lib/intel64")
    for suffix, folder in itertools.product(("so", "so.[0-9]", "a"), folders):
        if found := glob.glob(f"{name}.{suffix}", root_dir=prefix / folder):
            return prefix / folder / max(found)
    return None


def _onednn_objection(include_dir: Path) -> str | None:
    """Intel's oneAPI builds run on TBB or SYCL, whose threads cannot be kept to one pinned worker."""
    headers = (include_dir / "oneapi/dnnl" / name for name in ("dnnl_version.h", "dnnl_config.h"))
    text = "".join(path.read_text(errors="replace") for path in headers if os.access(path, os.R_OK))
    defined = dict(re.findall(r"^#define DNNL_(\w+) +(?:DNNL_RUNTIME_)?(\w+)", text, re.MULTILINE))
    if int(defined.get("VERSION_MAJOR", 0)) < 3:
        return "is older than version 3"
    if (runtime := defined.get("CPU_RUNTIME")) not in ("OMP", "SEQ"):
        return f"is built for {runtime}, and only an OpenMP or sequential build stays on one pinned thread"
    return None


ONEDNN = OptionalLibrary(
    "oneDNN",
    header="dnnl.h",
    binaries=("libdnnl",),
    install="conda install -c conda-forge onednn",
    root_variable="DNNLROOT",
    own_prefixes=("/opt/intel/oneapi/dnnl/latest",),
    objection=_onednn_objection,
)
LIBXSMM = OptionalLibrary(
    "LIBXSMM",
    header="libxsmm.h",
    binaries=("libxsmm", "libxsmmnoblas"),
    install="apt install libxsmm-dev",
    root_variable="LIBXSMMROOT",
    architectures=("x86_64",),  # the adapter is for version 1
)
MKL = OptionalLibrary(
    "Intel MKL",
    header="mkl.h",
    binaries=("libmkl_intel_lp64", "libmkl_sequential", "libmkl_core"),
    install="pip install mkl mkl-include",
    root_variable="MKLROOT",
    own_prefixes=("/opt/intel/oneapi/mkl/latest",),
    architectures=("x86_64",),
)
