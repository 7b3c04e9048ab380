// The types that the stand-in for pybind11 passes to and from Python. Each takes what the real one takes.
#pragma once

#include <ATen/core/Tensor.h>
#include <Python.h>

#include <limits>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

// From libtorch_python.
extern PyObject* THPVariableClass;
PyObject* THPVariable_Wrap(const at::TensorBase&);

namespace pybind11 __attribute__((visibility("hidden"))) {
  inline namespace narrow {

  // `Held` keeps an argument during the call. `from_python` returns false if the object is not of this type.
  template <typename T, typename = void>
  struct Conversion;

  template <>
  struct Conversion<void> {
    static std::string name() { return "None"; }
  };

  template <>
  struct Conversion<std::nullopt_t> {
    static PyObject* to_python(std::nullopt_t) { return Py_NewRef(Py_None); }
  };
  inline std::nullopt_t none() { return std::nullopt; }

  template <>
  struct Conversion<at::Tensor> {
    using Held = at::Tensor;
    static std::string name() { return "torch.Tensor"; }
    static PyObject* to_python(const at::Tensor& tensor) { return THPVariable_Wrap(tensor); }
    static bool from_python(PyObject* object, Held& tensor) {
      if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass))) return false;
      // The getter of `_cdata`, as the object's layout differs between versions.
      static PyObject* const getter = PyObject_GetAttrString(THPVariableClass, "_cdata");
      PyObject* address = Py_TYPE(getter)->tp_descr_get(getter, object, THPVariableClass);
      if (!address) return false;
      using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
      tensor = at::Tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address))));
      Py_DECREF(address);
      return true;
    }
  };

  template <>
  struct Conversion<bool> {
    using Held = bool;
    static std::string name() { return "bool"; }
    static PyObject* to_python(bool value) { return PyBool_FromLong(value); }
    static bool from_python(PyObject* object, Held& value) {
      const PyNumberMethods* number = Py_TYPE(object)->tp_as_number;
      const int truth = number && number->nb_bool ? number->nb_bool(object) : -1;
      return value = truth > 0, truth >= 0;
    }
  };

  template <typename T>
  struct Conversion<T, std::enable_if_t<std::is_integral_v<T> && (sizeof(T) > 1)>> {
    using Held = T;
    static std::string name() { return "int"; }
    static PyObject* to_python(T value) {
      return std::is_signed_v<T> ? PyLong_FromLongLong(value) : PyLong_FromUnsignedLongLong(value);
    }
    static bool from_python(PyObject* object, Held& value) {
      PyObject* whole = PyFloat_Check(object) || !PyNumber_Check(object) ? nullptr : PyNumber_Long(object);
      if (!whole) return false;
      using Wide = std::conditional_t<std::is_signed_v<T>, long long, unsigned long long>;
      const Wide wide =
          std::is_signed_v<T> ? Wide(PyLong_AsLongLong(whole)) : PyLong_AsUnsignedLongLong(whole);
      Py_DECREF(whole);
      return value = wide, !PyErr_Occurred() && value == wide;
    }
  };

  template <typename T>
  struct Conversion<T, std::enable_if_t<std::is_floating_point_v<T>>> {
    using Held = T;
    static std::string name() { return "float"; }
    static PyObject* to_python(T value) { return PyFloat_FromDouble(value); }
    static bool from_python(PyObject* object, Held& value) {
      return value = PyFloat_AsDouble(object), !PyErr_Occurred();
    }
  };

  template <>
  struct Conversion<std::string> {
    using Held = std::string;
    static std::string name() { return "str"; }
    static PyObject* to_python(const Held& text) {
      return PyUnicode_FromStringAndSize(text.data(), text.size());
    }
    static bool from_python(PyObject* object, Held& text) {
      Py_ssize_t size;
      const char* start = PyUnicode_AsUTF8AndSize(object, &size);
      return start && (text.assign(start, size), true);
    }
  };

  template <typename T>
  struct Conversion<std::optional<T>> {
    using Held = std::optional<T>;
    static std::string name() { return Conversion<T>::name() + " | None"; }
    static PyObject* to_python(const Held& value) {
      return value ? Conversion<T>::to_python(*value) : Py_NewRef(Py_None);
    }
    static bool from_python(PyObject* object, Held& value) {
      return object == Py_None || Conversion<T>::from_python(object, value.emplace());
    }
  };

  template <typename T>
  struct Conversion<std::vector<T>> {
    using Held = std::vector<T>;
    static std::string name() { return "list[" + Conversion<T>::name() + "]"; }
    static PyObject* to_python(const Held& values) {
      PyObject* list = PyList_New(values.size());
      for (size_t i = 0; i < values.size(); ++i)
        PyList_SET_ITEM(list, i, Conversion<T>::to_python(values[i]));
      return list;
    }
    static bool from_python(PyObject* object, Held& values) {
      PyObject* items =
          PySequence_Check(object) && !PyUnicode_Check(object) ? PySequence_Tuple(object) : nullptr;
      if (!items) return false;
      bool fits = true;
      for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(items); ++i) {
        fits = Conversion<T>::from_python(PyTuple_GET_ITEM(items, i), values.emplace_back());
      }
      Py_DECREF(items);
      return fits;
    }
  };

  template <>
  struct Conversion<at::IntArrayRef> : Conversion<std::vector<int64_t>> {
    static PyObject* to_python(at::IntArrayRef) = delete;  // torch makes a tuple of it
  };

  // As results only.
  template <typename... T>
  struct Conversion<std::tuple<T...>> {
    static std::string name() { return "tuple"; }
    static PyObject* to_python(const std::tuple<T...>& values) {
      PyObject* tuple = PyTuple_New(sizeof...(T));
      Py_ssize_t next = 0;
      const auto put = [&](const T&... each) {
        (PyTuple_SetItem(tuple, next++, Conversion<T>::to_python(each)), ...);
      };
      return std::apply(put, values), tuple;
    }
  };
  template <typename A, typename B>
  struct Conversion<std::pair<A, B>> : Conversion<std::tuple<A, B>> {};

  }  // namespace narrow
}  // namespace pybind11
