#include <new>

#include "api/handles.h"
#include "core/file_ledger.h"
#include "formats/printable.h"

namespace doppio::api {
namespace {

static_assert(static_cast<int>(Fault::kInternal) == DOPPIO_ERROR_INTERNAL);

thread_local std::string last_error;

doppio_status record(Fault fault, const char* subject, const char* message) noexcept {
  try {
    last_error = printable(subject != nullptr ? text("{}: {}", subject, message) : message);
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // Short enough to need none.
  }
  return static_cast<doppio_status>(fault);
}

}  // namespace

doppio_status guard(FunctionRef<void()> body, const char* subject) noexcept {
  try {
    const FileLedger ledger(FileLedger::Scope::kThread);
    body();
    FileLedger::expect_inputs_unchanged();
    return DOPPIO_OK;
  } catch (const Error& error) {
    return record(error.fault(), subject, error.what());
  } catch (const std::bad_alloc&) {
    return record(Fault::kLimit, subject, "out of memory");
  } catch (const std::length_error&) {
    return record(Fault::kLimit, subject, "out of memory");
  } catch (const std::exception& error) {
    return record(Fault::kInternal, subject, error.what());
  } catch (...) {
    return record(Fault::kInternal, subject, "a callback threw an exception");
  }
}

}  // namespace doppio::api

const char* doppio_last_error() { return doppio::api::last_error.c_str(); }
