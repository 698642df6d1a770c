#include "runtime/session.h"

#include "core/file.h"
#include "graph/passes/passes.h"
#include "runtime/evaluate.h"

namespace doppio {
namespace {

std::shared_ptr<Graph> optimize(std::shared_ptr<Graph> graph, const Environment& environment) {
  const Folding folding = load_time_folding(environment);
  const bool is_fp32 = environment.options().precision == Precision::kFp32;
  const bool stays_narrow = environment.preferred().has_narrow_products() && !is_fp32;
  infer_graph(*graph, without_halves(without_weights(folding)));
  if (!stays_narrow) raise_precision(*graph, folding, is_fp32 ? Raising::kCastsToo : Raising::kOperators);
  if (!environment.options().reference) {
    arrange(*graph, folding);
    fuse_epilogues(*graph, folding);
  }
  if (stays_narrow) raise_precision(*graph, folding, Raising::kAroundProducts);
  environment.preferred().optimize(*graph, folding);
  if (!environment.options().reference) dequantize_weights(*graph, folding);
  return graph;
}

// A back end that computes on the host has threads of its own. Idle threads spin, so a second set would take
// half of its cores: what it leaves to the CPU runs on the calling thread.
Environment make_environment(ModelOptions options, Backends backends, Placement placement) {
  if (backends.preferred && backends.preferred->device() == nullptr) options.threads = 1;
  return {std::move(options), std::move(backends), std::move(placement)};
}

}  // namespace

// A context from the pool, for the length of a run.
class Session::Lease {
 public:
  explicit Lease(const Session& session) : session_(session) {
    {
      const std::lock_guard lock(session.mutex_);
      if (!session.idle_contexts_.empty()) {
        context_ = std::move(session.idle_contexts_.back());
        session.idle_contexts_.pop_back();
      }
    }
    if (!context_) context_ = std::make_unique<Context>(session.environment_);
    lists_ = &context_->push_lists();
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    context_->pop_lists();
    const std::lock_guard lock(session_.mutex_);
    try {
      session_.idle_contexts_.push_back(std::move(context_));
    } catch (const std::bad_alloc&) {
      context_.reset();
    }
  }

  Context& context() const { return *context_; }
  Context::Lists& lists() const { return *lists_; }

 private:
  const Session& session_;
  std::unique_ptr<Context> context_;
  Context::Lists* lists_;
};

Session::Session(std::shared_ptr<Graph> graph, ModelOptions options, Backends backends, Placement placement,
                 bool is_optimized)
    : environment_(make_environment(std::move(options), std::move(backends), std::move(placement))),
      graph_(is_optimized ? std::move(graph) : optimize(std::move(graph), environment_)),
      program_(environment_, *graph_),
      watches_(watches_of(*graph_)) {}

void Session::expect_files_unchanged() const {
  for (const auto& watch : watches_) watch->expect_unchanged();
}

std::shared_ptr<const Program> Session::program_for(const std::vector<bool>& wanted) const {
  constexpr size_t kMostKept = 16;
  const std::lock_guard lock(mutex_);
  for (const auto& program : partial_programs_) {
    if (program->wanted() == wanted) return program;
  }
  if (partial_programs_.size() == kMostKept) partial_programs_.erase(partial_programs_.begin());
  return partial_programs_.emplace_back(std::make_shared<Program>(environment_, *graph_, wanted));
}

void Session::run(const Program& program, const RunOptions& options, Exchange fill, Exchange collect) const {
  if (environment_.preferred().device() != nullptr) process_.expect_own("its device");
  const Lease lease(*this);
  Context::Lists& lists = lease.lists();
  lists.inputs.resize(program.graph().inputs().size());
  lists.outputs.resize(program.graph().outputs().size());
  fill(lists.inputs, lists.outputs);

  expect_files_unchanged();
  lease.context().begin(options);
  program.run(lease.context(), lists.inputs, lists.outputs, options.outputs_on_device);
  lease.context().settle();
  expect_files_unchanged();
  for (const Tensor& input : lists.inputs) {
    if (input && input.file() != nullptr && input.file()->watch()) input.file()->watch()->expect_unchanged();
  }
  collect(lists.inputs, lists.outputs);
}

Tensors Session::run(const Tensors& inputs, const RunOptions& options) const {
  if (inputs.size() != graph_->inputs().size()) {
    reject("the graph takes {} inputs, not {}", graph_->inputs().size(), inputs.size());
  }
  Tensors results;
  run(
      options,
      [&](std::span<Tensor> slots, std::span<Tensor>) {
        std::copy(inputs.begin(), inputs.end(), slots.begin());
      },
      [&](std::span<Tensor>, std::span<Tensor> outputs) { results.assign(outputs.begin(), outputs.end()); });
  return results;
}

}  // namespace doppio
