// Runs a grid's threads as fibers, in an order drawn from a seed. The file that includes this defines the four hooks.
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

struct Block {
  unsigned index, alive;
  std::vector<Fiber> fibers;
  std::vector<Fiber*> ready;
};

void run_thread();             // the kernel, as the current fiber
void prepare(Block& block);    // before a block's first turn
bool take_turn(Fiber* fiber);  // calls `run`. False ends the launch
bool is_hung(Block& block);    // after a burst of turns. True ends the launch

Fiber* current;
jmp_buf scheduler;
std::minstd_rand chance;
unsigned until_preemption;

void suspend() {
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void yield() {
  current->block->ready.push_back(current);
  suspend();
}

void yield_now_and_then() {
  if (--until_preemption == 0) {
    until_preemption = 1 + chance() % 64;
    yield();
  }
}

bool within(uint64_t address, uint64_t bytes, uint64_t start, uint64_t size) {
  return address >= start && address - start + bytes <= size;
}

void fiber_main() {
  current->stack->entered = true;
  _setjmp(current->stack->entry);
  run_thread();
  --current->block->alive;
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

template <class T> T take_any(std::vector<T>& items) {
  std::swap(items[chance() % items.size()], items.back());
  const T item = items.back();
  items.pop_back();
  return item;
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

// Each slot holds one block in flight. Returns what kept the launch from starting, if anything did.
template <class Slot>
const char* schedule(std::vector<Slot>& slots, uint64_t blocks, uint64_t threads, uint64_t seed, bool starts_in_order) {
  chance.seed(std::mt19937_64(seed)());
  until_preemption = 1;
  Stack* stack = stacks_for(slots.size() * threads);
  if (!stack) return "no memory for the threads' stacks; lower blocks_in_flight";
  std::vector<unsigned> unstarted(starts_in_order ? 0 : blocks);
  std::iota(unstarted.begin(), unstarted.end(), 0);
  uint64_t started = 0;
  const auto start = [&](Block& block) {
    block.index = starts_in_order ? started : take_any(unstarted);
    block.alive = threads, ++started;
    for (Fiber& fiber : block.fibers) fiber.started = false, block.ready.push_back(&fiber);
    prepare(block);
  };
  std::vector<Block*> running;
  for (Block& block : slots) {
    for (int thread = 0; thread < int(threads); ++thread) block.fibers.push_back({{}, stack++, &block, thread, false});
    start(block), running.push_back(&block);
  }
  while (!running.empty()) {
    Block& block = *take_any(running);
    // Bursts of very different lengths let one block run far ahead of another.
    for (uint64_t turns = std::max<uint64_t>(1, threads << chance() % 6 >> 2); turns && !block.ready.empty(); --turns) {
      if (!take_turn(take_any(block.ready))) return nullptr;
    }
    if (is_hung(block)) return nullptr;
    if (!block.alive && started < blocks) start(block);
    if (block.alive) running.push_back(&block);
  }
  return nullptr;
}

}  // namespace
