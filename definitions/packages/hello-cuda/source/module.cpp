#include <Python.h>

#include "silu.h"

static bool to_floats(PyObject* list, std::vector<float>& floats) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
    floats.push_back(PyFloat_AsDouble(PyList_GET_ITEM(list, i)));
    if (PyErr_Occurred()) return false;
  }
  return true;
}

static PyObject* launch(std::vector<float>& values, const std::vector<float>* gradients) {
  if (const char* error = run_silu(values, gradients)) {
    return PyErr_Format(PyExc_RuntimeError, "CUDA error: %s", error);
  }
  PyObject* result = PyList_New(values.size());
  for (size_t i = 0; result && i < values.size(); i++) {
    PyList_SET_ITEM(result, i, PyFloat_FromDouble(values[i]));
  }
  return result;
}

static PyObject* silu(PyObject*, PyObject* arguments) {
  PyObject* list;
  std::vector<float> values;
  if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &list) || !to_floats(list, values)) return nullptr;
  return launch(values, nullptr);
}

static PyObject* silu_backward(PyObject*, PyObject* arguments) {
  PyObject *first, *second;
  std::vector<float> values, gradients;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &first, &PyList_Type, &second) ||
      !to_floats(first, values) || !to_floats(second, gradients)) {
    return nullptr;
  }
  if (values.size() != gradients.size()) return PyErr_Format(PyExc_ValueError, "the lists differ in length");
  return launch(values, &gradients);
}

static PyObject* targets(PyObject*, PyObject*) {
  std::vector<int> found = compiled_targets();
  PyObject* result = PyList_New(found.size());
  for (size_t i = 0; result && i < found.size(); i++) {
    PyList_SET_ITEM(result, i, PyUnicode_FromFormat("sm_%d", found[i] / 10));
  }
  return result;
}

static PyMethodDef methods[] = {
    {"silu", silu, METH_VARARGS, "silu(values): computed on the GPU."},
    {"silu_backward", silu_backward, METH_VARARGS, "silu_backward(values, gradients): computed on the GPU."},
    {"targets", targets, METH_NOARGS, "The GPUs that this library was compiled for."},
    {},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "hello_cuda", nullptr, 0, methods};

PyMODINIT_FUNC PyInit_hello_cuda() { return PyModuleDef_Init(&module); }
