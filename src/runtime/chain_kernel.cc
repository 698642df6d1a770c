// A chain's calls are all worked out when it is bound. A tensor that only the chain reads has room for one
// band; before the next, the lines that a window still needs move to the front.
#include <cstring>
#include <map>

#include "runtime/chain.h"
#include "runtime/scratch.h"

namespace doppio {
namespace {

// A band of many lines is whole tiles of every product.
constexpr int64_t kTileRowMultiple = 96;

struct BandAddress {
  enum Region { kNone, kInput, kOutput, kBand };

  Region region = kNone;
  size_t index = 0;
  int64_t offset = 0;
  int64_t image_bytes = 0;
};

struct BandCall {
  const Kernel* kernel;  // Null to move bytes from the first operand to the second.
  size_t input_count;
  std::vector<BandAddress> operands;
  size_t moved_bytes = 0;
};

// A worker's memory is a list of pointers, the kernels' scratch, and the bands.
struct ChainProgram {
  void run(const Frame& frame) const {
    frame.threads.for_each(images * std::ssize(shares), [&](int64_t task, int worker) {
      for (const BandCall& call : shares[task % shares.size()])
        make(call, frame, task / std::ssize(shares), frame.scratch + worker * worker_bytes);
    });
  }

  void make(const BandCall& call, const Frame& frame, int64_t image, std::byte* own) const {
    const std::span pointers(reinterpret_cast<void**>(own), call.operands.size());
    std::transform(
        call.operands.begin(), call.operands.end(), pointers.begin(),
        [&](const BandAddress& address) -> void* {
          if (address.region == BandAddress::kNone) return nullptr;
          if (address.region == BandAddress::kBand) return own + band_offsets[address.index] + address.offset;
          void* start = (address.region == BandAddress::kInput ? frame.inputs : frame.outputs)[address.index];
          return static_cast<std::byte*>(start) + image * address.image_bytes + address.offset;
        });
    if (call.kernel == nullptr) {
      std::memmove(pointers[1], pointers[0], call.moved_bytes);
      return;
    }
    call.kernel->run({pointers.first(call.input_count), pointers.subspan(call.input_count),
                      own + scratch_offset, one_thread(), nullptr});
  }

  // By link, lines, and padding above and below.
  std::map<std::tuple<size_t, int64_t, std::pair<int64_t, int64_t>>, Kernel> kernels;
  std::vector<std::vector<BandCall>> shares;
  int64_t images = 0;
  size_t scratch_offset = 0;
  std::vector<size_t> band_offsets;  // For each result.
  size_t worker_bytes = 0;
};

class ChainBinder {
 public:
  ChainBinder(const Environment& environment, const Chain& chain)
      : environment_(environment), chain_(chain), tensors_(chain.results.size()) {
    program_->images = chain.images;
    for (int64_t share = 0; share < chain.shares; ++share) extents_.push_back(extents_of(share));
    for (size_t index = 0; index < tensors_.size(); ++index) {
      const Chain::Result& result = chain.results[index];
      Storing& tensor = tensors_[index];
      tensor.line_bytes = image_bytes({result.link, result.operand}) / chain.links[result.link].lines;
      tensor.output = bound_.outputs.size();
      if (result.leaves) bound_.outputs.push_back({result.link, result.operand});
      // No two threads may write the same lines of an output.
      tensor.is_banded = !result.leaves;
      for (int64_t share = 0; share < chain.shares; ++share)
        tensor.is_banded |= extents_[share][result.link] != owned(result.link, share);
    }
  }

