// How a __global__ function becomes a kernel that Python can launch.
//
// A kernel is a template on float or double. It takes numbers, pointers, and structs whose fields
// are eight bytes apart, which Python passes field by field. It runs on a one-dimensional grid and
// has only dynamic shared memory. maskedncm_fast/ops/_cuda checks its sizes and chooses its launch
// geometry. MASKEDNCM_KERNEL(name) lists both of its forms.
//
// Nothing here needs nvcc: tests/emulator compiles the same files with g++.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

namespace maskedncm::cuda {

using std::int64_t;

#ifdef __CUDACC__
template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}
#endif

// Python packs each number or pointer into the low end of eight bytes.
using Slot = std::uint64_t;
constexpr int kMostSlots = 64;

// A number's letter in Python's `struct` module, and its capital for a pointer to one.
template <class T>
constexpr char kLetter = std::is_same_v<T, float>     ? 'f'
                         : std::is_same_v<T, double>  ? 'd'
                         : std::is_same_v<T, int>     ? 'i'
                         : std::is_same_v<T, int64_t> ? 'q'
                         : std::is_same_v<T, bool>    ? 'b'
                                                      : 0;
template <class T>
constexpr char kLetter<T*> = kLetter<std::remove_const_t<T>> - 'a' + 'A';

template <class T>
constexpr int kSlots = (sizeof(T) + sizeof(Slot) - 1) / sizeof(Slot);

class Kernel {
 public:
  static inline const Kernel* first = nullptr;
  const Kernel* next;
  const char* name;
  void (*function)();
  void (*call_on_host)(const Kernel&, const Slot*) = nullptr;
  char signature[kMostSlots + 1] = {};
  int argument_count = 0, slot_count = 0, first_slots[kMostSlots] = {};

  template <class... Types>
  Kernel(const char* name, void (*entry)(Types...))
      : next(first), name(name), function(reinterpret_cast<void (*)()>(entry)) {
    static_assert((kSlots<Types> + ...) <= kMostSlots);
    (describe<Types>(std::make_index_sequence<kSlots<Types>>{}), ...);
    first = this;
#ifndef __CUDACC__
    call_on_host = [](const Kernel& self, const Slot* slots) {
      self.unpack<Types...>(slots, std::index_sequence_for<Types...>{});
    };
#endif
  }

  static const Kernel* named(const char* name) {
    const Kernel* kernel = first;
    while (kernel && std::strcmp(kernel->name, name) != 0) kernel = kernel->next;
    return kernel;
  }

 private:
  // Notes the type of whatever it is used to initialise.
  struct Probe {
    char* letter;

    template <class T, class = std::enable_if_t<(kLetter<T> >= 'A')>>
    operator T() const {
      *letter = kLetter<T>;
      return T{};
    }
  };

  template <class T, std::size_t... field>
  void describe(std::index_sequence<field...>) {
    [[maybe_unused]] const T probed{Probe{signature + slot_count + field}...};
    first_slots[argument_count++] = slot_count;
    slot_count += kSlots<T>;
  }

  template <class T>
  static T read(const Slot* slots) {
    T value;
    std::memcpy(static_cast<void*>(&value), slots, sizeof(T));
    return value;
  }

  template <class... Types, std::size_t... index>
  void unpack(const Slot* slots, std::index_sequence<index...>) const {
    reinterpret_cast<void (*)(Types...)>(function)(read<Types>(slots + first_slots[index])...);
  }
};

}  // namespace maskedncm::cuda

#define MASKEDNCM_KERNEL(name)                                    \
  static const Kernel name##_float(#name "<float>", name<float>); \
  static const Kernel name##_double(#name "<double>", name<double>)
