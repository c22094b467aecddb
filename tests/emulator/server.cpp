// Stands in for the CUDA module, as a process of its own so that a sanitizer can own its memory.
//
// It prints each kernel's name and signature, and then serves launches from standard input. Each
// array gets an allocation of exactly its size, and is sent back once the kernel has run.
#include <cstdio>
#include <cstdlib>

#include "cuda/kernel.cuh"

using namespace maskedncm::cuda;

namespace {

struct Launch {
  char name[64];
  int64_t blocks, threads, shared_bytes, array_count;
  Slot slots[kMostSlots];
  Slot addresses[kMostSlots], sizes[kMostSlots];  // of the arrays, in the client's memory
} launch;

bool receive(void* to, std::size_t bytes) { return std::fread(to, 1, bytes, stdin) == bytes; }

// The address here of what the client has at `address`.
Slot translate(Slot address, char* const* arrays) {
  for (int i = 0; i < launch.array_count; ++i) {
    const Slot offset = address - launch.addresses[i];
    if (offset < launch.sizes[i]) return Slot(arrays[i] + offset);
  }
  return address;
}

}  // namespace

int main() {
  for (const Kernel* kernel = Kernel::first; kernel; kernel = kernel->next) {
    std::printf("%s %s ", kernel->name, kernel->signature);
  }
  std::puts("");
  while (std::fflush(stdout) == 0 && receive(&launch, sizeof(launch))) {
    char* arrays[kMostSlots];
    for (int i = 0; i < launch.array_count; ++i) {
      arrays[i] = static_cast<char*>(std::malloc(launch.sizes[i]));
      if (!receive(arrays[i], launch.sizes[i])) return 1;
    }
    static const Kernel* kernel;
    kernel = Kernel::named(launch.name);
    for (int i = 0; i < kernel->slot_count; ++i) {
      if (kernel->signature[i] < 'a') launch.slots[i] = translate(launch.slots[i], arrays);
    }
    emulator::run_grid(launch.blocks, launch.threads, launch.shared_bytes,
                       [] { kernel->call_on_host(*kernel, launch.slots); });
    for (int i = 0; i < launch.array_count; ++i) {
      std::fwrite(arrays[i], 1, launch.sizes[i], stdout);
      std::free(arrays[i]);
    }
  }
  std::_Exit(0);
}