  BoundChain bind() {
    for (int64_t share = 0; share < chain_.shares; ++share) add_share(share);
    bool is_reference = false;
    size_t scratch_bytes = 0;
    for (const auto& [key, kernel] : program_->kernels) {
      const Kernel& whole = chain_.links[std::get<0>(key)].step->kernel;
      if (std::string_view(kernel.name) != whole.name || kernel.captured != whole.captured ||
          kernel.unaligned != whole.unaligned)
        return {};
      is_reference |= kernel.is_reference;
      scratch_bytes = std::max(scratch_bytes, kernel.scratch_bytes);
    }
    lay_out(scratch_bytes);
    bound_.kernel = {.name = "chain",
                     .run = [program = program_](const Frame& frame) { program->run(frame); },
                     .scratch_bytes = environment_.threads().count() * program_->worker_bytes,
                     .is_reference = is_reference};
    return std::move(bound_);
  }

 private:
  struct Storing {
    int64_t line_bytes = 0;
    size_t output = 0;
    bool is_banded = false;
    int64_t first_line = 0;  // Of those in its band now.
    int64_t most_lines = 0;
  };

  int64_t image_bytes(Chain::Reader at) const {
    return static_cast<int64_t>(chain_.links[at.link].step->types[at.operand].byte_count()) / chain_.images;
  }

  Lines owned(size_t link, int64_t share) const {
    const int64_t lines = chain_.links[link].lines;
    return {lines * share / chain_.shares, lines * (share + 1) / chain_.shares};
  }

  // The lines of each link that these of the links that leave need, as `wanted` gives them.
  std::vector<Lines> trace_back(FunctionRef<Lines(size_t link)> wanted) const {
    std::vector<Lines> needs(chain_.links.size());
    for (auto result = chain_.results.rbegin(); result != chain_.results.rend(); ++result) {
      Lines& need = needs[result->link];
      const auto include = [&](Lines more) {
        if (more.count() > 0)
          need =
              need.count() > 0 ? Lines{std::min(need.first, more.first), std::max(need.end, more.end)} : more;
      };
      if (result->leaves) include(wanted(result->link));
      for (const auto& [link, operand] : result->readers) {
        if (needs[link].count() > 0) include(chain_.links[link].rule->read_by(needs[link], operand));
      }
    }
    return needs;
  }

  std::vector<Lines> extents_of(int64_t share) const {
    return trace_back([&](size_t link) { return owned(link, share); });
  }

  void add_share(int64_t share) {
    program_->shares.emplace_back();
    std::vector<Lines> left = extents_[share];
    for (size_t index = 0; index < tensors_.size(); ++index)
      tensors_[index].first_line = left[chain_.results[index].link].first;
    for (int64_t band = 1; band <= chain_.bands; ++band) {
      const std::vector<Lines> needs = trace_back([&](size_t link) {
        const Lines own = owned(link, share);
        const int64_t multiple = own.count() / chain_.bands >= kTileRowMultiple ? kTileRowMultiple : 1;
        const int64_t count = own.count() * band / chain_.bands / multiple * multiple;
        return band < chain_.bands ? Lines{own.first, own.first + count} : own;
      });
      for (size_t link = 0; link < left.size(); ++link) {
        if (needs[link].end <= left[link].first) continue;
        add_band(link, {left[link].first, needs[link].end}, left, owned(link, share));
        left[link].first = needs[link].end;
      }
    }
  }

  // `left` has the lines that each link has still to make.
  void add_band(size_t index, Lines lines, std::span<const Lines> left, Lines own) {
    const Chain::Link& link = chain_.links[index];
    const Step& step = *link.step;
    for (size_t operand = step.input_count; operand < step.types.size(); ++operand)
      make_room(index_of(link.buffers[operand]), lines, left);

    const auto [entry, is_new] =
        program_->kernels.try_emplace({index, lines.count(), link.rule->padding_of(lines)});
    if (is_new) entry->second = link.rule->bind(environment_, step, lines, link.lines, chain_.images);
    BandCall call = {&entry->second, step.input_count, {}};
    for (size_t operand = 0; operand < step.types.size(); ++operand)
      call.operands.push_back(address_of({index, operand}, link.rule->read_by(lines, operand).first));
    program_->shares.back().push_back(std::move(call));

    const Lines kept = {std::max(lines.first, own.first), std::min(lines.end, own.end)};
    for (size_t operand = step.input_count; kept.count() > 0 && operand < step.types.size(); ++operand) {
      const size_t result = index_of(link.buffers[operand]);
      if (tensors_[result].is_banded && chain_.results[result].leaves)
        add_move(in_band(result, kept.first), in_output(result, kept.first),
                 kept.count() * tensors_[result].line_bytes);
    }
  }

