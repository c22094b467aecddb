// Threads for kernels: torch's OpenMP pool on Linux, and plain threads elsewhere.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

namespace maskedncm {

// Held around each kernel call. It sets the thread count and flushes denormals, which slow
// arithmetic a hundredfold, and it restores both when it ends.
class KernelScope {
 public:
  explicit KernelScope(int threads);
  ~KernelScope();
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;

 private:
  int outer_threads_;
  std::uint64_t outer_mode_;
};

// How many workers the current call may use. Inside a worker it is 1.
int thread_count();

// What the environment asks for, when torch is not there to say.
int default_thread_count();

// Makes fork() safe after threads have run. Called once, on import.
void prepare_for_forks();

void run_workers(int workers, void (*work)(const void*, int), const void* context);

// Calls work(worker) for each worker in [0, workers), perhaps not all at once, so workers must not
// wait for each other. An exception in one is thrown again in the caller.
template <class Work>
void for_each_worker(int workers, const Work& work) {
  if (workers <= 1) return work(0);
  run_workers(
      workers, [](const void* w, int worker) { (*static_cast<const Work*>(w))(worker); }, &work);
}

template <class Work>
void call_with_two(const void* work, std::int64_t first, int second) {
  (*static_cast<const Work*>(work))(first, second);
}

void run_phases(int workers, std::int64_t phases, void (*work)(const void*, std::int64_t, int),
                const void* context);

// As for_each_worker with work(phase, worker) for each phase in turn, but the threads start once
// and spin between phases, which suits those of microseconds. `work` must not throw.
template <class Work>
void for_each_phase(int workers, std::int64_t phases, const Work& work) {
  run_phases(workers, phases, call_with_two<Work>, &work);
}

void run_lanes(int workers, const std::vector<std::int64_t>& turns,
               void (*work)(const void*, std::int64_t, int), const void* context);

// Calls work(turn, lane) for each of a lane's `turns` in order, and never two of one lane at once.
// With more lanes than workers, a fast core takes more turns than a slow one, and yet each lane's
// sums are repeatable.
template <class Work>
void for_each_turn(int workers, const std::vector<std::int64_t>& turns, const Work& work) {
  run_lanes(workers, turns, call_with_two<Work>, &work);
}

// Hands [0, count) out to whichever worker asks first, so that a slow or late core holds nobody up.
// It is for work whose result does not depend on who did what.
class alignas(64) Dealer {
 public:
  explicit Dealer(std::int64_t count) : count_(count) {}

  // Calls work(item) until none is left.
  template <class Work>
  void take_each(const Work& work) {
    for (std::int64_t item; (item = next_.fetch_add(1, std::memory_order_relaxed)) < count_;) {
      work(item);
    }
  }

 private:
  const std::int64_t count_;
  std::atomic<std::int64_t> next_{0};
};

// How many workers parallel_for(count, grain, ...) uses.
inline int workers_for(std::int64_t count, std::int64_t grain) {
  return int(std::clamp<std::int64_t>(count / std::max<std::int64_t>(grain, 1), 1, thread_count()));
}

// Calls work(begin, end, worker) on equal slices of [0, count), each of `grain` items or more.
// The split depends only on the arguments and the thread count, so sums are repeatable.
template <class Work>
void parallel_for(std::int64_t count, std::int64_t grain, const Work& work) {
  const int workers = workers_for(count, grain);
  for_each_worker(workers, [&](int worker) {
    work(count * worker / workers, count * (worker + 1) / workers, worker);
  });
}

}  // namespace maskedncm
