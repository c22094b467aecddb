// Runs recorded kernel calls with no Python, so that a build for another processor can be emulated.
//
// Each call on standard input is a name, an argument count, and for each argument its NumPy kind (0
// for a number or None), its item size, its value or size and length, and its bytes. A list of
// arrays comes as one of two dimensions. Every array is written back after the call.
#include <cstdio>
#include <string>

#include "runtime/registry.h"
#include "runtime/threads.h"

using namespace maskedncm;

template <class T>
T take() {
  T value{};
  return std::fread(&value, sizeof(T), 1, stdin) ? value : T{};
}

std::string take_bytes() {
  std::string bytes(take<int64_t>(), 0);
  bytes.reserve(32);  // on the heap, where it is aligned and does not move
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stdin));
  return bytes;
}

int main() {
  const InstructionSet set = built_instruction_sets().back();
  for (std::string name; !(name = take_bytes()).empty();) {
    std::vector<Argument> arguments(take<int64_t>());
    std::vector<Parameter> types(arguments.size());
    std::vector<std::string> arrays(arguments.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      types[i].kind = char(take<int64_t>());
      types[i].bytes = int(take<int64_t>());
      arguments[i].integer = take<int64_t>();
      arguments[i].real = take<double>();
      arrays[i] = take_bytes();
      if (types[i].kind) arguments[i].data = arrays[i].data();
    }
    const Kernel* chosen = nullptr;
    for (const KernelList& file : set.files) {
      for (const Kernel* kernel = file.kernels; kernel < file.kernels + file.count; ++kernel) {
        bool fits = kernel->name == name && std::size_t(kernel->parameter_count) == types.size();
        for (std::size_t i = 0; fits && i < types.size(); ++i) {
          const Parameter& own = kernel->parameters[i];
          fits = !types[i].kind || (own.kind == types[i].kind && own.bytes == types[i].bytes);
        }
        if (fits && !chosen) chosen = kernel;
      }
    }
    if (!chosen) return 1;
    std::vector<std::vector<const char*>> starts(arguments.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (chosen->parameters[i].role != Parameter::kLines) continue;
      Argument& own = arguments[i];
      own.lines = int64_t(own.real);
      own.integer /= own.lines;
      for (int64_t line = 0; line < own.lines; ++line) {
        starts[i].push_back(arrays[i].data() + line * own.integer * types[i].bytes);
      }
      own.data = starts[i].data();
    }
    const KernelScope scope(2);
    chosen->run(arguments.data());
    for (const std::string& array : arrays) std::fwrite(array.data(), 1, array.size(), stdout);
  }
}
