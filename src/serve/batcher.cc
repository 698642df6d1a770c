#include "serve/batcher.h"

#include <algorithm>
#include <cstring>

#include "serve/messages.h"

namespace doppio::serve {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(50);

// Whether a row is whole bytes, which can be copied.
bool is_plain(DType dtype) {
  return dtype != DOPPIO_UNDEFINED && dtype != DOPPIO_STRING && dtype <= DOPPIO_BFLOAT16;
}

// Zero if the inputs disagree.
int64_t rows_of(const Tensors& inputs) {
  int64_t rows = 0;
  for (const auto& [name, tensor] : inputs) {
    const Shape shape = tensor.shape();
    if (tensor.size() == 0 || shape.empty() || !is_plain(tensor.dtype())) return 0;
    if (rows != 0 && shape[0] != rows) return 0;
    rows = shape[0];
  }
  return rows;
}

// It allocates nothing, so it cannot fail while the queue is being changed.
bool have_like_rows(const Tensors::Entry& first, const Tensors::Entry& second) {
  const auto row_shape = [](const Tensor& tensor) {
    const int64_t* shape = doppio_tensor_shape(tensor.handle());
    return std::pair(shape + 1, shape + doppio_tensor_rank(tensor.handle()));
  };
  const auto [begin, end] = row_shape(first.tensor);
  const auto [other_begin, other_end] = row_shape(second.tensor);
  return first.name == second.name && first.tensor.dtype() == second.tensor.dtype() &&
         std::equal(begin, end, other_begin, other_end);
}

Tensor with_rows(const Tensor& model, int64_t rows) {
  Shape shape = model.shape();
  shape[0] = rows;
  return Tensor::zeros(model.dtype(), shape);
}

}  // namespace

std::string find_batch_axis(const Model& model, const std::string& wanted) {
  // Its range is over the whole batch, so one client's numbers would change another's.
  for (const OperatorUse* use : model.operators()) {
    if (std::string_view(use->name) == "DynamicQuantizeLinear") return "";
  }
  std::vector<const Port*> ports = model.inputs();
  for (const Port* output : model.outputs()) ports.push_back(output);

  std::string axis;
  for (const Port* port : ports) {
    if (port->rank < 1 || port->shape[0] >= 0 || !is_plain(port->dtype)) return "";
    if (port != ports[0] && axis != port->dim_names[0]) return "";
    axis = port->dim_names[0];
  }
  const bool is_meant = wanted.empty() ? strcasestr(axis.c_str(), "batch") != nullptr : axis == wanted;
  return is_meant ? axis : "";
}

// It lives on its caller's stack, and the caller waits until it is done.
struct Batcher::Job {
  const Tensors& inputs;
  const std::function<bool()>& has_left;
  int64_t rows = rows_of(inputs);
  Tensors outputs = {};
  std::exception_ptr failure = nullptr;
  bool is_done = false;

  bool can_join(const Job& other) const {
    return rows > 0 && other.rows > 0 &&
           std::equal(inputs.begin(), inputs.end(), other.inputs.begin(), other.inputs.end(), have_like_rows);
  }
};

Batcher::Counts Batcher::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

std::vector<Tensors> Batcher::run(const std::vector<Tensors>& inputs, const std::function<bool()>& has_left) {
  std::list<Job> jobs;
  Jobs queued;
  for (const Tensors& set : inputs) queued.push_back(&jobs.emplace_back(Job{set, has_left}));
  const auto withdraw = [&](Job* job) { return job->is_done = &job->has_left == &has_left; };

  std::unique_lock lock(mutex_);
  waiting_.splice(waiting_.end(), queued);
  while (!std::all_of(jobs.begin(), jobs.end(), [](const Job& job) { return job.is_done; })) {
    if (is_running_) {
      run_ended_.wait_for(lock, kPollInterval);
    } else {
      run_batch(lock);
    }
    if (has_left()) waiting_.remove_if(withdraw);
  }
  lock.unlock();

  if (has_left()) throw client_left();
  std::vector<Tensors> outputs;
  for (Job& job : jobs) {
    if (job.failure) std::rethrow_exception(job.failure);
    outputs.push_back(std::move(job.outputs));
  }
  return outputs;
}

// The oldest job, and those that fit with it.
Batcher::Jobs Batcher::take_batch() {
  Jobs batch;
  int64_t rows = 0;
  for (auto next = waiting_.begin(); next != waiting_.end() && rows < most_rows_;) {
    const auto job = next++;
    if (!batch.empty() && (rows + (*job)->rows > most_rows_ || !batch.front()->can_join(**job))) continue;
    rows += (*job)->rows;
    batch.splice(batch.end(), waiting_, job);
  }
  return batch;
}

void Batcher::run_batch(std::unique_lock<std::mutex>& lock) {
  const Jobs batch = take_batch();
  is_running_ = true;
  lock.unlock();

  // One client's bad input must not fail the others', so after a failure each runs alone.
  const bool is_joined = batch.size() > 1 && try_together(batch);
  for (Job* job : batch) {
    try {
      if (!is_joined) job->outputs = model_.run(job->inputs, {.cancelled = job->has_left});
    } catch (...) {
      job->failure = std::current_exception();
    }
  }

  lock.lock();
  for (Job* job : batch) job->is_done = true;
  counts_.runs += is_joined ? 1 : batch.size();
  counts_.inputs += batch.size();
  is_running_ = false;
  run_ended_.notify_all();
}

bool Batcher::try_together(const Jobs& batch) noexcept try {
  int64_t rows = 0;
  for (const Job* job : batch) rows += job->rows;

  Tensors inputs;
  for (const auto& [name, first] : batch.front()->inputs) {
    const Tensor joined = with_rows(first, rows);
    auto* next = static_cast<char*>(joined.bytes());
    for (const Job* job : batch) {
      const Tensor& part = job->inputs[inputs.size()];
      next = std::copy_n(static_cast<const char*>(part.bytes()), part.byte_count(), next);
    }
    inputs.add(name, joined);
  }

  const auto have_all_left = [&] {
    return std::all_of(batch.begin(), batch.end(), [](const Job* job) { return job->has_left(); });
  };
  for (const auto& [name, joined] : model_.run(inputs, {.cancelled = have_all_left})) {
    if (joined.shape().at(0) != rows) return false;
    const auto* next = static_cast<const char*>(joined.bytes());
    for (Job* job : batch) {
      const Tensor part = with_rows(joined, job->rows);
      std::copy_n(next, part.byte_count(), static_cast<char*>(part.bytes()));
      next += part.byte_count();
      job->outputs.add(name, part);
    }
  }
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace doppio::serve
