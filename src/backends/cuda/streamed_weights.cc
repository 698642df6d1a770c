#include "backends/cuda/streamed_weights.h"

#include "backends/cuda/panel_format.h"

namespace doppio::cuda {
namespace {

constexpr int64_t kPieceAlignment = 256;

// A GPU's address for pinned memory, or null for other memory.
template <typename T>
T* mapped_address(T* host) {
  CUdeviceptr address = 0;
  driver().cuMemHostGetDevicePointer(&address, const_cast<void*>(static_cast<const void*>(host)), 0);
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

int64_t bytes_in_strip(const RetileArguments& arguments) {
  return int64_t{arguments.depth_tiles} * kTileRows * kTileDepth * int64_t{sizeof(uint16_t)};
}

// Where an array would start, if these were its bytes from `offset` on.
template <typename T>
const T* start_before(const T* part, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a device's addresses are numbers to the host.
  return reinterpret_cast<const T*>(address_of(part) - offset);
}

}  // namespace

std::shared_ptr<const StreamedWeight> stream_weight(const Target& target, const Binding& binding,
                                                    size_t index, const HostPanels& host) {
  const std::string layout =
      text("{} streamed to {}", static_cast<const void*>(host.codes), target.gpu.name());
  return binding.pack<StreamedWeight>(index, layout, [&] {
    PackedWeight tiled = {nullptr, describe_halves(target, host.rows, host.depth)};
    if (const Grid* grid = info_of(host.encoding).grid) {
      tiled.memory = target.gpu.allocate(grid->points.size_bytes());
      target.gpu.copy(tiled.memory.get(), grid->points.data(), grid->points.size_bytes());
    }
    return std::make_shared<StreamedWeight>(StreamedWeight{
        host, tiled, target.gpu.pin(host.block, host.block_bytes), mapped_address(host.codes)});
  });
}

ExpertHistory::ExpertHistory(const Gpu& gpu, int count)
    : count_(count), launch_{launch_for(gpu, "find_used_experts", 0).function, 1, kMostExperts} {
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, count * sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP), "pin host memory");
  host_.reset(static_cast<int*>(memory), [context = gpu.context()](int* old) {
    const ContextScope scope(context);
    driver().cuMemFreeHost(old);
  });
  std::fill_n(host_.get(), count, 1);
  mapped_ = mapped_address(host_.get());
}

void ExpertHistory::update(CudaStream& stream, const int* experts, int choices, int* used) const {
  const UsedExpertsArguments arguments = {experts, used, mapped_, choices, count_};
  stream.launch(launch_, &arguments);
}

void StreamedSlab::add(size_t matrix, const std::shared_ptr<const StreamedWeight>& weight, int64_t first,
                       int64_t end) {
  if (first >= end) return;
  const HostPanels& host = weight->host;
  const int64_t matrix_tiles = ceil_div(host.rows, kTileRows);
  const int64_t matrix_panels = ceil_div(host.rows, host.panel_width);
  const auto panel_of = [&](int64_t tile, int64_t row) {
    return tile / matrix_tiles * matrix_panels +
           std::min(tile % matrix_tiles * kTileRows + row, host.rows - 1) / host.panel_width;
  };
  const int64_t first_panel = panel_of(first, 0);
  const int64_t panels = panel_of(end - 1, kTileRows - 1) + 1 - first_panel;

  RetileArguments arguments = {.panels = panels_of(host),
                               .used = nullptr,
                               .tiles = nullptr,
                               .row_factors = nullptr,
                               .first_tile = static_cast<int>(first),
                               .first_panel = static_cast<int>(first_panel),
                               .matrix_tiles = static_cast<int>(matrix_tiles),
                               .matrix_panels = static_cast<int>(matrix_panels),
                               .rows = static_cast<int>(host.rows),
                               .depth_tiles = weight->tiled.matrix.depth_tiles};
  arguments.panels.stream_stride = round_up(panels * host.stream_bytes, kPieceAlignment);
  arguments.panels.grid.points = reinterpret_cast<const uint32_t*>(weight->tiled.memory.get());
  const size_t headers_offset = bytes + host.streams * arguments.panels.stream_stride;
  parts_.push_back({matrix, weight, arguments, end - first, panels, bytes, headers_offset, scratch_bytes_});
  bytes = headers_offset + round_up(panels * host.header_bytes, kPieceAlignment);
  scratch_bytes_ += round_up((end - first) * (bytes_in_strip(arguments) + kTileRows * int64_t{sizeof(float)}),
                             kPieceAlignment);
}

