// Runs a kernel's threads as fibers, in an order drawn from a seed.
// Kernels are built with -fsanitize=thread and linked against this file in place of that sanitizer,
// so every load and store arrives here first: to be checked, and now and then to lose its turn.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

namespace {

constexpr size_t STACK_BYTES = (64 << 10) + 5 * 64;  // a power of two would put every stack's top in one cache set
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

struct Block;

// Where each fiber on a stack begins. Only the first needs ucontext, whose calls go to the system.
struct Stack {
  char bytes[STACK_BYTES];
  alignas(64) jmp_buf entry;
  bool entered;
};

struct Fiber {
  jmp_buf resume;
  Stack* stack;
  Block* block;
  int thread;
  bool started;
};

// A barrier or a warp collective. Results alternate between two sets, since a fast thread may reach the next one.
struct Meeting {
  std::vector<Fiber*> waiting;
  unsigned round = 0;
  uint64_t votes[2] = {};
  unsigned words[2][64];
};

// Who last touched a byte of shared memory, for each kind of access, and between which barriers.
struct Touch { unsigned phase; int thread; };
struct History { Touch last[3]; };

struct alignas(16) SharedWord { char bytes[16]; };

struct Block {
  unsigned index, alive;
  std::vector<Fiber> fibers;
  std::vector<Fiber*> ready;
  Meeting barrier;
  std::vector<Meeting> warps;
  std::vector<SharedWord> shared;
  std::vector<History> history;
};

Launch* launch;
Fiber* current;
jmp_buf scheduler;
std::minstd_rand chance;
uint64_t since_progress;
unsigned until_preemption;

void suspend() {
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void yield() {
  current->block->ready.push_back(current);
  suspend();
}

template <class... Values> [[noreturn]] void fail(const char* format, Values... values) {
  const int used = snprintf(launch->error, sizeof launch->error, "block %u, thread %d: ", current->block->index, current->thread);
  snprintf(launch->error + used, sizeof launch->error - used, format, values...);
  _longjmp(scheduler, 1);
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
  const Touch now = {current->block->barrier.round + 1, current->thread};
  for (uint64_t at = offset; at < offset + bytes; ++at) {
    Touch* last = current->block->history[at].last;
    for (int other : {READ, WRITE, ATOMIC}) {
      if (last[other].phase != now.phase || last[other].thread == now.thread) continue;
      if (other != access || access == WRITE) fail("race on shared byte %lu: another thread used it with no barrier between", at);
    }
    const bool crowded = last[access].phase == now.phase && last[access].thread != now.thread;
    last[access] = {now.phase, crowded ? MANY_THREADS : now.thread};
  }
}

bool within(uint64_t address, uint64_t bytes, uint64_t start, uint64_t size) {
  return address >= start && address - start + bytes <= size;
}

void check(const void* pointer, uint64_t bytes, Access access, uint64_t alignment) {
  const uint64_t address = uint64_t(pointer), shared = uint64_t(current->block->shared.data());
  if (within(address, bytes, uint64_t(current->stack), sizeof(Stack::bytes))) return;
  if (access == READ && within(address, bytes, uint64_t(launch->arguments), launch->argument_bytes)) return;
  const char* verb = access == READ ? "read" : "write";
  if (within(address, bytes, shared, launch->shared_bytes)) {
    check_for_race(address - shared, bytes, access);
  } else if (std::none_of(launch->regions, launch->regions + launch->region_count, [&](const Region& region) {
               return within(address, bytes, region.start, region.bytes) && (access == READ || region.writable);
             })) {
    fail("out-of-bounds %s of %lu bytes, outside shared memory and every array that it may %s", verb, bytes, verb);
  }
  if (address % alignment) fail("misaligned %s of %lu bytes", verb, bytes);
  since_progress = access == READ ? since_progress + 1 : 0;
  if (--until_preemption == 0) {
    until_preemption = 1 + chance() % 64;
    yield();
  }
}

void fiber_main() {
  current->stack->entered = true;
  _setjmp(current->stack->entry);
  launch->kernel(launch->arguments);
  --current->block->alive;
  since_progress = 0;
  _longjmp(scheduler, 1);
}

__attribute__((noinline)) void run(Fiber* fiber) {
  current = fiber;
  if (_setjmp(scheduler)) return;
  if (current->started) _longjmp(current->resume, 1);
  current->started = true;
  if (current->stack->entered) _longjmp(current->stack->entry, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = current->stack;
  context.uc_stack.ss_size = sizeof(Stack::bytes);
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

void start(Block& block, unsigned index) {
  block.index = index;
  block.alive = launch->threads;
  for (Fiber& fiber : block.fibers) fiber.started = false, block.ready.push_back(&fiber);
  std::fill(block.history.begin(), block.history.end(), History{});
  memset(block.shared.data(), chance(), block.shared.size() * sizeof(SharedWord));
}

template <class T> T take_any(std::vector<T>& items) {
  std::swap(items[chance() % items.size()], items.back());
  const T item = items.back();
  items.pop_back();
  return item;
}

void schedule(std::vector<Block>& slots) {
  std::vector<unsigned> unstarted(launch->blocks);
  std::iota(unstarted.begin(), unstarted.end(), 0);
  std::vector<Block*> running;
  for (Block& block : slots) start(block, take_any(unstarted)), running.push_back(&block);
  while (!running.empty()) {
    Block& block = *take_any(running);
    // Bursts of very different lengths let one block run far ahead of another.
    for (uint64_t turns = launch->threads << chance() % 6 >> 2; turns && !block.ready.empty(); --turns) {
      run(take_any(block.ready));
      if (launch->error[0]) return;
      ++since_progress;
    }
    const bool stuck = block.alive && block.ready.empty();
    if (stuck || since_progress > PATIENCE) {
      snprintf(launch->error, sizeof launch->error, "deadlock in block %u: %s", block.index,
               stuck ? "threads wait at a barrier or warp collective that others never reach"
                     : "threads keep polling and nothing is written any more");
      return;
    }
    if (!block.alive && !unstarted.empty()) start(block, take_any(unstarted));
    if (block.alive) running.push_back(&block);
  }
}

Stack* stacks_for(size_t fibers) {
  static Stack* stacks;
  static size_t held;  // kept between launches, since faulting pages in costs more than a small kernel
  if (fibers > held) {
    void* more = mmap(nullptr, fibers * sizeof(Stack), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (more == MAP_FAILED) return nullptr;
    if (held) munmap(stacks, held * sizeof(Stack));
    stacks = static_cast<Stack*>(more), held = fibers;
  }
  return stacks;
}

Meeting& my_warp() { return current->block->warps[current->thread / launch->warp_size]; }
int my_lane() { return current->thread % launch->warp_size; }

}  // namespace

extern "C" {

void emulator_launch(Launch* request) {
  launch = request;
  chance.seed(std::mt19937_64(launch->seed)());
  since_progress = 0;
  until_preemption = 1;
  std::vector<Block> slots(std::min(launch->blocks, launch->blocks_in_flight));
  Stack* stack = stacks_for(slots.size() * launch->threads);
  if (!stack) {
    strcpy(launch->error, "no memory for the threads' stacks; lower blocks_in_flight");
    return;
  }
  for (Block& block : slots) {
    block.warps.resize(launch->threads / launch->warp_size);
    block.shared.resize(launch->shared_bytes / sizeof(SharedWord) + 1);
    block.history.resize(launch->shared_bytes);
    for (int thread = 0; thread < int(launch->threads); ++thread, ++stack) {
      block.fibers.push_back({{}, stack, &block, thread, false});
    }
  }
  schedule(slots);
}

unsigned emulator_thread() { return current->thread; }
unsigned emulator_block() { return current->block->index; }
unsigned emulator_blocks() { return launch->blocks; }
void* emulator_shared() { return current->block->shared.data(); }

int emulator_barrier(int vote) {
  Meeting& barrier = current->block->barrier;
  return barrier.votes[meet(barrier, launch->threads, vote != 0)];
}

unsigned emulator_shuffle(unsigned word, int lane) {
  Meeting& warp = my_warp();
  warp.words[warp.round % 2][my_lane()] = word;
  return warp.words[meet(warp, launch->warp_size, 0)][lane % launch->warp_size];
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
