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
#include <utility>
#include <vector>

namespace {

constexpr size_t STACK_BYTES = (64 << 10) + 5 * 64;  // a power of two would put every stack's top in one cache set

struct Stack { char bytes[STACK_BYTES]; alignas(64) jmp_buf entry; bool entered; };
[[noreturn]] void fiber_main();

// `jump` leaves one place and goes on at another. Most of a launch is this, and longjmp spoils the prediction of returns.
#if defined(__x86_64__) && defined(__linux__)
struct Place { void* registers[8]; };
extern "C" void jump(Place& from, Place& to);
asm(R"(.pushsection .text; jump: pop (%rdi); .set at, 8
  .irp name, rsp, rbp, rbx, r12, r13, r14, r15; mov %\name, at(%rdi); mov at(%rsi), %\name; .set at, at + 8; .endr
  push (%rsi); ret; .popsection)");
void start_on(Stack* stack, Place& place) { place = {{(void*)fiber_main, std::end(stack->bytes) - 8}}; }
#else
struct Place { Stack* fresh; jmp_buf saved; };
Stack* starting;
void enter() { _setjmp(starting->entry); fiber_main(); }  // so only a stack's first fiber makes ucontext's system calls
void jump(Place& from, Place& to) {
  if (_setjmp(from.saved)) return;
  if (!(starting = std::exchange(to.fresh, nullptr))) _longjmp(to.saved, 1);
  if (std::exchange(starting->entered, true)) _longjmp(starting->entry, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = starting, context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, enter, 0), setcontext(&context);
}
void start_on(Stack* stack, Place& place) { place.fresh = stack; }
#endif

struct Fiber { Stack* stack; struct Block* block; int thread; Place resume; };
struct Block {
  unsigned index, alive;
  std::vector<Fiber> fibers;
  std::vector<Fiber*> ready;
};

void run_thread();            // the kernel, as the current fiber
void prepare(Block& block);   // before a block's first turn
void begin_turn();            // of the current fiber
bool must_end(Block& block);  // the launch, after a burst of turns

Fiber* current;
Place scheduler;
std::minstd_rand chance;
unsigned until_preemption, turns_left;

template <class T> T take_any(std::vector<T>& items) {
  std::swap(items[unsigned(chance()) % unsigned(items.size())], items.back());
  const T item = items.back();
  items.pop_back();
  return item;
}

// To any ready fiber of the block, or to the scheduler once the burst is over.
void pass_turn(Place& from, Block& block) {
  if (!turns_left-- || block.ready.empty()) return jump(from, scheduler);
  current = take_any(block.ready);
  begin_turn();
  jump(from, current->resume);
}

void suspend() { pass_turn(current->resume, *current->block); }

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
  run_thread();
  --current->block->alive;
  for (;;) suspend();  // nothing wakes it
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
    for (Fiber& fiber : block.fibers) start_on(fiber.stack, fiber.resume), block.ready.push_back(&fiber);
    prepare(block);
  };
  std::vector<Block*> running;
  for (Block& block : slots) {
    for (int thread = 0; thread < int(threads); ++thread) block.fibers.push_back({stack++, &block, thread});
    start(block), running.push_back(&block);
  }
  while (!running.empty()) {
    Block& block = *take_any(running);
    // Bursts of very different lengths let one block run far ahead of another.
    turns_left = std::max<uint64_t>(1, threads << chance() % 6 >> 2);
    pass_turn(scheduler, block);
    if (must_end(block)) return nullptr;
    if (!block.alive && started < blocks) start(block);
    if (block.alive) running.push_back(&block);
  }
  return nullptr;
}

}  // namespace