void StreamedSlab::Part::send_panels(std::byte* target, CUstream stream, int64_t first, int64_t end) const {
  const HostPanels& host = weight->host;
  const auto copy = [&](size_t offset, const std::byte* source, int64_t panel_bytes, int64_t streams) {
    if (streams == 0 || first == end) return;
    CUDA_MEMCPY2D rows = {};
    rows.srcMemoryType = CU_MEMORYTYPE_HOST;
    rows.srcHost = source + (arguments.first_panel + first) * panel_bytes;
    rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.dstDevice = address_of(target + offset + first * panel_bytes);
    rows.WidthInBytes = (end - first) * panel_bytes;
    rows.srcPitch = streams > 1 ? host.stream_stride : rows.WidthInBytes;
    rows.dstPitch = streams > 1 ? arguments.panels.stream_stride : rows.WidthInBytes;
    rows.Height = streams;
    check(driver().cuMemcpy2DAsync(&rows, stream), "stream weights");
  };
  copy(codes_offset, host.codes, host.stream_bytes, host.streams);
  copy(headers_offset, host.headers(), host.header_bytes, 1);
}

ExpertSet StreamedSlab::send(std::byte* target, CUstream stream) const {
  ExpertSet sent = {};
  if (!history_) {
    for (const Part& part : parts_) part.send_panels(target, stream, 0, part.panels);
    return sent;
  }

  const bool can_fetch =
      std::ranges::all_of(parts_, [](const Part& part) { return part.weight->mapped != nullptr; });
  const int first = parts_[0].first_expert();
  const int count = parts_[0].expert_count();
  for (int64_t begin = 0, end = 0; begin < count; begin = ++end) {
    for (; end < count && (!can_fetch || history_->was_used(first + end)); ++end)
      sent.add(static_cast<int>(first + end));
    for (const Part& part : parts_)
      part.send_panels(target, stream, begin * part.arguments.matrix_panels,
                       end * part.arguments.matrix_panels);
  }
  return sent;
}

void StreamedSlab::fetch(CudaStream& stream, const Part& part, const Panels& ring, const ExpertSet& sent,
                         const int* used) const {
  const HostPanels& host = part.weight->host;
  if (part.weight->mapped == nullptr) return;
  FetchArguments arguments = {ring,
                              ring,
                              used,
                              sent,
                              part.first_expert(),
                              part.arguments.matrix_panels,
                              static_cast<int>(host.streams)};
  const auto* codes = reinterpret_cast<const uint8_t*>(part.weight->mapped);
  arguments.host.codes = codes + part.arguments.first_panel * host.stream_bytes;
  arguments.host.headers =
      codes + (host.headers() - host.codes) + part.arguments.first_panel * host.header_bytes;
  arguments.host.stream_stride = host.stream_stride;
  stream.launch({fetch_, static_cast<unsigned>(part.expert_count() * kBlocksPerFetch)}, &arguments);
}

void StreamedSlab::load(CudaStream& stream, std::byte* scratch, Stack& stack, const int* used) const {
  const WeightRing::Arrival& arrival = stream.ring().acquire(stream.handle());
  const auto* arrived = reinterpret_cast<const uint8_t*>(arrival.memory);
  for (const Part& part : parts_) {
    RetileArguments arguments = part.arguments;
    const int64_t strip_bytes = bytes_in_strip(arguments);
    arguments.panels.codes = arrived + part.codes_offset;
    arguments.panels.headers = arrived + part.headers_offset;
    arguments.tiles = reinterpret_cast<uint32_t*>(scratch + part.scratch_offset);
    arguments.row_factors =
        reinterpret_cast<float*>(scratch + part.scratch_offset + part.tiles * strip_bytes);
    arguments.used = used;
    if (history_) fetch(stream, part, arguments.panels, arrival.sent, used);
    stream.launch({retile_, static_cast<unsigned>(part.tiles), kRetileThreads}, &arguments);

    PackedMatrix& matrix = stack.matrices[part.matrix];
    matrix.tiles = start_before(arguments.tiles, arguments.first_tile * strip_bytes);
    matrix.row_factors = start_before(arguments.row_factors,
                                      int64_t{arguments.first_tile} * kTileRows * int64_t{sizeof(float)});
  }
  stream.ring().release(stream.handle());
}

}  // namespace doppio::cuda
