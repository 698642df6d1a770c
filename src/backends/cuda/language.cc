// doppio.BlockRows, doppio.PagedAttention, doppio.SelectPositions and doppio.Sample.
#include "graph/operators/language.h"

#include "backends/cuda/packed_weights.h"

namespace doppio::cuda {
namespace {

static_assert(kPagePositions == PagedAttention::kPageSize && sizeof(SampleSettings) == sizeof(Sample));

constexpr int kWarpsPerBlock = kBlockSize / kWarpSize;
constexpr int kDecodeBlocksPerMultiprocessor = 2;
constexpr int kMostSplits = 32;
constexpr int kFewestDecodeWarps = 2;
constexpr int kMostDecodeTurns = 32;  // Of a warp in such a smaller block.

PagedArguments describe_attention(const Binding& binding) {
  using Op = PagedAttention;
  const Op op = Op::read(binding.attributes());
  const Shape& table = binding.input(Op::kBlockTable).shape;
  PagedArguments arguments = {};
  arguments.tokens = static_cast<int>(binding.output().shape[0]);
  arguments.sequence_count = static_cast<int>(table[0]);
  arguments.table_width = static_cast<int>(table[1]);
  arguments.heads = static_cast<int>(op.query_count());
  arguments.kv_heads = static_cast<int>(op.kv_heads);
  arguments.vectors = static_cast<int>(op.vector_count());
  arguments.group = arguments.heads / arguments.kv_heads;
  arguments.depth = static_cast<int>(op.depth);
  arguments.pairs = binding.has(Op::kCosines) ? static_cast<int>(binding.input(Op::kCosines).shape[1]) : 0;
  arguments.window = static_cast<int>(std::min(op.window, kMaxElements));
  arguments.head_bytes = static_cast<int>(op.page_bytes() / op.kv_heads);
  arguments.scale = op.scale;
  arguments.soft_cap = op.soft_cap;
  arguments.epsilon = op.epsilon;
  arguments.cache_type = *type_of(op.cache_dtype);
  arguments.is_interleaved = op.is_interleaved;
  arguments.is_latent = op.is_latent;
  return arguments;
}

void point_into(const Frame& frame, PagedArguments& arguments) {
  using Op = PagedAttention;
  arguments.projections = frame.input<float>(Op::kProjections);
  arguments.cache = reinterpret_cast<uint8_t*>(frame.state(Op::kCache));
  arguments.positions = frame.input<int>(Op::kPositions);
  arguments.sequences = frame.input<int>(Op::kSequences);
  arguments.starts = frame.input<int>(Op::kStarts);
  arguments.block_table = frame.input<int>(Op::kBlockTable);
  arguments.cosines = frame.input<float>(Op::kCosines);
  arguments.sines = frame.input<float>(Op::kSines);
  arguments.query_norm = frame.input<float>(Op::kQueryNorm);
  arguments.key_norm = frame.input<float>(Op::kKeyNorm);
  arguments.value_norm = frame.input<float>(Op::kValueNorm);
  arguments.selected = frame.input<uint32_t>(Op::kSelected);
  arguments.sinks = frame.input<float>(Op::kSinks);
  arguments.last_seen =
      frame.input<int>(frame.input(Op::kLastSeen) != nullptr ? Op::kLastSeen : Op::kPositions);
  arguments.output = frame.output<float>();
  // The queries are done with before the partial results are written.
  arguments.queries = frame.scratch;
  arguments.partials = reinterpret_cast<float*>(frame.scratch);
  arguments.arrivals = CudaStream::of(frame).counters();
}

std::string tensor_core_kernel(const char* stage, const PagedArguments& arguments) {
  const Type type = arguments.cache_type;
  const char* suffix = type == Type::kInt8 ? "i8" : type == Type::kFloat16 ? "f16" : "f32";
  return text("paged_{}_{}_{}{}", stage, suffix, arguments.depth, arguments.is_latent ? "_latent" : "");
}

// Splits the context among as many blocks as the GPU runs at once.
Launch plan_decode(const Gpu& gpu, const Binding& binding, PagedArguments& arguments) {
  const int64_t results = int64_t{arguments.sequence_count} * arguments.kv_heads *
                          ceil_div(arguments.group, kHeadsPerDecodeBlock) * slices_of(arguments.depth);
  const int64_t steps = int64_t{arguments.table_width} * kPagePositions / kKeysPerStep;
  // Many short sequences take fewer warps each, so that all of them start at once.
  int warps = decode_warps(arguments.depth);
  const int64_t resident_warps = int64_t{gpu.multiprocessors()} * kDecodeBlocksPerMultiprocessor * warps;
  while (warps > kFewestDecodeWarps && results * warps > resident_warps &&
         steps <= kMostDecodeTurns * (warps / 2))
    warps /= 2;
  const int64_t room =
      std::min(gpu.multiprocessors() * kDecodeBlocksPerMultiprocessor, CudaStream::kCounters);
  arguments.splits =
      static_cast<int>(std::clamp<int64_t>(std::min(room / results, ceil_div(steps, warps)), 1, kMostSplits));

  Launch launch = overlapping_launch(gpu, tensor_core_kernel("decode", arguments), results * arguments.splits,
                                     warps * kWarpSize);
  launch.shared_bytes = decode_shared_bytes(arguments.group, arguments.depth, warps);
  // It reads these early, so no kernel may be writing them.
  for (const size_t index :
       {PagedAttention::kPositions, PagedAttention::kStarts, PagedAttention::kBlockTable}) {
    launch.overlaps &= binding.node().input(index)->producer == nullptr;
  }
  if (launch.overlaps) make_room_for_a_neighbour(launch);
  return launch;
}

Launch plan_write(const Gpu& gpu, PagedArguments& arguments) {
  constexpr int64_t kWarpsAtOnce = 32;
  constexpr int64_t kMostVectorsInWarp = 8;
  const int64_t vectors = int64_t{arguments.tokens} * arguments.vectors;
  arguments.vectors_in_warp =
      static_cast<int>(std::min(ceil_div(vectors, kWarpsAtOnce * gpu.multiprocessors()), kMostVectorsInWarp));
  arguments.writers = divisor_of(ceil_div(arguments.vectors, arguments.vectors_in_warp));
  return overlapping_launch(gpu, "paged_write",
                            ceil_div(int64_t{arguments.tokens} * arguments.writers.value, kWarpsPerBlock),
                            kBlockSize);
}

Launch plan_prefill(const Gpu& gpu, const Binding& binding, const PagedArguments& arguments) {
  const std::string for_hopper = tensor_core_kernel("prompts", arguments);
  if (gpu.find(for_hopper) != nullptr && !binding.has(PagedAttention::kSelected) && arguments.scale > 0) {
    Launch launch = overlapping_launch(gpu, for_hopper, gpu.multiprocessors(), kPromptThreads);
    launch.shared_bytes = sizeof(uint16_t) * (kPromptRows + kPromptSlots * kPromptKeys) * arguments.depth;
    allow_shared_bytes(launch, launch.shared_bytes);
    return launch;
  }
  const int64_t tiles =
      int64_t{arguments.tokens} * arguments.group / kRowsPerPrefillWarp + arguments.sequence_count;
  return overlapping_launch(gpu, tensor_core_kernel("prefill", arguments),
                            ceil_div(tiles, kWarpsPerBlock) * arguments.kv_heads * slices_of(arguments.depth),
                            kBlockSize);
}

}  // namespace

Kernel bind_paged_attention(const Target& target, const Binding& binding) {
  const Gpu& gpu = target.gpu;
  PagedArguments planned = describe_attention(binding);
  if (planned.sequence_count == 0) reject("the block table has no sequences");
  planned.uses_tensor_cores = !target.is_exact && gpu.find(tensor_core_kernel("decode", planned)) != nullptr;

  std::vector<Launch> launches;
  size_t scratch_bytes = binding.output().byte_count();
  const bool attends = planned.heads > 0;
  if (!attends || !planned.uses_tensor_cores || planned.tokens > 1) {
    launches.push_back(plan_write(gpu, planned));
    if (attends)
      launches.push_back(
          planned.uses_tensor_cores
              ? plan_prefill(gpu, binding, planned)
              : launch_for(gpu, "paged_plain", int64_t{planned.tokens} * planned.heads * kWarpSize));
  }
  if (attends && planned.uses_tensor_cores) {
    launches.push_back(plan_decode(gpu, binding, planned));
    if (planned.splits > 1)
      scratch_bytes = std::max(scratch_bytes, sizeof(float) * launches.back().blocks *
                                                  partial_floats(planned.group, planned.depth));
  }

  const bool is_one_step = attends && planned.uses_tensor_cores && planned.tokens == 1;

  const auto run = [=](const Frame& frame) {
    PagedArguments arguments = planned;
    point_into(frame, arguments);
    if (is_one_step) return CudaStream::of(frame).launch_phase({launches[0], arguments});
    for (const Launch& launch : launches) CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = planned.uses_tensor_cores ? "paged_attention" : "paged_attention_f32",
          .run = run,
          .scratch_bytes = scratch_bytes};
}

Kernel bind_select_positions(const Target& target, const Binding& binding) {
  using Op = SelectPositions;
  const Op op = Op::read(binding.attributes());
  const Shape& shape = binding.output().shape;
  SelectArguments planned = {};
  planned.tokens = static_cast<int>(shape[0]);
  planned.pages = static_cast<int>(shape[1]);
  planned.depth = static_cast<int>(binding.input(Op::kKeys).shape[1]);
  planned.heads = static_cast<int>(binding.input(Op::kQueries).shape[1] / planned.depth);
  planned.group_size = static_cast<int>(op.group_size);
  planned.kept_groups = static_cast<int>(op.kept_groups);
  planned.keys_in_page = static_cast<int>(op.keys_in_page());
  planned.most_groups = planned.pages * kPagePositions / planned.group_size;
  const Launch write = launch_for(target.gpu, "write_group_keys", binding.input(Op::kKeys).size());
  const Launch select = {target.gpu.find("select_positions"),
                         static_cast<unsigned>(std::min(planned.tokens, 2 * target.gpu.multiprocessors())),
                         kSelectThreads};
  const auto run = [=](const Frame& frame) {
    SelectArguments arguments = planned;
    arguments.queries = frame.input<float>(Op::kQueries);
    arguments.keys = frame.input<float>(Op::kKeys);
    arguments.cache = reinterpret_cast<float*>(frame.state(Op::kCache));
    arguments.positions = frame.input<int>(Op::kPositions);
    arguments.sequences = frame.input<int>(Op::kSequences);
    arguments.block_table = frame.input<int>(Op::kBlockTable);
    arguments.output = frame.output<uint32_t>();
    arguments.scores = reinterpret_cast<float*>(frame.scratch);
    for (const Launch& launch : {write, select}) CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "select_positions",
          .run = run,
          .scratch_bytes = sizeof(float) * select.blocks * planned.most_groups};
}

Kernel bind_block_rows(const Target& target, const Binding& binding) {
  const Operand& stored = binding.input(BlockRows::kWeight);
  if (!stored.constant || stored.size() == 0) return {};
  const BlockRows op = BlockRows::read(binding.attributes());
  const auto weight = pack_blocks(target, binding, BlockRows::kWeight, op.encoding);

  RowsArguments planned = {};
  planned.matrix = weight->matrix;
  planned.matrix.scale = op.scale;
  planned.count = static_cast<uint32_t>(binding.output().size());
  planned.depth = divisor_of(weight->matrix.depth);
  const Launch launch = launch_for(target.gpu, "decode_rows_f32", planned.count);
  const auto run = [weight, planned, launch, node = describe(binding.node())](const Frame& frame) {
    RowsArguments arguments = planned;
    arguments.rows = frame.input<int>(BlockRows::kRows);
    arguments.output = frame.output<float>();
    arguments.reporter = CudaStream::of(frame).reporter(node);
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "decode_rows", .run = run, .captured = inputs_at(BlockRows::kWeight)};
}

Kernel bind_sample(const Target& target, const Binding& binding) {
  const Operand& logits = binding.input(Sample::kLogits);
  if (logits.shape[1] >= kLargestVocabulary) return {};
  const Launch launch = {target.gpu.find("sample"), static_cast<unsigned>(logits.shape[0]), kSampleThreads};
  const auto width = [&](size_t input) { return static_cast<int>(binding.input(input).shape[1]); };
  SampleArguments sizes = {};
  sizes.vocabulary = width(Sample::kLogits);
  sizes.remembered = width(Sample::kHistory);
  sizes.words = width(Sample::kAllowed);
  sizes.bias_count = width(Sample::kBiased);
  const auto run = [launch, sizes](const Frame& frame) {
    SampleArguments arguments = sizes;
    arguments.logits = frame.input<float>(Sample::kLogits);
    arguments.settings = frame.input<SampleSettings>(Sample::kSettings);
    arguments.history = frame.input<int>(Sample::kHistory);
    arguments.allowed = frame.input<unsigned>(Sample::kAllowed);
    arguments.biased = frame.input<int>(Sample::kBiased);
    arguments.biases = frame.input<float>(Sample::kBiases);
    arguments.output = frame.output<int>();
    arguments.scratch = reinterpret_cast<float*>(frame.scratch);
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "sample", .run = run, .scratch_bytes = 2 * logits.byte_count()};
}

}  // namespace doppio::cuda
