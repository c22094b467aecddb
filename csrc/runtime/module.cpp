// The Python module: finds a kernel, checks its arguments' types and runs it without the GIL.
#include <pybind11/pybind11.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "runtime/registry.h"
#include "runtime/threads.h"

namespace py = pybind11;

namespace maskedncm {
namespace {

bool processor_runs([[maybe_unused]] const std::string& name) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                    __builtin_cpu_supports("popcnt");
  if (name == "avx2") return avx2;
  if (name == "avx512") {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#endif
  return true;
}

char kind_of(const char* format) {
  if (*format == '@' || *format == '=') ++format;
  if (format[0] == 0 || format[1] != 0) return 0;
  if (std::strchr("bhilq", *format)) return 'i';
  if (std::strchr("BHILQ", *format)) return 'u';
  if (std::strchr("fd", *format)) return 'f';
  return *format == '?' ? 'b' : 0;
}

// One argument's array, or those in its list, held until the call ends.
class Arrays {
 public:
  ~Arrays() {
    for (Py_buffer& view : views_) PyBuffer_Release(&view);
  }

  void hold(PyObject* value) {
    is_list_ = PyList_CheckExact(value);
    const auto items = is_list_ ? py::tuple(py::reinterpret_borrow<py::list>(value)) : py::tuple();
    views_.resize(is_list_ ? items.size() : PyObject_CheckBuffer(value));
    for (std::size_t i = 0; i < views_.size(); ++i) {
      PyObject* array = is_list_ ? items[i].ptr() : value;
      if (PyObject_GetBuffer(array, &views_[i], PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) PyErr_Clear();
      if (is_list_) starts_.push_back(views_[i].buf);
    }
  }

  bool convert(const Parameter& parameter, Argument& out) {
    if (views_.empty() || is_list_ != (parameter.role == Parameter::kLines)) return false;
    for (const Py_buffer& view : views_) {
      if (!view.obj || kind_of(view.format) != parameter.kind || view.itemsize != parameter.bytes ||
          (view.len && reinterpret_cast<std::uintptr_t>(view.buf) % parameter.bytes != 0) ||
          (parameter.role == Parameter::kOutput && view.readonly) || view.len != views_[0].len) {
        return false;
      }
    }
    out.data = is_list_ ? starts_.data() : views_[0].buf;
    out.integer = views_[0].len / parameter.bytes;
    out.lines = int64_t(starts_.size());
    return true;
  }

 private:
  bool is_list_ = false;
  std::vector<Py_buffer> views_;
  std::vector<void*> starts_;
};

bool convert(const Parameter& parameter, PyObject* value, Arrays& arrays, Argument& out) {
  out = {};
  if (parameter.role != Parameter::kScalar) {
    return value == Py_None || arrays.convert(parameter, out);
  }
  if (parameter.kind == 'f') {
    out.real = PyFloat_AsDouble(value);
  } else {
    out.integer = parameter.kind == 'b' ? PyObject_IsTrue(value) : PyLong_AsLongLong(value);
  }
  const bool failed = PyErr_Occurred();
  PyErr_Clear();
  return !failed;
}

// The kernels that share one name in one instruction set.
struct Overloads {
  std::vector<Kernel> kernels;

  double call(int threads, const py::tuple& values) const {
    std::vector<Arrays> arrays(values.size());
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i].hold(values[i].ptr());
    std::vector<Argument> arguments(values.size());
    int furthest = -1;
    for (const Kernel& kernel : kernels) {
      if (std::size_t(kernel.parameter_count) != values.size()) continue;
      int i = 0;
      while (i < kernel.parameter_count &&
             convert(kernel.parameters[i], values[i].ptr(), arrays[i], arguments[i])) {
        ++i;
      }
      if (i == kernel.parameter_count) {
        py::gil_scoped_release release;
        KernelScope scope(threads);
        return kernel.run(arguments.data());
      }
      furthest = std::max(furthest, i);
    }
    const std::string name = kernels[0].name;
    if (furthest < 0) throw py::type_error(name + " was given the wrong number of arguments");
    throw py::type_error("argument " + std::to_string(furthest) + " of " + name +
                         " has the wrong type, or is not contiguous, aligned and writable");
  }
};

// {instruction set: {kernel name: callable}} for the sets that this processor runs, oldest first.
py::dict runnable_kernels() {
  py::dict sets;
  for (const InstructionSet& set : built_instruction_sets()) {
    if (!processor_runs(set.name)) continue;
    std::map<std::string, Overloads> by_name;
    for (const KernelList& file : set.files) {
      for (int i = 0; i < file.count; ++i) {
        by_name[file.kernels[i].name].kernels.push_back(file.kernels[i]);
      }
    }
    py::dict kernels;
    for (const auto& [name, overloads] : by_name) kernels[name.c_str()] = overloads;
    sets[set.name] = kernels;
  }
  return sets;
}

}  // namespace
}  // namespace maskedncm

PYBIND11_MODULE(_cpu, module) {
  using namespace maskedncm;
  prepare_for_forks();
  py::class_<Overloads>(module, "Kernel", py::module_local()).def("__call__", &Overloads::call);
  module.def("runnable_kernels", runnable_kernels);
  module.def("default_thread_count", default_thread_count);
}
