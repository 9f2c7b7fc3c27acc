// The threads of the cluster that is running, for the instructions' models.
#pragma once
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "device_code.h"

constexpr char POISON = 0x7F;
using Action = std::function<void()>;

// Asynchronous operations, which are done only when they are waited for.
struct Groups {
    std::vector<Action> open;
    std::deque<std::vector<Action>> committed;

    void commit() { committed.push_back(std::move(open)), open.clear(); }
    void complete_all_but(u32 pending) {
        for (; committed.size() > pending; committed.pop_front())
            for (Action &action : committed.front()) action();
    }
};

struct Meeting {
    u32 present = 0, held = 0;
};

struct MemoryBarrier {
    int arrivals = 0, awaited = 0, bytes = 0;
    u32 parity = 0;
    std::vector<Action> copies;
};

struct Block {
    Dim index;
    char *memory;  // at shared address 0
    Meeting all, warps[32], warpgroups[8];
    std::map<u32, MemoryBarrier> barriers;

    char *shared(u32 address, u32 size);  // faults unless it is in bounds and aligned
};

struct Thread {
    Block *block;
    u32 index;
    bool done = false;
    const void *operands = nullptr;  // of the collective instruction at which it waits
    Groups copies, bulk_stores, multiplies;
};

extern Thread *current;
extern std::vector<Block> cluster;
extern "C" u64 clock_ns;

void wait_until(const std::function<bool()> &ready);
// Waits for `count` threads. The last one to come runs `together`, with the first thread of them.
void meet(Meeting &meeting, u32 count, const std::function<void(Thread *)> &together = nullptr);
inline Meeting &this_warp() { return current->block->warps[current->index / 32]; }

char *global(u64 address, u32 size);  // faults unless it is in an allocation and aligned

// Items as float, which holds every sum of 32 products of int8 exactly.
float item_at(ptx::Type type, const void *items, u32 index);
void add_to_sum(ptx::Type type, void *to, const void *from, float products);
inline u32 item_bytes(ptx::Type type) { return type == ptx::S8 ? 1 : 2; }
inline float dot(const float *a, const float *b, u32 depth) {
    float sum = 0;
    for (u32 k = 0; k < depth; k++) sum += a[k] * b[k];
    return sum;
}
