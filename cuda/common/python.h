// Lets Python call a binding's function directly. The dispatcher would take a sixth of a small call.
//
// The few names that this needs of Python's stable ABI are declared here, so that a build needs no Python.h.
#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <memory>
#include <stdexcept>
#include <tuple>

using PyObject = struct _object;

extern "C" {
extern PyObject _Py_NoneStruct, *PyExc_ValueError;
void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* PyErr_Occurred();
void PyErr_SetString(PyObject*, const char*);
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
double PyFloat_AsDouble(PyObject*);
PyObject* PyList_New(ptrdiff_t);
int PyList_SetItem(PyObject*, ptrdiff_t, PyObject*);
long long PyLong_AsLongLong(PyObject*);
PyObject* PyObject_GetAttr(PyObject*, PyObject*);
PyObject* PyUnicode_InternFromString(const char*);
}

// From libtorch_python.
PyObject* THPVariable_Wrap(const at::TensorBase&);
namespace torch {
void translate_exception_to_python(const std::exception_ptr&);
}

namespace workbench::python {

struct AlreadyRaised {};

template <typename T>
T checked(T value) {
  if (PyErr_Occurred() != nullptr) throw AlreadyRaised{};
  return value;
}

template <typename T>
T from_python(PyObject* object) {
  if constexpr (std::is_floating_point_v<T>) {
    return checked(PyFloat_AsDouble(object));
  } else if constexpr (std::is_integral_v<T>) {
    return checked(PyLong_AsLongLong(object));
  } else if constexpr (std::is_same_v<T, at::Tensor>) {
    static PyObject* const name = PyUnicode_InternFromString("_cdata");  // the address of its TensorImpl
    PyObject* const number = checked(PyObject_GetAttr(object, name));
    auto* const impl = reinterpret_cast<c10::TensorImpl*>(PyLong_AsLongLong(number));
    Py_DecRef(number);
    return T(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(checked(impl)));
  } else {
    return object == &_Py_NoneStruct ? T() : from_python<typename T::value_type>(object);
  }
}

inline PyObject* to_python(const std::vector<at::Tensor>& tensors) {
  PyObject* const list = checked(PyList_New(tensors.size()));
  for (size_t i = 0; i < tensors.size(); ++i) PyList_SetItem(list, i, THPVariable_Wrap(tensors[i]));
  return list;
}

// Other threads may run meanwhile, as a launch waits if the GPU is far behind.
template <typename Function, typename Arguments>
auto call_without_gil(Function function, const Arguments& arguments) {
  const std::unique_ptr<void, void (*)(void*)> released(PyEval_SaveThread(), PyEval_RestoreThread);
  return std::apply(function, arguments);
}

template <typename Result, typename... Parameters>
PyObject* call(Result (*function)(Parameters...), PyObject* const* given, size_t count) {
  try {
    TORCH_CHECK_TYPE(count == sizeof...(Parameters), "it takes ", sizeof...(Parameters), " arguments");
    const std::tuple<std::decay_t<Parameters>...> arguments{
        from_python<std::decay_t<Parameters>>(*given++)...};
    if constexpr (std::is_void_v<Result>) {
      call_without_gil(function, arguments);
      Py_IncRef(&_Py_NoneStruct);
      return &_Py_NoneStruct;
    } else {
      return to_python(call_without_gil(function, arguments));
    }
  } catch (const AlreadyRaised&) {
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (...) {
    torch::translate_exception_to_python(std::current_exception());
  }
  return nullptr;
}

// The address of a PyMethodDef, of which workbench/building/extension.py makes a function.
template <auto kFunction>
int64_t method_of() {
  constexpr int kFastCall = 0x80;
  static const struct {
    const char* name;
    PyObject* (*function)(PyObject*, PyObject* const*, ptrdiff_t);
    int flags = kFastCall;
    const char* documentation = nullptr;
  } method{"launch",
           [](PyObject*, PyObject* const* given, ptrdiff_t count) { return call(kFunction, given, count); }};
  return reinterpret_cast<int64_t>(&method);
}

}  // namespace workbench::python
