// The memory side of planning: collects steps, copies values to where they are needed, and gives every
// buffer an address.
#pragma once

#include <deque>

#include "runtime/arena.h"
#include "runtime/plan.h"

namespace doppio {

struct Chain;

class Schedule {
 public:
  // A block of memory. Those in an arena are placed by finish().
  struct Buffer : ArenaBuffer {
    Address address;
    Buffer* overwrites = nullptr;  // The input whose place it takes.
  };

  // The bytes of a value and its views, in the memories that have them so far.
  struct Storage {
    const std::string* name = nullptr;
    Buffer* host = nullptr;
    Buffer* device = nullptr;
    const Value* state = nullptr;
    Buffer* uncut = nullptr;  // The larger value that Operand::cut_from tells of.
  };

  struct Item {
    Operand operand;
    Storage* storage = nullptr;  // Null if omitted.
  };

  Schedule(const Environment& environment, const Stage& stage)
      : environment_(environment),
        preferred_(environment.preferred(stage.device)),
        first_output_(Address::kFirstInput + stage.inputs.size()) {
    plan_.device = stage.device;
    plan_.steps.reserve(stage.nodes.size());
  }

  Item add_input(size_t index, const Operand& operand, const std::string& name);
  Item add_constant(const Tensor& tensor, bool is_weight);
  Item add_state(const Value& value);

  // `types` has the inputs' operands and then the outputs', and the plan must retain it. Returns the outputs.
  std::vector<Item> add_step(const Node& node, const Backend& backend, Kernel kernel,
                             std::span<const Item> inputs, std::span<const Operand> types);

  // Queues the downloads of a later step on the host, so that the device's steps until then run beside it.
  void download_early(std::span<const Item> inputs);

  void add_output(const Item& item);
  void retain(std::shared_ptr<const void> object) { plan_.retained.push_back(std::move(object)); }

  Plan finish();

 private:
  Buffer* new_buffer(Address address, size_t bytes);
  Buffer* on_host(const Item& item, bool may_be_unaligned);
  Buffer* on_device(const Item& item);
  std::shared_ptr<const void> derive_from_constant(const Operand& operand, std::string_view layout,
                                                   FunctionRef<std::shared_ptr<const void>()> make);
  std::span<const Operand> keep(std::vector<Operand> types);
  void add_copy(const Item& item, Buffer* source, Buffer* target);
  void await_downloads();
  void add_stream_step(Kernel kernel);
  void append(Step step, std::vector<Buffer*> buffers);
  void fuse_steps();
  void replace_step(FusedStep fused, const std::vector<Step>& steps,
                    const std::vector<std::vector<Buffer*>>& buffers);
  void round_early();
  void chain_steps();
  void replace_chain(const Chain& chain);
  Buffer* replace_scratch(Buffer* old, size_t step, size_t bytes);
  void find_device_operands();
  void find_shared_inputs();
  void overwrite_in_place(size_t step_index);
  size_t lay_out(Address::Region arena);

  const Environment& environment_;
  const Backend& preferred_;
  size_t first_output_;
  enum class Downloads { kDone, kQueued, kMarked } downloads_ = Downloads::kDone;  // Those into the arena.
  Plan plan_;
  std::deque<Buffer> buffers_;
  std::deque<Storage> storages_;
  std::vector<std::vector<Buffer*>> step_buffers_;  // As Step::operands, with null for what is omitted.
  std::vector<StepOutline> outlines_;               // For each step, but without its buffers.
};

}  // namespace doppio
