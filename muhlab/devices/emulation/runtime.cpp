// The emulator's side of muhlab's own kernels: barriers, shuffles and checks.
// Kernels are built with -fsanitize=thread and linked against this file in place of that sanitizer,
// so every load and store arrives here first: to be checked, and now and then to lose its turn.
#include "scheduler.h"

namespace {

constexpr int MANY_THREADS = -1;
constexpr uint64_t PATIENCE = 20'000'000;  // turns and reads with no write before a launch counts as hung

struct Region { uint64_t start, bytes, writable; };

// The Python side mirrors this layout.
struct Launch {
  void (*kernel)(const void*);
  const void* arguments;
  const Region* regions;
  uint64_t argument_bytes, region_count, blocks, threads, shared_bytes, warp_size, blocks_in_flight, seed;
  uint64_t slept_ns;  // out: summed over the first lane of every warp
  char error[256];    // out
};

enum Access { READ, WRITE, ATOMIC };

// A barrier or a warp collective. Results alternate between two sets, since a fast thread may reach the next one.
struct Meeting {
  std::vector<Fiber*> waiting;
  unsigned round = 0;
  uint64_t votes[2] = {};
  unsigned words[2][64];
};

// Who last touched four bytes of shared memory, for each kind of access, and between which barriers.
struct Touch { unsigned phase; int thread; };
struct History { Touch last[3]; unsigned parts; };  // once one is touched alone, the index of the bytes' own four

struct alignas(16) SharedWord { char bytes[16]; };

struct Slot : Block {
  Meeting barrier;
  std::vector<Meeting> warps;
  std::vector<SharedWord> shared;
  std::vector<History> history;
};

Launch* launch;
uint64_t since_progress;

Slot& my_block() { return *static_cast<Slot*>(current->block); }

template <class... Values> [[noreturn]] __attribute__((noinline)) void fail(const char* format, Values... values) {
  const int used = snprintf(launch->error, sizeof launch->error, "block %u, thread %d: ", current->block->index, current->thread);
  snprintf(launch->error + used, sizeof launch->error - used, format, values...);
  for (;;) jump(current->resume, scheduler);
}

// Returns once `expected` fibers have arrived, with the set that holds their words and votes.
int meet(Meeting& meeting, size_t expected, uint64_t vote) {
  const int set = meeting.round % 2;
  meeting.votes[set] |= vote;
  meeting.waiting.push_back(current);
  if (meeting.waiting.size() == expected) {
    auto& ready = current->block->ready;
    ready.insert(ready.end(), meeting.waiting.begin(), meeting.waiting.end());
    meeting.waiting.clear();
    meeting.votes[++meeting.round % 2] = 0;
  }
  suspend();
  return set;
}

void check_for_race(uint64_t offset, uint64_t bytes, Access access) {
  const Touch now = {my_block().barrier.round + 1, current->thread};
  auto& history = my_block().history;
  for (uint64_t at = offset, end = offset + bytes, parts; at < end; at += parts ? 1 : 4) {
    if (!(parts = history[at / 4].parts) && (at % 4 || at + 4 > end)) {
      history[at / 4].parts = parts = history.size();
      history.resize(parts + 4, History(history[at / 4]));
    }
    Touch* last = history[parts ? parts + at % 4 : at / 4].last;
    for (int other : {READ, WRITE, ATOMIC}) {
      if (last[other].phase != now.phase || last[other].thread == now.thread) continue;
      if (other != access || access == WRITE) fail("race on shared byte %lu: another thread used it with no barrier between", at);
    }
    const bool crowded = last[access].phase == now.phase && last[access].thread != now.thread;
    last[access] = {now.phase, crowded ? MANY_THREADS : now.thread};
  }
}

__attribute__((noinline)) void check_memory(uint64_t address, uint64_t bytes, Access access, uint64_t alignment) {
  const uint64_t shared = uint64_t(my_block().shared.data());
  const char* verb = access == READ ? "read" : "write";
  if (within(address, bytes, shared, launch->shared_bytes)) {
    check_for_race(address - shared, bytes, access);
  } else if (std::none_of(launch->regions, launch->regions + launch->region_count, [&](const Region& region) {
               return within(address, bytes, region.start, region.bytes) && (access == READ || region.writable);
             })) {
    fail("out-of-bounds %s of %lu bytes, outside shared memory and every array that it may %s", verb, bytes, verb);
  }
  if (address & (alignment - 1)) fail("misaligned %s of %lu bytes", verb, bytes);
  since_progress = access == READ ? since_progress + 1 : 0;
  yield_now_and_then();
}

// Most accesses are to a thread's own variables or the arguments, and end here.
inline void check(const void* pointer, uint64_t bytes, Access access, uint64_t alignment) {
  const uint64_t address = uint64_t(pointer);
  if (within(address, bytes, uint64_t(current->stack), sizeof(Stack::bytes))) return;
  if (access == READ && within(address, bytes, uint64_t(launch->arguments), launch->argument_bytes)) return;
  check_memory(address, bytes, access, alignment);
}

void run_thread() {
  launch->kernel(launch->arguments);
  since_progress = 0;
}

void prepare(Block& block) {
  Slot& slot = static_cast<Slot&>(block);
  slot.barrier.round += 2;  // no touch of the slot's last block counts, and the cleared set of votes is still next
  memset(slot.shared.data(), chance(), slot.shared.size() * sizeof(SharedWord));
}

void begin_turn() { ++since_progress; }

bool must_end(Block& block) {
  if (launch->error[0]) return true;
  const bool stuck = block.alive && block.ready.empty();
  if (!stuck && since_progress <= PATIENCE) return false;
  snprintf(launch->error, sizeof launch->error, "deadlock in block %u: %s", block.index,
           stuck ? "threads wait at a barrier or warp collective that others never reach"
                 : "threads keep polling and nothing is written any more");
  return true;
}

Meeting& my_warp() { return my_block().warps[current->thread >> __builtin_ctz(launch->warp_size)]; }
int my_lane() { return current->thread & (launch->warp_size - 1); }

}  // namespace

