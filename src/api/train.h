// What the functions that train share.
#pragma once

#include <doppio/train.h>

#include "core/fork.h"
#include "train/fit.h"

struct doppio_ranks {
  doppio::parallel::Ranks value;
  doppio::ProcessMark process = {};
};

namespace doppio::api {

// Of a machine's ranks, each gets a GPU of its own and a share of the cores, unless `given` has chosen. The
// result's device points into `device`.
doppio_model_options place_rank(doppio_model_options given, const parallel::Seat& seat, std::string& device);

// Fills in the rest of the job from `given`, and runs it. The report is valid until this thread's next call.
const doppio_train_report* train_model(train::Job job, const doppio_train_options& given);

}  // namespace doppio::api
