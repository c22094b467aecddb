// The Python module: lists the kernels, and launches one on a stream. It links cudart statically,
// so it imports on a machine with no driver.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <cuda_runtime_api.h>

#include "cuda/kernel.cuh"

namespace maskedncm::cuda {
namespace {

constexpr int kDefaultSharedBytes = 48 << 10, kMostSharedBytes = 64 << 10;

PyObject* signatures(PyObject*, PyObject*) {
  PyObject* table = PyDict_New();
  for (const Kernel* kernel = Kernel::first; kernel && table; kernel = kernel->next) {
    PyObject* letters = PyUnicode_FromString(kernel->signature);
    if (!letters || PyDict_SetItemString(table, kernel->name, letters) != 0) Py_CLEAR(table);
    Py_XDECREF(letters);
  }
  return table;
}

cudaError_t enqueue(const Kernel& kernel, int device, cudaStream_t stream, int blocks, int threads,
                    int shared_bytes, Slot* slots) {
  const void* function = reinterpret_cast<const void*>(kernel.function);
  // The caller has made this torch's current device. That may not have bound the thread to its
  // context yet, and this copy of the runtime would then assume device 0.
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess && shared_bytes > kDefaultSharedBytes) {
    status = cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  kMostSharedBytes);
  }
  if (status != cudaSuccess) return status;
  void* arguments[kMostSlots];
  for (int i = 0; i < kernel.argument_count; ++i) arguments[i] = slots + kernel.first_slots[i];
  return cudaLaunchKernel(function, dim3(blocks), dim3(threads), arguments, shared_bytes, stream);
}

// launch(name, device, stream, blocks, threads, shared_bytes, slots) -> the error's text, or None.
PyObject* launch(PyObject*, PyObject* values) {
  const char *name, *packed;
  int device, blocks, threads, shared_bytes;
  unsigned long long stream;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(values, "siKiiiy#", &name, &device, &stream, &blocks, &threads,
                        &shared_bytes, &packed, &size)) {
    return nullptr;
  }
  const Kernel* kernel = Kernel::named(name);
  if (!kernel || std::size_t(size) != kernel->slot_count * sizeof(Slot)) {
    return PyErr_Format(PyExc_TypeError, "no kernel %s takes these arguments", name);
  }
  Slot slots[kMostSlots];
  std::memcpy(slots, packed, size);
  // A launch waits when the stream's queue is full.
  PyThreadState* thread = PyEval_SaveThread();
  const cudaError_t status = enqueue(*kernel, device, reinterpret_cast<cudaStream_t>(stream),
                                     blocks, threads, shared_bytes, slots);
  PyEval_RestoreThread(thread);
  if (status == cudaSuccess) Py_RETURN_NONE;
  cudaGetLastError();
  return PyUnicode_FromString(cudaGetErrorString(status));
}

PyMethodDef methods[] = {{"signatures", signatures, METH_NOARGS, nullptr},
                         {"launch", launch, METH_VARARGS, nullptr},
                         {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cuda", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace maskedncm::cuda

PyMODINIT_FUNC PyInit__cuda() { return PyModule_Create(&maskedncm::cuda::definition); }
