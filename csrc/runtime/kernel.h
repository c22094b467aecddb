// How a plain C++ function becomes a kernel that Python can call.
//
// A kernel takes In<T> and Out<T> (contiguous arrays; None arrives empty), Lines<T> (a list of
// arrays), int64_t, double and bool, and returns nothing or a number. The module checks each
// array's type and contiguity from the signature. The kernel checks sizes and index ranges with
// require(). A file ends with
//
//   MASKEDNCM_EXPORT(kernel<scale<float>>("scale"), kernel<scale<double>>("scale"))
//
// inside namespace maskedncm::MASKEDNCM_ISA. Kernels that share a name are told apart by type.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace maskedncm {

using std::int64_t;

template <class T>
struct Span {
  T* data = nullptr;
  int64_t size = 0;

  T& operator[](int64_t index) const { return data[index]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
  bool empty() const { return size == 0; }
};

template <class T>
using In = Span<const T>;
template <class T>
using Out = Span<T>;

// Arrays of one length, each read where it lies.
template <class T>
struct Lines {
  const void* const* starts;
  int64_t count, length;

  const T* operator[](int64_t line) const { return static_cast<const T*>(starts[line]); }
};

// Reaches Python as a ValueError.
inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

// The number of elements in an array of this shape.
inline int64_t elements(std::initializer_list<int64_t> shape) {
  int64_t product = 1;
  for (int64_t extent : shape) {
    require(extent >= 0 && !__builtin_mul_overflow(product, extent, &product),
            "a size is negative or too large");
  }
  return product;
}

template <class T>
void require_indices(Span<T> indices, int64_t limit, const char* message) {
  bool valid = true;
  for (int64_t index : indices) valid &= index >= 0 && index < limit;
  require(valid, message);
}

// Offsets into a list of `total` items: they start at 0, never fall, and end at `total`.
template <class T>
void require_offsets(Span<T> offsets, int64_t total, const char* message) {
  bool valid = !offsets.empty() && offsets[0] == 0 && offsets[offsets.size - 1] == total;
  for (int64_t i = 1; i < offsets.size; ++i) valid &= offsets[i - 1] <= offsets[i];
  require(valid, message);
}

struct Parameter {
  enum Role : char { kScalar, kInput, kOutput, kLines };
  Role role;
  char kind;  // as in NumPy: 'b', 'i', 'u' or 'f'
  int bytes;
};

struct Argument {
  void* data = nullptr;
  int64_t integer = 0;  // an array's size, a line's length, or a whole number
  double real = 0;
  int64_t lines = 0;  // how many pointers `data` leads to
};

struct Kernel {
  const char* name;
  const Parameter* parameters;
  int parameter_count;
  double (*run)(const Argument*);
};

struct KernelList {
  const Kernel* kernels;
  int count;
};

namespace binding {

template <class T>
constexpr char kKind = std::is_same_v<T, bool>       ? 'b'
                       : std::is_floating_point_v<T> ? 'f'
                       : std::is_signed_v<T>         ? 'i'
                                                     : 'u';

template <class T>
struct Conversion {
  static_assert(std::is_same_v<T, int64_t> || std::is_same_v<T, double> || std::is_same_v<T, bool>);
  static constexpr Parameter parameter{Parameter::kScalar, kKind<T>, sizeof(T)};
  static T from(const Argument& argument) {
    return kKind<T> == 'f' ? T(argument.real) : T(argument.integer);
  }
};

template <class T>
struct Conversion<Span<T>> {
  static constexpr Parameter parameter{std::is_const_v<T> ? Parameter::kInput : Parameter::kOutput,
                                       kKind<std::remove_const_t<T>>, sizeof(T)};
  static Span<T> from(const Argument& argument) {
    return {static_cast<T*>(argument.data), argument.integer};
  }
};

template <class T>
struct Conversion<Lines<T>> {
  static constexpr Parameter parameter{Parameter::kLines, kKind<T>, sizeof(T)};
  static Lines<T> from(const Argument& argument) {
    return {static_cast<const void* const*>(argument.data), argument.lines, argument.integer};
  }
};

template <auto function>
struct Signature;

template <class Result, class... Types, Result (*function)(Types...)>
struct Signature<function> {
  static constexpr Parameter parameters[] = {Conversion<Types>::parameter...};
  static constexpr int count = sizeof...(Types);

  template <std::size_t... index>
  static double unpack(const Argument* arguments, std::index_sequence<index...>) {
    if constexpr (std::is_void_v<Result>) {
      function(Conversion<Types>::from(arguments[index])...);
      return 0;
    } else {
      return double(function(Conversion<Types>::from(arguments[index])...));
    }
  }
  static double run(const Argument* arguments) {
    return unpack(arguments, std::index_sequence_for<Types...>{});
  }
};

}  // namespace binding

template <auto function>
constexpr Kernel kernel(const char* name) {
  using Signature = binding::Signature<function>;
  return {name, Signature::parameters, Signature::count, Signature::run};
}

}  // namespace maskedncm

// The build defines MASKEDNCM_KERNELS as a name of the file's own.
#define MASKEDNCM_EXPORT(...)                          \
  static constexpr Kernel kExported[] = {__VA_ARGS__}; \
  extern const KernelList MASKEDNCM_KERNELS{kExported, sizeof(kExported) / sizeof(Kernel)};