extern "C" {

void emulator_launch(Launch* request) {
  launch = request;
  since_progress = 0;
  std::vector<Slot> slots(std::min(launch->blocks, launch->blocks_in_flight));
  for (Slot& slot : slots) {
    slot.warps.resize(launch->threads / launch->warp_size);
    slot.shared.resize(launch->shared_bytes / sizeof(SharedWord) + 1);
    slot.history.resize(launch->shared_bytes / 4 + 1);
  }
  if (const char* error = schedule(slots, launch->blocks, launch->threads, launch->seed, false)) strcpy(launch->error, error);
}

unsigned emulator_thread() { return current->thread; }
unsigned emulator_block() { return current->block->index; }
unsigned emulator_blocks() { return launch->blocks; }
void* emulator_shared() { return my_block().shared.data(); }

int emulator_barrier(int vote) {
  Meeting& barrier = my_block().barrier;
  return barrier.votes[meet(barrier, launch->threads, vote != 0)];
}

unsigned emulator_shuffle(unsigned word, int lane) {
  Meeting& warp = my_warp();
  warp.words[warp.round % 2][my_lane()] = word;
  return warp.words[meet(warp, launch->warp_size, 0)][lane & (launch->warp_size - 1)];
}

unsigned long long emulator_ballot(int vote) {
  Meeting& warp = my_warp();
  return warp.votes[meet(warp, launch->warp_size, uint64_t(vote != 0) << my_lane())];
}

unsigned emulator_atomic_add(unsigned* address, unsigned amount) {
  check(address, 4, ATOMIC, 4);
  return (*address += amount) - amount;
}

void emulator_sleep(unsigned nanoseconds) {
  if (my_lane() == 0) launch->slept_ns += nanoseconds;
  yield();
}

void emulator_bulk_copy(void* to, const void* from, int words) {
  check(from, 16 * words, READ, 16);
  check(to, 16 * words, WRITE, 16);
  memcpy(to, from, 16 * words);
}

#define HOOKS(bytes)                                                                  \
  void __tsan_read##bytes(void* at) { check(at, bytes, READ, bytes); }                \
  void __tsan_write##bytes(void* at) { check(at, bytes, WRITE, bytes); }              \
  void __tsan_unaligned_read##bytes(void* at) { check(at, bytes, READ, 1); }          \
  void __tsan_unaligned_write##bytes(void* at) { check(at, bytes, WRITE, 1); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

void __tsan_read_range(void* at, size_t bytes) { check(at, bytes, READ, 1); }
void __tsan_write_range(void* at, size_t bytes) { check(at, bytes, WRITE, 1); }
void* __tsan_memset(void* to, int byte, size_t bytes) { return __tsan_write_range(to, bytes), memset(to, byte, bytes); }
// Clang copies constants with these too, and a constant lies in no region, so only the write is checked.
void* __tsan_memmove(void* to, void* from, size_t bytes) { return __tsan_write_range(to, bytes), memmove(to, from, bytes); }
void* __tsan_memcpy(void* to, void* from, size_t bytes) { return __tsan_memmove(to, from, bytes); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}

}  // extern "C"
