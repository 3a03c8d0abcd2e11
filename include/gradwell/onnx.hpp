// Loads, runs, trains and saves ONNX models. It needs protozero's headers, and what io.hpp needs.
#pragma once

#include "gradwell/gradwell.hpp"
#include "gradwell/onnx/model.hpp"
#ifndef GRADWELL_ONNX_PRECOMPILED
#include "gradwell/onnx/loaded_session.hpp"
#endif
