"""One point of the GPU's tile GEMM: which kernel, with what macros and launch shape. Needs no card."""

from dataclasses import dataclass

from membench.errors import BadInput, Unavailable
from membench.schema.units import format_size
from membench.suite.gemm.common.matrices import ELEMENT_BYTES, RESULT_BYTES
from membench.suite.gpu.common.card import Card
from membench.suite.gpu.common.sources import Source
from membench.suite.gpu.common.storage import Storage

_DIRECT_PACK_BYTES = 64  # what four lanes load together
_MOST_WARP_SUMS = 64 * 64  # 128 registers a lane
_MOST_BLOCK_SUMS = 128 * 256  # half of an SM's registers
_BARRIER_BYTES = 16  # of each stage
_OUTBOX_BYTES = 16 * 32 * RESULT_BYTES


@dataclass(frozen=True)
class Tiling:
    case: str
    m: int
    n: int
    k: int
    dtype: str = "bf16"
    a_layout: str = "row"
    b_layout: str = "col"
    c_layout: str = "row"
    c_initial: int = 1
    distance: int = 3
    hint: str = "l2"
    prefetch_c: str = "no"
    cold: str = "none"
    block_m: int = 128
    block_n: int = 256
    block_k: int = 64
    sub_m: int = 64
    sub_n: int = 64

    @property
    def k_bytes(self) -> int:
        return self.block_k * ELEMENT_BYTES[self.dtype]

    @property
    def a(self) -> Storage:
        return Storage(self.m, self.k, ELEMENT_BYTES[self.dtype], transposed=self.a_layout == "col")

    @property
    def b(self) -> Storage:
        """B transposed. cuBLAS takes no packed matrix, so it gets column-major, its best layout."""
        packs = self.b_layout == "packed" and self.case != "cublas"
        pack_bytes = self.k_bytes if self.staged else _DIRECT_PACK_BYTES
        return Storage(self.n, self.k, ELEMENT_BYTES[self.dtype], self.b_layout == "row", pack_bytes * packs)

    @property
    def c(self) -> Storage:
        return Storage(self.m, self.n, RESULT_BYTES, transposed=self.c_layout == "col")

    @property
    def staged(self) -> bool:
        return self.case in ("pipeline", "warpgroup")

    @property
    def cluster(self) -> int:
        """Blocks that share their copies of B."""
        return 2 if self.case == "warpgroup" and -(-self.m // self.block_m) % 2 == 0 else 1

    @property
    def threads(self) -> int:
        if self.case == "warpgroup":
            return 128 * (self.block_m // 64) + 32
        return 32 * (self.block_m // self.sub_m) * (self.block_n // self.sub_n)

    @property
    def stage_bytes(self) -> int:
        barriers = _BARRIER_BYTES if self.case == "warpgroup" else 0
        return (self.block_m + self.block_n) * self.k_bytes + barriers if self.staged else 0

    @property
    def shared_bytes(self) -> int:
        return (self.distance + 1) * self.stage_bytes + self.outboxes * self.block_m // 16 * _OUTBOX_BYTES

    @property
    def outboxes(self) -> int:
        """Buffers of each warp through which the copy engine stores C. It writes 16 bytes or none."""
        return 2 if self.case == "warpgroup" and self.c.line_bytes % 16 == 0 else 0

    def blocks(self, card: Card) -> int:
        panels = -(-self.m // self.block_m) * -(-self.n // self.block_n)
        resident = card.multiprocessors // self.cluster * self.cluster
        return min(panels, resident) if self.case == "warpgroup" else panels

    @property
    def source(self) -> Source:
        def layout(storage: Storage) -> str:
            return "PACKED" if storage.pack_bytes else "ACROSS_K" if storage.transposed else "ALONG_K"

        ragged = self.m % self.block_m or self.n % self.block_n or self.k % self.block_k
        return Source.of(
            f"gemm_{self.case if self.staged else 'direct'}.cu",
            specific=self.case == "warpgroup",
            DTYPE=self.dtype.upper(),
            A_LAYOUT=layout(self.a),
            B_LAYOUT=layout(self.b),
            PACK_BYTES=self.b.pack_bytes or self.k_bytes,
            C_ROW_MAJOR=int(self.c_layout == "row"),
            BLOCK_M=self.block_m,
            BLOCK_N=self.block_n,
            BLOCK_K=self.block_k,
            SUB_M=self.sub_m,
            SUB_N=self.sub_n,
            CHECKED=int(bool(ragged)),
            DISTANCE=self.distance if self.staged else 0,
            CLUSTER=self.cluster,
            OUTBOXES=self.outboxes,
        )

    def require(self, card: Card) -> None:
        """Raises BadInput for blocks that no card can run, and Unavailable for what this one cannot."""
        if card.capability < 80:
            raise Unavailable(f"the tile GEMMs need sm_80 or later, and the {card.name} is {card.isa}")
        if self.case == "cublas":
            if self.dtype == "int8" and (self.m % 4 or self.n % 4 or self.k % 4):
                raise Unavailable("cuBLAS multiplies int8 only in fours: give M, N and K that 4 divides")
            return
        self._require_valid_blocks()
        if self.case == "warpgroup":
            self._require_warpgroups(card)
        if self.shared_bytes > card.shared_bytes:
            most = self.distance + (card.shared_bytes - self.shared_bytes) // self.stage_bytes
            reach = f"holds these blocks up to distance {most}" if most >= 0 else "cannot hold these blocks"
            raise Unavailable(
                f"{format_size(card.shared_bytes)} of shared memory {reach}: "
                "give a smaller --block-m, --block-n or --block-k"
            )

    def _require_valid_blocks(self) -> None:
        if self.k_bytes not in (64, 128, 256):
            allowed = ", ".join(str(size // ELEMENT_BYTES[self.dtype]) for size in (64, 128, 256))
            raise BadInput(f"--block-k {self.block_k} does not suit {self.dtype}: give one of {allowed}")
        if self.block_m * self.block_n > _MOST_BLOCK_SUMS:
            raise BadInput(
                f"the sums of a {self.block_m} x {self.block_n} block do not fit in registers: "
                "make --block-m or --block-n smaller"
            )
        is_inside = self.sub_m <= self.block_m and self.sub_n <= self.block_n
        if self.case != "warpgroup" and not (is_inside and self.sub_m * self.sub_n <= _MOST_WARP_SUMS):
            raise BadInput(
                f"a warp cannot take {self.sub_m} x {self.sub_n} of a {self.block_m} x {self.block_n} block: "
                "give --sub-m and --sub-n that fit in it, and hold no more than 64 x 64"
            )

    def _require_warpgroups(self, card: Card) -> None:
        if card.capability != 90:
            raise Unavailable(f"warpgroup needs Hopper (sm_90), and the {card.name} is {card.isa}")
        if self.dtype == "int8" and (self.a.transposed or self.b.transposed):
            raise Unavailable("wgmma cannot transpose int8: give --a-layout row and --b-layout col or packed")
        if min(self.block_m, self.block_n) < 64 or self.k_bytes > 128:
            raise Unavailable("warpgroup needs blocks of at least 64 x 64, and at most 128 bytes deep")
