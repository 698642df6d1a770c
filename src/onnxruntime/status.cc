#include "onnxruntime/status.h"

#include <doppio/error.hpp>

#include "onnxruntime/entry.h"

namespace doppio::ort {
namespace {

// For when another cannot be made. It is never deleted.
Status out_of_memory = {Code::kFail, "out of memory"};

Status* create_status(Code code, const char* message) noexcept {
  try {
    return new Status{code, message != nullptr ? message : ""};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

void release_status(Status* status) noexcept {
  if (status != &out_of_memory) delete status;
}

Code status_code(const Status* status) noexcept { return status != nullptr ? status->code : Code::kOk; }

const char* status_message(const Status* status) noexcept {
  return status != nullptr ? status->message.c_str() : "";
}

Code code_for(doppio_status status) {
  switch (status) {
    case DOPPIO_ERROR_INVALID_ARGUMENT:
      return Code::kInvalidArgument;
    case DOPPIO_ERROR_INVALID_FILE:
      return Code::kInvalidProtobuf;
    case DOPPIO_ERROR_UNSUPPORTED:
      return Code::kNotImplemented;
    case DOPPIO_ERROR_INTERNAL:
      return Code::kRuntimeException;
    default:
      return Code::kFail;
  }
}

}  // namespace

void reject(const std::string& message, Code code) { throw Failure(code, message); }

void refuse(const std::string& what) {
  reject(what + " is not implemented by doppio, which stands in for ONNX Runtime", Code::kNotImplemented);
}

void check_index(size_t index, size_t count) {
  if (index >= count)
    reject("index " + std::to_string(index) + " is out of range for a size of " + std::to_string(count));
}

Status* current_status() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return create_status(failure.code(), failure.what());
  } catch (const Error& error) {
    return create_status(code_for(error.status()), error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return create_status(Code::kRuntimeException, error.what());
  } catch (...) {
    return create_status(Code::kRuntimeException, "a callback threw an exception");
  }
}

void add_status_entries(Table& table) {
  table.add_plain("CreateStatus", create_status);
  table.add_plain("GetErrorCode", status_code);
  table.add_plain("GetErrorMessage", status_message);
  table.add_plain("ReleaseStatus", release_status);
}

}  // namespace doppio::ort
