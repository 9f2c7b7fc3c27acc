// Runs a grid, one cluster after another, with a fibre for each thread. It also owns the card's memory.
#undef _FORTIFY_SOURCE  // which forbids jumps between stacks
#include "grid.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

Dim threadIdx, blockIdx, blockDim, gridDim;
Thread *current;
std::vector<Block> cluster;
u64 clock_ns;

namespace {
constexpr u32 MOST_THREADS = 2048, MOST_BLOCKS = 2, STACK_BYTES = 1 << 16;
constexpr u32 SHARED_START = 1024, SHARED_WINDOW = 1 << 18;
constexpr u32 LAUNCH_NS = 100, TIMER_TICK_NS = 32;

alignas(1024) char shared_windows[MOST_BLOCKS][SHARED_WINDOW];
alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
jmp_buf scheduler, fibres[MOST_THREADS];  // swapcontext would make a system call at each switch
u32 started_fibres, shared_bytes;
std::vector<Thread> threads;
const Launch *launch;
const char *failure;
bool advanced;
Meeting whole_cluster;
std::map<u64, u64, std::greater<>> allocations;  // the size at each address

void yield() {
    if (!_setjmp(fibres[current - threads.data()])) _longjmp(scheduler, 1);
}

void run_threads_for_ever() {
    for (;; yield()) {
        launch->run_thread();
        if (!current->bulk_stores.committed.empty()) fault("a thread ended before its bulk stores were read");
        current->done = advanced = true;
    }
}

void resume(u32 fibre) {
    current = &threads[fibre];
    threadIdx = {current->index, 0}, blockIdx = current->block->index;
    if (_setjmp(scheduler)) return;
    if (fibre < started_fibres) _longjmp(fibres[fibre], 1);
    static ucontext_t fresh;
    getcontext(&fresh);
    fresh.uc_stack.ss_sp = stacks[started_fibres++], fresh.uc_stack.ss_size = STACK_BYTES;
    makecontext(&fresh, run_threads_for_ever, 0);
    setcontext(&fresh);
}

// Until all its threads are done or have to wait for another warp. Returns whether any of them advanced.
bool run_warp(u32 first) {
    for (bool ever = false;; ever = true) {
        advanced = false;
        for (u32 fibre = first; fibre < first + 32 && fibre < threads.size() && !failure; fibre++)
            if (!threads[fibre].done) resume(fibre);
        if (!advanced) return ever;
    }
}

void run_cluster(Dim first_block) {
    cluster.assign(launch->cluster_blocks, {}), threads.clear(), whole_cluster = {};
    for (u32 rank = 0; rank < cluster.size(); rank++) {
        cluster[rank].index = {first_block.x + rank, first_block.y};
        cluster[rank].memory = (char *)memset(shared_windows[rank], POISON, SHARED_START + shared_bytes);
        for (u32 index = 0; index < blockDim.x; index++) threads.push_back({&cluster[rank], index});
    }
    for (bool any = true; any;) {
        any = false;
        for (u32 first = 0; first < threads.size(); first += 32) any |= run_warp(first);
    }
    for (Thread &thread : threads)
        if (!thread.done && !failure) failure = "a deadlock";
}

u64 whole_pages(u64 size) { return size + -size % getpagesize(); }
}  // namespace

void fault(const char *what) {
    failure = what;
    _longjmp(scheduler, 1);
}

void wait_until(const std::function<bool()> &ready) {
    advanced = true;
    while (!ready()) yield();
    advanced = true;
}

void meet(Meeting &meeting, u32 count, const std::function<void(Thread *)> &together) {
    u32 held = meeting.held;
    if (++meeting.present == count) {
        if (together) together(current - current->index % count);
        meeting = {0, held + 1};
    }
    wait_until([&] { return meeting.held != held; });
}

char *Block::shared(u32 address, u32 size) {
    if (address < SHARED_START || (u64)address + size > SHARED_START + shared_bytes)
        fault("an illegal shared address");
    if (address % size) fault("a misaligned shared address");
    return memory + address;
}

extern "C" bool is_allocated(u64 address, u64 size) {
    auto found = allocations.lower_bound(address);
    return found != allocations.end() && address + size <= found->first + found->second;
}

char *global(u64 address, u32 size) {
    if (!is_allocated(address, size)) fault("an illegal global address");
    if (address % size) fault("a misaligned global address");
    return (char *)address;
}

char *dynamic_shared_memory() { return current->block->memory + SHARED_START; }
u64 __cvta_generic_to_shared(const void *pointer) { return (const char *)pointer - current->block->memory; }
void *__cvta_shared_to_generic(u64 address) { return current->block->shared(address, 4); }
void __syncthreads() { meet(current->block->all, blockDim.x); }
void __syncwarp() { meet(this_warp(), 32); }
void ptx::barrier_cluster_wait() { meet(whole_cluster, threads.size()); }
u64 ptx::globaltimer() { return clock_ns += TIMER_TICK_NS; }
u64 clock64() { return 2 * clock_ns; }

// An allocation ends at a page that faults, so a kernel's plain C++ cannot run past it unseen.
extern "C" u64 allocate(u64 size) {
    u64 mapped = whole_pages(size);
    char *start = (char *)mmap(nullptr, mapped + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start, mapped, PROT_READ | PROT_WRITE);
    memset(start, POISON, mapped);
    u64 address = ((u64)start + mapped - size) / 16 * 16;
    allocations[address] = size;
    return address;
}

extern "C" void release(u64 address) {
    munmap((char *)(address - address % getpagesize()), whole_pages(allocations.at(address)) + 1);
    allocations.erase(address);
}

// Runs and deletes the launch. Returns what went wrong, if anything did.
extern "C" const char *run_grid(const Launch *bound, u32 width, u32 height, u32 block_threads, u32 shared) {
    launch = bound, gridDim = {width, height}, blockDim = {block_threads, 1}, shared_bytes = shared;
    failure = width % launch->cluster_blocks ? "a grid that is not made of whole clusters" : nullptr;
    clock_ns += LAUNCH_NS;
    for (u32 y = 0; y < height; y++)
        for (u32 x = 0; x < width && !failure; x += launch->cluster_blocks) run_cluster({x, y});
    if (failure) started_fibres = 0;  // they stand in the middle of the kernel
    delete launch;
    return failure;
}
