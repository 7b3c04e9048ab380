// Stands in for pybind11, as far as `m.def` of functions goes. The real one takes longer to compile than all
// the rest of an extension. A class, or an argument of another type, fails here and is built with the real
// one.
#pragma once

#include <Python.h>

#include "conversions.h"

namespace torch {

void translate_exception_to_python(const std::exception_ptr&);

template <typename Function>
Function wrap_pybind_function(Function function) {
  return function;  // every function's exceptions are translated
}

}  // namespace torch

namespace pybind11 __attribute__((visibility("hidden"))) {
  inline namespace narrow {

  struct arg {
    std::string name;
    PyObject* fallback = nullptr;  // its default value

    explicit arg(std::string name) : name(std::move(name)) {}
    template <typename T>
    arg& operator=(T value) {
      fallback = Conversion<T>::to_python(value);
      return *this;
    }
  };

  // The lock is kept, which no kernel can tell.
  struct gil_scoped_release {};
  template <typename>
  struct call_guard {};

  class Overload {
   public:
    virtual ~Overload() = default;

    // False if the arguments do not fit it.
    bool call(PyObject* const* given, size_t count, PyObject* names, PyObject*& result) const {
      if (!names && count == parameters.size()) return convert_and_call(given, result);
      if (count > parameters.size()) return false;
      std::vector<PyObject*> values(given, given + count);
      const Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
      Py_ssize_t used = 0;
      for (size_t index = count; index < parameters.size(); ++index) {
        PyObject* value = parameters[index].fallback;
        for (Py_ssize_t i = 0; i < named; ++i) {
          if (parameters[index].name == PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, i)))
            value = given[count + i], ++used;
        }
        if (!value) return false;
        values.push_back(value);
      }
      return used == named && convert_and_call(values.data(), result);
    }

    void annotate(const arg& parameter) { parameters.push_back(parameter); }
    void annotate(const char*) {}
    void annotate(call_guard<gil_scoped_release>) {}

    // Names the parameters that have no name, and gives the signature as pybind11 writes it.
    std::string finish(const std::vector<std::string>& types, const std::string& result) {
      std::string text;
      for (size_t i = 0; i < types.size(); ++i) {
        if (i == parameters.size()) parameters.emplace_back("arg" + std::to_string(i));
        text +=
            (i ? ", " : "") + parameters[i].name + ": " + types[i] + (parameters[i].fallback ? " = ..." : "");
      }
      return "(" + text + ") -> " + result;
    }

   private:
    virtual bool convert_and_call(PyObject* const* values, PyObject*& result) const = 0;

    std::vector<arg> parameters;
  };

  template <typename Callable, typename Result, typename... Parameters>
  class TypedOverload : public Overload {
   public:
    explicit TypedOverload(Callable callable) : callable_(callable) {}

    std::string finish() {
      return Overload::finish({Conversion<std::decay_t<Parameters>>::name()...},
                              Conversion<std::decay_t<Result>>::name());
    }

   private:
    bool convert_and_call(PyObject* const* values, PyObject*& result) const override {
      return convert_and_call(values, result, std::index_sequence_for<Parameters...>());
    }

    template <size_t... I>
    bool convert_and_call(PyObject* const* values, PyObject*& result, std::index_sequence<I...>) const {
      std::tuple<typename Conversion<std::decay_t<Parameters>>::Held...> held;
      if (!(Conversion<std::decay_t<Parameters>>::from_python(values[I], std::get<I>(held)) && ...))
        return false;
      if constexpr (std::is_void_v<Result>) {
        callable_(std::get<I>(held)...);
        result = Py_NewRef(Py_None);
      } else {
        result = Conversion<std::decay_t<Result>>::to_python(callable_(std::get<I>(held)...));
      }
      return true;
    }

    Callable callable_;
  };

  // A name in the module. It lives as long as the process.
  struct Function {
    std::string name, signatures;
    std::vector<const Overload*> overloads;
    PyMethodDef definition;

    static PyObject* call(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject* names) {
      const auto& function = *static_cast<const Function*>(PyCapsule_GetPointer(self, nullptr));
      try {
        for (const Overload* overload : function.overloads) {
          if (PyObject* result; overload->call(given, count, names, result)) return result;
          PyErr_Clear();
        }
      } catch (const std::invalid_argument& error) {
        return PyErr_Format(PyExc_ValueError, "%s", error.what());
      } catch (...) {
        return torch::translate_exception_to_python(std::current_exception()), nullptr;
      }
      return PyErr_Format(PyExc_TypeError, "%s(): incompatible function arguments. It takes:\n%s",
                          function.name.c_str(), function.signatures.c_str());
    }
  };

  class module_ {
   public:
    explicit module_(PyObject* module) : module_object_(module) {}

    template <typename Result, typename... Parameters, typename... Extras>
    module_& def(const char* name, Result (*function)(Parameters...), const Extras&... extras) {
      auto* overload = new TypedOverload<decltype(function), Result, Parameters...>(function);
      (overload->annotate(extras), ...);
      return add(name, overload, overload->finish());
    }

    // A lambda that captures nothing.
    template <typename Lambda, typename = std::enable_if_t<std::is_class_v<Lambda>>, typename... Extras>
    module_& def(const char* name, Lambda lambda, const Extras&... extras) {
      return def(name, +lambda, extras...);
    }

    std::string& doc() { return doc_; }

   private:
    module_& add(const std::string& name, const Overload* overload, const std::string& signature) {
      Function* function = nullptr;
      for (Function* each : functions_) function = each->name == name ? each : function;
      if (function) {
        function->signatures = name + "(*args, **kwargs)\n" + function->signatures + "\n" + name + signature;
      } else {
        function = functions_.emplace_back(new Function{name, name + signature});
        const auto call = reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Function::call));
        function->definition = {function->name.c_str(), call, METH_FASTCALL | METH_KEYWORDS};
        PyObject* self = PyCapsule_New(function, nullptr, nullptr);
        PyModule_AddObject(module_object_, name.c_str(), PyCFunction_New(&function->definition, self));
      }
      function->overloads.push_back(overload);
      function->definition.ml_doc = function->signatures.c_str();
      return *this;
    }

    PyObject* module_object_;
    std::vector<Function*> functions_;
    std::string doc_;
  };

  using module = module_;

  }  // namespace narrow
}  // namespace pybind11

namespace py = pybind11;

#define PYBIND11_MODULE(name, variable)                                                        \
  static void fill_module(pybind11::module_&);                                                 \
  PyMODINIT_FUNC C10_CONCATENATE(PyInit_, name)() {                                            \
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, C10_STRINGIZE(name), nullptr, -1}; \
    PyObject* object = PyModule_Create(&definition);                                           \
    pybind11::module_ filled(object);                                                          \
    fill_module(filled);                                                                       \
    return object;                                                                             \
  }                                                                                            \
  void fill_module(pybind11::module_& variable)
