#include "runtime/threads.h"

#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#ifdef __linux__
#include <dlfcn.h>
#include <pthread.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace maskedncm {
namespace {

thread_local int current_threads = 1;

#if defined(__x86_64__)
constexpr std::uint64_t kFlushDenormals = 0x8040;
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(unsigned(mode)); }
void relax() { _mm_pause(); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushDenormals = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
void relax() { asm volatile("yield"); }
#else
constexpr std::uint64_t kFlushDenormals = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t) {}
void relax() {}
#endif

// How many phases of one worker have been started and finished. Waiting threads read only the
// second, so the two lie in different cache lines.
struct Progress {
  alignas(128) std::atomic<std::int64_t> started{0};
  alignas(128) std::atomic<std::int64_t> finished{0};
};

#ifdef __linux__
bool pool_was_lost = false;

// A child inherits OpenMP's record of its pool but not the threads, and would wait for them for
// ever. Ending the pool before the fork lets both processes start a new one, for torch as well.
using EndPool = int (*)(int);
constexpr int kSoftPause = 1;
EndPool end_pool = nullptr;
thread_local bool pool_was_ended = false;

EndPool end_pool_in(void* library) {
  return reinterpret_cast<EndPool>(dlsym(library, "omp_pause_resource_all"));
}

void before_fork() {
  pool_was_ended = end_pool && end_pool(kSoftPause) == 0;
  // torch's pool is another one when this module was built with no OpenMP, or with Clang's.
  if (const EndPool other = end_pool_in(RTLD_DEFAULT); other && other != end_pool)
    other(kSoftPause);
}

void in_child() { pool_was_lost |= !pool_was_ended; }
#endif

}  // namespace

KernelScope::KernelScope(int threads) : outer_threads_(current_threads), outer_mode_(float_mode()) {
  current_threads = std::max(threads, 1);
  set_float_mode(outer_mode_ | kFlushDenormals);
}

KernelScope::~KernelScope() {
  current_threads = outer_threads_;
  set_float_mode(outer_mode_);
}

int thread_count() { return current_threads; }

int default_thread_count() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return std::max(1, int(std::thread::hardware_concurrency()));
#endif
}

void prepare_for_forks() {
#ifdef _OPENMP
  // Looked up beside the runtime in use, since older ones lack the function.
  Dl_info runtime;
  if (dladdr(reinterpret_cast<void*>(&omp_get_max_threads), &runtime)) {
    if (void* library = dlopen(runtime.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {
      end_pool = end_pool_in(library);
    }
  }
#endif
#ifdef __linux__
  pthread_atfork(before_fork, nullptr, in_child);
#endif
}

void run_workers(int workers, void (*work)(const void*, int), const void* context) {
  std::vector<std::exception_ptr> errors(workers);
  const auto run = [&](int worker) {
    KernelScope scope(1);
    try {
      work(context, worker);
    } catch (...) {
      errors[worker] = std::current_exception();
    }
  };
#ifdef _OPENMP
  if (pool_was_lost) {
    for (int worker = 0; worker < workers; ++worker) run(worker);
  } else {
    // A new thread copies its creator's floating-point mode, and torch goes on using this pool.
    const std::uint64_t mode = float_mode();
    set_float_mode(mode & ~kFlushDenormals);
#pragma omp parallel for schedule(static, 1) num_threads(current_threads)
    for (int worker = 0; worker < workers; ++worker) run(worker);
    set_float_mode(mode);
  }
#else
  std::vector<std::thread> team;
  team.reserve(workers);
  for (int worker = 1; worker < workers; ++worker) {
    try {
      team.emplace_back(run, worker);
    } catch (const std::system_error&) {
      run(worker);
    }
  }
  run(0);
  for (std::thread& thread : team) thread.join();
#endif
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void run_phases(int workers, std::int64_t phases, void (*work)(const void*, std::int64_t, int),
                const void* context) {
  constexpr int kSpinsBeforeHelping = 64, kSpinsBeforeYielding = 1 << 14;
  std::vector<Progress> progress(workers);
  const auto run_unless_started = [&](std::int64_t phase, int worker) {
    std::int64_t expected = phase;
    std::atomic<std::int64_t>& started = progress[worker].started;
    if (started != phase || !started.compare_exchange_strong(expected, phase + 1)) return false;
    work(context, phase, worker);
    progress[worker].finished.store(phase + 1, std::memory_order_release);
    return true;
  };
  // A thread does the share of any other that has not turned up, so none waits for one that the
  // system is not running.
  for_each_worker(workers, [&](int own) {
    for (std::int64_t phase = 0; phase < phases; ++phase) {
      run_unless_started(phase, own);
      int spins = 0;
      for (int other = 0; other < workers; ++other) {
        while (progress[other].finished.load(std::memory_order_acquire) <= phase) {
          if (spins >= kSpinsBeforeHelping && run_unless_started(phase, other)) break;
          spins < kSpinsBeforeYielding ? (++spins, relax()) : std::this_thread::yield();
        }
      }
    }
  });
}

void run_lanes(int workers, const std::vector<std::int64_t>& turns,
               void (*work)(const void*, std::int64_t, int), const void* context) {
  std::vector<std::int64_t> waiting(turns);  // turns left, or 0 while the lane is being worked on
  std::mutex mutex;
  for_each_worker(workers, [&](int) {
    std::unique_lock<std::mutex> lock(mutex);
    for (;;) {
      const auto longest = std::max_element(waiting.begin(), waiting.end());
      if (longest == waiting.end() || *longest <= 0) return;
      const std::int64_t left = *longest, lane = longest - waiting.begin();
      *longest = 0;
      lock.unlock();
      work(context, turns[lane] - left, int(lane));
      lock.lock();
      *longest = left - 1;
    }
  });
}

}  // namespace maskedncm
