#include "backends/cuda/streamed_weights.h"

#include "backends/cuda/panel_format.h"

namespace doppio::cuda {
namespace {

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
    return std::make_shared<StreamedWeight>(
        StreamedWeight{host, tiled, target.gpu.pin(host.block, host.block_bytes)});
  });
}

size_t StreamedSlab::add_piece(const std::byte* first, int64_t bytes) {
  transfer_->pieces.emplace_back(first, bytes);
  return std::exchange(transfer_->bytes, transfer_->bytes + round_up(bytes, WeightRing::kAlignment));
}

void StreamedSlab::add(size_t matrix, std::shared_ptr<const StreamedWeight> weight, int64_t first,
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
                               .tiles = nullptr,
                               .row_factors = nullptr,
                               .first_tile = static_cast<int>(first),
                               .first_panel = static_cast<int>(first_panel),
                               .matrix_tiles = static_cast<int>(matrix_tiles),
                               .matrix_panels = static_cast<int>(matrix_panels),
                               .rows = static_cast<int>(host.rows),
                               .depth_tiles = weight->tiled.matrix.depth_tiles};
  arguments.panels.stream_stride = round_up(panels * host.stream_bytes, WeightRing::kAlignment);
  arguments.panels.grid.points = reinterpret_cast<const uint32_t*>(weight->tiled.memory.get());
  const size_t codes_offset = transfer_->bytes;
  for (int64_t stream = 0; stream < host.streams; ++stream)
    add_piece(host.codes + stream * host.stream_stride + first_panel * host.stream_bytes,
              panels * host.stream_bytes);
  const size_t headers_offset =
      add_piece(host.headers() + first_panel * host.header_bytes, panels * host.header_bytes);

  parts_.push_back(
      {matrix, std::move(weight), arguments, end - first, codes_offset, headers_offset, scratch_bytes_});
  scratch_bytes_ += round_up((end - first) * (bytes_in_strip(arguments) + kTileRows * int64_t{sizeof(float)}),
                             WeightRing::kAlignment);
}

void StreamedSlab::load(CudaStream& stream, std::byte* scratch, Stack& stack) const {
  const auto* arrived = reinterpret_cast<const uint8_t*>(stream.ring().acquire(stream.handle()));
  for (const Part& part : parts_) {
    RetileArguments arguments = part.arguments;
    const int64_t strip_bytes = bytes_in_strip(arguments);
    arguments.panels.codes = arrived + part.codes_offset;
    arguments.panels.headers = arrived + part.headers_offset;
    arguments.tiles = reinterpret_cast<uint32_t*>(scratch + part.scratch_offset);
    arguments.row_factors =
        reinterpret_cast<float*>(scratch + part.scratch_offset + part.tiles * strip_bytes);
    stream.launch({launch_.function, static_cast<unsigned>(part.tiles), kRetileThreads}, &arguments);

    PackedMatrix& matrix = stack.matrices[part.matrix];
    matrix.tiles = start_before(arguments.tiles, arguments.first_tile * strip_bytes);
    matrix.row_factors = start_before(arguments.row_factors,
                                      int64_t{arguments.first_tile} * kTileRows * int64_t{sizeof(float)});
  }
  stream.ring().release(stream.handle());
}

}  // namespace doppio::cuda