  void make_room(size_t result, Lines lines, std::span<const Lines> left) {
    Storing& tensor = tensors_[result];
    if (!tensor.is_banded) return;
    int64_t first = lines.first;
    for (const auto& [link, operand] : chain_.results[result].readers) {
      if (left[link].count() > 0)
        first = std::min(first, chain_.links[link].rule->read_by(left[link], operand).first);
    }
    if (first > tensor.first_line && first < lines.first)
      add_move(in_band(result, first), in_band(result, tensor.first_line),
               (lines.first - first) * tensor.line_bytes);
    tensor.first_line = first;
    tensor.most_lines = std::max(tensor.most_lines, lines.end - first);
  }

  void add_move(BandAddress from, BandAddress to, size_t bytes) {
    program_->shares.back().push_back({nullptr, 1, {from, to}, bytes});
  }

  size_t index_of(const Schedule::Buffer* buffer) const {
    return chain_.result_in(buffer) - chain_.results.data();
  }

  BandAddress in_band(size_t result, int64_t line) const {
    return {BandAddress::kBand, result, (line - tensors_[result].first_line) * tensors_[result].line_bytes};
  }

  BandAddress in_output(size_t result, int64_t line) const {
    const Storing& tensor = tensors_[result];
    return {BandAddress::kOutput, tensor.output, line * tensor.line_bytes,
            image_bytes(bound_.outputs[tensor.output])};
  }

  BandAddress address_of(Chain::Reader at, int64_t line) {
    const Chain::Link& link = chain_.links[at.link];
    const Schedule::Buffer* buffer = link.buffers[at.operand];
    if (buffer == nullptr) return {};
    if (chain_.result_in(buffer) != nullptr) {
      const size_t result = index_of(buffer);
      return tensors_[result].is_banded ? in_band(result, line) : in_output(result, line);
    }

    std::vector<Chain::Reader>& inputs = bound_.inputs;
    const auto buffer_of = [&](Chain::Reader input) {
      return chain_.links[input.link].buffers[input.operand];
    };
    const size_t index = std::ranges::find(inputs, buffer, buffer_of) - inputs.begin();
    if (index == inputs.size()) inputs.push_back(at);
    const BandRule::Role role = link.rule->roles[at.operand];
    if (role == BandRule::kWhole) return {BandAddress::kInput, index};
    const int64_t line_bytes = role == BandRule::kByLines ? image_bytes(at) / link.lines_of(at.operand) : 0;
    return {BandAddress::kInput, index, line * line_bytes, image_bytes(at)};
  }

  void lay_out(size_t scratch_bytes) {
    ScratchLayout layout;
    size_t operands = 2;
    for (const Chain::Link& link : chain_.links) operands = std::max(operands, link.step->types.size());
    layout.reserve<void*>(static_cast<int64_t>(operands));
    program_->scratch_offset = layout.reserve(static_cast<int64_t>(scratch_bytes)).offset;
    for (const Storing& tensor : tensors_)
      program_->band_offsets.push_back(layout.reserve(tensor.most_lines * tensor.line_bytes).offset);
    program_->worker_bytes = layout.bytes();
  }

  const Environment& environment_;
  const Chain& chain_;
  std::vector<Storing> tensors_;             // For each result.
  std::vector<std::vector<Lines>> extents_;  // For each share, the lines that each link makes.
  std::shared_ptr<ChainProgram> program_ = std::make_shared<ChainProgram>();
  BoundChain bound_;
};

}  // namespace

BoundChain bind_chain(const Environment& environment, const Chain& chain) {
  return ChainBinder(environment, chain).bind();
}

}  // namespace doppio
