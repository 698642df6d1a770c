// What the functions that train share.
#pragma once

#include <doppio/train.h>

#include "train/fit.h"

namespace doppio::api {

// Fills in the rest of the job from `given`, and runs it. The report is valid until this thread's next call.
const doppio_train_report* train_model(train::Job job, const doppio_train_options& given);

}  // namespace doppio::api
