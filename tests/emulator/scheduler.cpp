// Runs each thread of a block as a fiber, until it must wait for others.
//
// This file is compiled without a sanitizer, so they see none of its bookkeeping. ThreadSanitizer
// is told that each fiber is a thread, and that only barriers order them. Blocks are dealt to two
// crews of fibers that nothing orders within a launch, which exposes races between blocks too.
#include <sanitizer/common_interface_defs.h>
#include <sanitizer/tsan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

#include "device.h"

Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int kWarp = 32, kMostThreads = 1024, kMostSharedBytes = 64 << 10;
constexpr std::size_t kStackBytes = 128 << 10;

struct Fiber {
  enum { kReady, kAtBarrier, kExchanging, kFinished } state;
  void* resume_point[5];
  bool has_started;
  const void* stack;
  std::size_t stack_bytes;
  void* identity;
  unsigned mask;
  int source;
  std::uint64_t offer, received;
};

struct Crew {
  Fiber fibers[kMostThreads];
  void* shared;
  // Barriers take turns with two tokens. With one, a thread that ran ahead to the next barrier
  // would seem to come before those still leaving this one.
  std::uint64_t tokens[2];
  unsigned barriers;
};

Crew crews[2], *crew;
Fiber host, *running = &host;
std::uint64_t launch_token;
void (*grid_body)();

#ifdef EMULATOR_THREAD
void publish(void* token) { __tsan_release(token); }
void observe(void* token) { __tsan_acquire(token); }
void* new_identity() { return __tsan_create_fiber(0); }
void* own_identity() { return __tsan_get_current_fiber(); }
void announce(Fiber& to) { __tsan_switch_to_fiber(to.identity, __tsan_switch_to_fiber_no_sync); }
void arrive() {}
#else
void publish(void*) {}
void observe(void*) {}
void* new_identity() { return nullptr; }
void* own_identity() { return nullptr; }
void announce(Fiber& to) { __sanitizer_start_switch_fiber(nullptr, to.stack, to.stack_bytes); }
void arrive() {
  const bool from_host = running != &host;
  __sanitizer_finish_switch_fiber(nullptr, from_host ? &host.stack : nullptr,
                                  from_host ? &host.stack_bytes : nullptr);
}
#endif

[[noreturn]] void fail(const char* reason) {
  std::fprintf(stderr, "Emulator: %s (block %u)\n", reason, blockIdx.x);
  std::_Exit(1);
}

void fiber_main();

// The builtins switch stacks without a system call, and the sanitizers do not intercept them.
[[gnu::noinline]] void jump_to(Fiber& to) {
  if (to.has_started) __builtin_longjmp(to.resume_point, 1);
  to.has_started = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {const_cast<void*>(to.stack), 0, to.stack_bytes};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

[[gnu::noinline]] void switch_to(Fiber& to) {
  if (__builtin_setjmp(running->resume_point) == 0) {
    running = &to;
    announce(to);
    jump_to(to);
  }
  arrive();
}

void fiber_main() {
  for (arrive();; switch_to(host)) {
    observe(&launch_token);
    observe(&crew->tokens[(crew->barriers + 1) % 2]);
    grid_body();
    publish(&crew->tokens[crew->barriers % 2]);
    running->state = Fiber::kFinished;
  }
}

void run_block(int threads, int shared_bytes) {
  // All ones is NaN in either precision. A call to memset would be seen by the sanitizer.
  for (int i = 0; i < shared_bytes; ++i) static_cast<volatile char*>(crew->shared)[i] = -1;
  for (bool finished = false; !finished; ++crew->barriers) {
    for (int i = 0; i < threads; ++i) crew->fibers[i].state = Fiber::kReady;
    for (bool moved = true; moved;) {
      moved = false;
      for (int i = 0; i < threads; ++i) {
        if (crew->fibers[i].state != Fiber::kReady) continue;
        threadIdx.x = i;
        switch_to(crew->fibers[i]);
        moved = true;
      }
    }
    for (int i = 0; i < threads; ++i) {
      const auto state = crew->fibers[i].state;
      if (state == Fiber::kExchanging) fail("a lane that a shuffle names never reached it");
      if (state != crew->fibers[0].state) fail("only some threads reached a barrier");
    }
    finished = crew->fibers[0].state == Fiber::kFinished;
  }
}

}  // namespace

std::uint64_t exchange(unsigned mask, std::uint64_t offer, int source) {
  Fiber &self = *running, *warp = running - threadIdx.x % kWarp;
  if (!(mask >> threadIdx.x % kWarp & 1) || (source != kBallot && !(mask >> source & 1))) {
    fail("a shuffle involves a lane outside its mask");
  }
  self.state = Fiber::kExchanging, self.mask = mask, self.offer = offer, self.source = source;
  unsigned votes = 0;
  for (unsigned left = mask; left;) {
    const int lane = kWarp - 1 - __builtin_clz(left);
    if (warp[lane].state != Fiber::kExchanging || warp[lane].mask != mask) {
      switch_to(host);
      return self.received;
    }
    votes |= unsigned(warp[lane].offer != 0) << lane;
    left ^= 1u << lane;
  }
  for (unsigned left = mask; left; left &= left - 1) {
    Fiber& lane = warp[__builtin_ctz(left)];
    lane.received = lane.source == kBallot ? votes : warp[lane.source].offer;
    lane.state = Fiber::kReady;
  }
  return self.received;
}

void* shared_memory() { return crew->shared; }

void run_grid(int blocks, int threads, int shared_bytes, void (*body)()) {
  if (blocks < 1 || threads < 1 || threads > kMostThreads || shared_bytes > kMostSharedBytes) {
    fail("not every card accepts this launch geometry");
  }
  host.has_started = true, host.identity = own_identity();
  grid_body = body, gridDim.x = blocks, blockDim.x = threads;
  for (Crew& each : crews) {
    each.shared = std::malloc(shared_bytes);
    for (int i = 0; i < threads; ++i) {
      Fiber& fiber = each.fibers[i];
      if (fiber.stack) continue;
      fiber.stack_bytes = kStackBytes;
      fiber.stack =
          mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      fiber.identity = new_identity();
    }
  }
  publish(&launch_token);
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    // Blocks whose numbers differ in any one bit belong to different crews.
    crew = &crews[__builtin_parity(blockIdx.x)];
    run_block(threads, shared_bytes);
  }
  for (Crew& each : crews) {
    for (std::uint64_t& token : each.tokens) observe(&token);
    std::free(each.shared);
  }
}

}  // namespace emulator

void __syncthreads() {
  using namespace emulator;
  void* token = &crew->tokens[crew->barriers % 2];
  publish(token);
  running->state = Fiber::kAtBarrier;
  switch_to(host);
  observe(token);
}
