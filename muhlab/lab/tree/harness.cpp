// Puts questions to one selector, and prints the replies that show something new.
// Arguments: the numbers of inputs and of fields, then the card's figures.
// Each question is 64-bit words: a group, a level (see compiled_selector.py) and the inputs.
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <unordered_set>
#include <vector>

using Words = std::vector<long long>;
extern "C" void muhlab_ask(long long* card, long long* inputs, long long* fields);

namespace {

enum Level { odd, plausible, ordinary };
constexpr int endless = -1, threw = -2;  // endings, beside 0 and the signals
constexpr long many_steps = 5'000'000, few_steps = 5'000;
constexpr size_t slots = 1 << 20, most_comparisons = 64;

sigjmp_buf escape;
bool asking, recording;
long steps_left;
uint8_t runs[slots];        // of each basic block, in this question
uint64_t seen_runs[slots];  // a bit for each number of runs that an earlier question had
Words blocks, rows;
std::set<std::pair<long long, long long>> compared;

void compare(long long a, long long b) {
  if (recording && compared.size() < most_comparisons) compared.insert({a, b});
}

int ask(Words& card, long long* inputs, Words& fields, long steps) {
  for (long long block : blocks) runs[block] = 0;
  blocks.clear(), rows.clear(), compared.clear();
  steps_left = steps, asking = true;
  if (const int ending = sigsetjmp(escape, 0)) return asking = false, ending;
  try {
    muhlab_ask(card.data(), inputs, fields.data());
  } catch (...) {
    return asking = false, threw;
  }
  return asking = false;
}

uint64_t mixed(uint64_t hash, const Words& words) {
  for (long long word : words) hash = (hash ^ hash >> 29) * 0x9E3779B97F4A7C15 + word;
  return hash * 0x9E3779B97F4A7C15 + words.size();
}

void print(const Words& words) {
  std::printf(" |");
  for (long long word : words) std::printf(" %lld", word);
}

void survive_crashes() {
  static char spare[1 << 16];  // the fault may be a full stack
  const stack_t stack{.ss_sp = spare, .ss_size = sizeof spare};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_handler = [](int number) { asking ? siglongjmp(escape, number) : std::_Exit(128 + number); };
  action.sa_flags = SA_NODEFER | SA_ONSTACK;
  for (int number : {SIGFPE, SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGABRT}) sigaction(number, &action, nullptr);
}

}  // namespace

// The compiler calls these, under -fsanitize-coverage.
extern "C" {
void __sanitizer_cov_trace_pc() {
  if (!asking) return;
  const size_t block = (size_t)__builtin_return_address(0) % slots;
  if (!runs[block]) blocks.push_back(block);
  runs[block] += runs[block] < 63;
  if (!--steps_left) siglongjmp(escape, endless);
}
#define TRACE(bytes, Type)                                                 \
  void __sanitizer_cov_trace_cmp##bytes(Type a, Type b) { compare(a, b); } \
  void __sanitizer_cov_trace_const_cmp##bytes(Type a, Type b) { compare(a, b); }
TRACE(1, int8_t) TRACE(2, int16_t) TRACE(4, int32_t) TRACE(8, int64_t) TRACE(f, float) TRACE(d, double)
void __sanitizer_cov_trace_switch(int64_t value, int64_t* cases) {
  for (int at = 0; at < cases[0]; at++) compare(value, cases[2 + at]);
}

void muhlab_row(int line) {
  for (long long row : rows)
    if (row == line) return;
  if (asking) rows.push_back(line);
}
}

int main(int count, char** words) {
  Words question(2 + std::atoi(words[1])), fields(std::atoi(words[2])), card;
  for (int at = 3; at < count; at++) card.push_back(std::atoll(words[at]));
  survive_crashes();
  std::unordered_set<uint64_t> known;
  long patience = many_steps;
  while (std::fread(question.data(), 8, question.size(), stdin) == question.size()) {
    const long long group = question[0], level = question[1];
    const long steps = level == ordinary ? patience : few_steps;
    const int ending = ask(card, question.data() + 2, fields, steps);
    if (ending == endless && level == ordinary) patience = few_steps;
    if (ending) fields.assign(fields.size(), 0);

    const uint64_t route = mixed(mixed(0, {group, ending}), rows);
    bool leads_on = known.insert(route).second;
    if (!ending)
      for (long long block : blocks) {
        const uint64_t bit = 1ull << runs[block];
        leads_on |= !(seen_runs[block] & (level == odd ? ~0ull : bit));
        seen_runs[block] |= bit;
      }
    const bool is_new = level == ordinary && known.insert(mixed(route, fields)).second;
    if (!leads_on && !is_new) continue;

    Words operands;
    if (leads_on && !ending) {
      recording = true, ask(card, question.data() + 2, fields, steps), recording = false;
      for (auto [a, b] : compared) operands.insert(operands.end(), {a, b});
    }
    std::printf("\n@ %d %lld %d", ending, level, leads_on);
    print(Words(question.begin() + 2, question.end())), print(fields), print(rows), print(operands);
    std::puts("");
  }
  std::puts("\n@end");
}
