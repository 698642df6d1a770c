#include "models/folder/quantization.h"

#include <cmath>
#include <cstring>

#include "core/error.h"
#include "models/config.h"
#include "models/folder/coded_matrix.h"
#include "models/folder/tensors.h"

namespace doppio::models {
namespace {

using safetensors::Entry;
using Packing = HubQuantization::Packing;

constexpr int kWordBits = 32;

// A matrix of 32-bit words, in which fields of a few bits follow each other along one axis.
struct PackedFields {
  Tensor bytes;
  int64_t width;  // In words.
  int bits;

  uint32_t word(int64_t row, int64_t column) const {
    uint32_t value = 0;
    std::memcpy(&value, bytes.bytes() + (row * width + column) * sizeof value, sizeof value);
    return value;
  }

  template <typename Words>
  uint8_t field(int64_t index, Words words) const {
    const int64_t first = index * bits / kWordBits;
    const int64_t shift = index * bits % kWordBits;
    uint64_t both = words(first);
    if (shift + bits > kWordBits) both |= uint64_t{words(first + 1)} << kWordBits;
    return static_cast<uint8_t>(both >> shift & ((1U << bits) - 1));
  }

  uint8_t across(int64_t row, int64_t index) const {
    return field(index, [&](int64_t column) { return word(row, column); });
  }
  uint8_t down(int64_t index, int64_t column) const {
    return field(index, [&](int64_t row) { return word(row, column); });
  }
};

void expect_entry(const Entry& entry, const char* what, const Shape& shape, bool has_its_type = true) {
  if (entry.shape != shape || !has_its_type)
    fail(Fault::kInvalidFile, "its {} cannot be {}", what, describe(entry.dtype, entry.shape));
}

PackedFields fields_of(const Entry& entry, const char* what, const Shape& words, int bits) {
  expect_entry(entry, what, words, entry.dtype == DType::kInt32);
  return {entry.bytes, words[1], bits};
}

Integers integers_of(const Entry& entry, const char* what, int64_t count) {
  expect_entry(entry, what, {count}, is_integer(entry.dtype));
  return entry.bytes.reinterpreted(entry.dtype, entry.shape).to_integers();
}

float single_number(const Entry& entry) {
  const std::vector<float> numbers = entry.bytes.reinterpreted(entry.dtype, entry.shape).to_floats();
  if (numbers.size() != 1 || !std::isfinite(numbers[0]) || numbers[0] == 0)
    fail(Fault::kInvalidFile, "its overall scale must be one finite number, and not zero");
  return numbers[0];
}

// The tensors of one matrix, whose names start alike.
class MatrixReader {
 public:
  MatrixReader(const HubQuantization& settings, safetensors::Entries& entries, std::string prefix)
      : settings_(settings), entries_(entries), prefix_(std::move(prefix)) {}

  // gpt-oss's experts.
  EncodedTensor read_blocks() {
    const Entry codes = take("_blocks");
    Shape shape = codes.shape;
    if (shape.size() < 3 || codes.dtype != DType::kUint8) expect_entry(codes, "blocks", {}, false);
    shape[shape.size() - 2] *= 2 * shape.back();
    shape.pop_back();
    return encode_float4(shape, codes.bytes, take("_scales"), 1);
  }

  // A byte for each weight, or for each two.
  EncodedTensor read_bytes(const char* suffix) {
    const Entry codes = take(suffix);
    if (codes.shape.size() < 2) expect_entry(codes, "weight", {}, false);
    if (codes.dtype == DType::kUint8) return read_float4(codes);
    if (codes.dtype != DType::kInt8 && codes.dtype != DType::kFloat8E4m3fn)
      fail(Fault::kUnsupported, "quantised weights of type {} are not supported", name_of(codes.dtype));
    const bool is_float8 = codes.dtype != DType::kInt8;
    const Entry scales = take(has("_scale_inv") ? "_scale_inv" : "_scale");
    if (is_float8 && element_count(scales.shape) == 1) {
      EncodedTensor matrix = view_of(codes);
      matrix.scale = single_number(scales);
      return matrix;
    }
    CodedMatrix matrix = tiled(codes.shape, is_float8 ? codes.dtype : DType::kUint8, scales);
    matrix.read_codes = [codes, flip = is_float8 ? 0 : kSignBit](int64_t begin, int64_t end,
                                                                 uint8_t* target) {
      const uint8_t* first = codes.bytes.data<uint8_t>();
      std::transform(first + begin * codes.shape.back(), first + end * codes.shape.back(), target,
                     [flip](uint8_t code) { return code ^ flip; });
    };
    if (!is_float8 && has("_zero_point")) take_byte_zero_points(matrix);
    return finished(matrix);
  }

  // compressed-tensors' integers, which have half of their range added.
  EncodedTensor read_packed() {
    if (entries_.at(prefix_ + "_packed").dtype == DType::kUint8) return read_bytes("_packed");
    const Entry packed = take("_packed");
    const Shape shape = integers_of(take("_shape"), "weight_shape", 2);
    if (shape[0] < 1 || shape[1] < 1 || shape[1] > INT32_MAX || packed.shape.size() != 2)
      fail(Fault::kInvalidFile, "its weight_shape cannot be {}", describe(shape));
    const int bits = packed.shape[1] == ceil_div(shape[1], kWordBits / 4) ? 4 : 8;
    const PackedFields codes =
        fields_of(packed, "weight_packed", {shape[0], ceil_div(shape[1] * bits, kWordBits)}, bits);
    CodedMatrix matrix = tiled(shape, bits == 4 ? DType::kUint4 : DType::kUint8, take("_scale"));
    matrix.read_codes = [codes, length = shape[1]](int64_t begin, int64_t end, uint8_t* target) {
      for (int64_t row = begin; row < end; ++row) {
        const uint8_t* bytes = codes.bytes.data<uint8_t>() + row * codes.width * sizeof(uint32_t);
        for (int64_t index = 0; index < length; ++index)
          *target++ = codes.bits == 8 ? bytes[index] : bytes[index / 2] >> index % 2 * 4 & 15;
      }
    };
    if (has("_zero_point") && entries_.at(prefix_ + "_zero_point").dtype == DType::kInt8) {
      take_byte_zero_points(matrix);
    } else if (has("_zero_point")) {
      const Shape words = {ceil_div(shape[0] * bits, kWordBits), ceil_div(shape[1], matrix.group_size)};
      matrix.zero_point = [zeros = fields_of(take("_zero_point"), "zero points", words, bits)](
                              int64_t row, int64_t group) { return zeros.down(row, group); };
    }
    if (has("_g_idx")) matrix.groups = integers_of(take("_g_idx"), "g_idx", shape[1]);
    return finished(matrix);
  }

  // AWQ and GPTQ store the transposed matrix.
  EncodedTensor read_qweight() {
    if (settings_.packing == Packing::kByTensors)
      fail(Fault::kUnsupported, "config.json does not say whether it is AWQ's or GPTQ's");
    const bool is_awq = settings_.packing == Packing::kAwq;
    const int bits = settings_.bits;
    const Entry packed = take(".qweight");
    const Entry scales = take(".scales");
    if (packed.shape.size() != 2 || scales.shape.size() != 2) expect_entry(packed, "qweight", {}, false);
    const int64_t rows = scales.shape[1];
    const int64_t length = is_awq ? packed.shape[0] : packed.shape[0] * kWordBits / bits;
    const int64_t group_size = settings_.group_size > 0 ? settings_.group_size : length;
    const int64_t row_words = ceil_div(rows * bits, kWordBits);
    expect_entry(scales, "scales", {ceil_div(length, group_size), rows});
    const PackedFields codes =
        fields_of(packed, "qweight", {packed.shape[0], is_awq ? row_words : rows}, bits);
    const PackedFields zeros = fields_of(take(".qzeros"), "qzeros", {scales.shape[0], row_words}, bits);

    CodedMatrix matrix = {{rows, length}, bits > 4 ? DType::kUint8 : DType::kUint4, group_size, scales, {}};
    matrix.scale_index = [rows](int64_t row, int64_t group) { return group * rows + row; };
    matrix.read_codes = [=](int64_t begin, int64_t end, uint8_t* target) {
      for (int64_t column = 0; column < length; ++column) {
        for (int64_t row = begin; row < end; ++row)
          target[(row - begin) * length + column] =
              is_awq ? codes.across(column, awq_place(row)) : codes.down(column, row);
      }
    };
    matrix.zero_point = [zeros, packing = settings_.packing](int64_t row, int64_t group) {
      return packing == Packing::kGptq ? first_gptq_zero(zeros, group, row)
                                       : zeros.across(group, packing == Packing::kAwq ? awq_place(row) : row);
    };
    if (settings_.is_symmetric && has_middle_zeros(matrix)) matrix.zero_point = nullptr;
    if (has(".g_idx")) matrix.groups = integers_of(take(".g_idx"), "g_idx", length);
    return finished(matrix);
  }

 private:
  static constexpr uint8_t kSignBit = 0x80;

  // A word has the even ones of its eight first.
  static int64_t awq_place(int64_t index) { return index / 8 * 8 + index % 8 / 2 + index % 2 * 4; }

  // The first version of GPTQ's format has subtracted one from each field, a whole word at a time.
  static int first_gptq_zero(const PackedFields& zeros, int64_t group, int64_t row) {
    const uint32_t largest = (1U << zeros.bits) - 1;
    if (kWordBits % zeros.bits != 0) return static_cast<int>((zeros.across(group, row) + 1U) & largest);
    return zeros.field(row, [&](int64_t column) { return zeros.word(group, column) + UINT32_MAX / largest; });
  }

  static bool has_middle_zeros(const CodedMatrix& matrix) {
    for (int64_t group = 0; group * matrix.group_size < matrix.shape[1]; ++group) {
      for (int64_t row = 0; row < matrix.shape[0]; ++row) {
        if (matrix.zero_point(row, group) != 1 << (bit_count(matrix.code_type) - 1)) return false;
      }
    }
    return true;
  }

  bool has(const char* suffix) const { return entries_.contains(prefix_ + suffix); }

  Entry take(const char* suffix) {
    const auto entry = entries_.extract(prefix_ + suffix);
    if (!entry || entry.mapped().bytes.size() == 0)
      fail(Fault::kInvalidFile, "\"{}{}\" is missing", prefix_, suffix);
    sources_.push_back(entry.mapped().bytes);
    return entry.mapped();
  }

  EncodedTensor read_float4(const Entry& codes) {
    Shape shape = codes.shape;
    shape.back() *= 2;
    const float scale = has("_scale_2")        ? single_number(take("_scale_2"))
                        : has("_global_scale") ? 1 / single_number(take("_global_scale"))
                                               : 1;
    return encode_float4(shape, codes.bytes, take("_scale"), scale);
  }

  // With a scale for each tile of each matrix. A tile may be a row, a group of one, or the whole matrix.
  CodedMatrix tiled(const Shape& shape, DType code_type, const Entry& scales) const {
    const int64_t height = shape[shape.size() - 2];
    const int64_t matrices = element_count(shape) / height / shape.back();
    const int64_t count = element_count(scales.shape) / matrices;
    // Some writers follow each axis of the scales with one of size 1.
    const size_t axes = scales.shape.size();
    const int64_t across = axes < shape.size() ? 1 : scales.shape[axes - (axes == 2 * shape.size() ? 2 : 1)];
    const int64_t down = count / across;
    const Integers& block = settings_.block;
    const bool is_stated =
        !block.empty() && ceil_div(height, block[0]) == down && ceil_div(shape.back(), block[1]) == across;
    const bool is_even = down > 0 && height % down == 0 && shape.back() % across == 0;
    expect_entry(scales, "scales", scales.shape,
                 (is_stated || is_even) && matrices * down * across == element_count(scales.shape));

    CodedMatrix matrix = {shape, code_type, is_stated ? block[1] : shape.back() / across, scales, {}};
    matrix.scale_index = [=, tile_rows = is_stated ? block[0] : height / down](int64_t row, int64_t group) {
      return (row / height * down + row % height / tile_rows) * across + group;
    };
    return matrix;
  }

  void take_byte_zero_points(CodedMatrix& matrix) {
    const Entry zeros = take("_zero_point");
    expect_entry(zeros, "zero points", matrix.scales.shape, zeros.dtype == DType::kInt8);
    matrix.zero_point = [zeros, index = matrix.scale_index, middle = 1 << (bit_count(matrix.code_type) - 1)](
                            int64_t row, int64_t group) {
      return middle + static_cast<int8_t>(zeros.bytes.bytes()[index(row, group)]);
    };
  }

  EncodedTensor finished(CodedMatrix& matrix) const {
    matrix.sources = sources_;
    return matrix.encoded();
  }

  const HubQuantization& settings_;
  safetensors::Entries& entries_;
  std::string prefix_;
  Tensors sources_;
};

Integers read_block(const Json& list) {
  if (list.is_null()) return {};
  const std::span<const Json> sizes = list.as_items("the block's size");
  if (sizes.size() != 2) refuse_value("the block's size", list);
  return {as_size(sizes[0], "the block's size"), as_size(sizes[1], "the block's size")};
}

void read_compressed_tensors(const Json& settings, HubQuantization& result) {
  if (!settings.members("transform_config").empty())
    refuse_value("transform_config", settings["transform_config"]);
  for (const auto& [name, group] : settings.members("config_groups")) {
    const Json& weights = group["weights"];
    const int64_t bits = weights.integer("num_bits", 8);
    if (bits != 4 && bits != 8) refuse_value("num_bits", weights["num_bits"]);
    if (weights.has("block_structure")) result.block = read_block(weights["block_structure"]);
  }
}

void read_packing(const Json& settings, HubQuantization& result) {
  const bool is_awq = settings.string("quant_method") == "awq";
  const char* key = is_awq ? "version" : "checkpoint_format";
  if (!settings.has(key)) key = "format";
  const std::string format = settings.string(key, is_awq ? "gemm" : "gptq");
  if (is_awq ? format != "gemm" && format != "GEMM" : format != "gptq" && format != "gptq_v2")
    refuse_value(key, settings[key]);
  if (!settings.members("dynamic").empty()) refuse_value("dynamic", settings["dynamic"]);
  const int64_t bits = settings.integer("bits", 4);
  if (bits != 4 && (is_awq || (bits != 2 && bits != 3 && bits != 8))) refuse_value("bits", settings["bits"]);
  result.packing = is_awq ? Packing::kAwq : format == "gptq" ? Packing::kGptq : Packing::kGptqV2;
  result.bits = static_cast<int>(bits);
  result.group_size = settings.integer("group_size", 128);
  result.is_symmetric = settings.flag("sym", !is_awq);
}

bool is_for_activations(const safetensors::Entries::value_type& entry) {
  constexpr std::string_view kEndings[] = {
      ".input_scale", ".input_global_scale", ".input_zero_point", "activation_scale", ".q_scale", ".k_scale",
      ".v_scale",     ".input_scale_ub"};
  return std::ranges::any_of(kEndings,
                             [&](std::string_view ending) { return entry.first.ends_with(ending); });
}

}  // namespace

HubQuantization HubQuantization::read(const Json& settings) {
  HubQuantization result;
  if (settings.is_null()) return result;
  const std::string method = settings.string("quant_method", settings.has("quant_algo") ? "modelopt" : "");
  if (method == "awq" || method == "gptq") {
    read_packing(settings, result);
  } else if (method == "compressed-tensors") {
    read_compressed_tensors(settings, result);
  } else if (method == "fp8" || method == "mxfp8" || method == "fbgemm_fp8" || method == "mxfp4" ||
             method == "modelopt") {
    result.block = read_block(settings["weight_block_size"]);
  } else {
    refuse_value("quant_method", settings["quant_method"]);
  }
  return result;
}

std::map<std::string, EncodedTensor> HubQuantization::take_matrices(safetensors::Entries& entries) const {
  std::erase_if(entries, is_for_activations);
  std::vector<std::string> names;
  for (const auto& entry : entries) names.push_back(entry.first);

  std::map<std::string, EncodedTensor> matrices;
  for (const std::string& name : names) {
    const auto without = [&](std::string_view ending) { return name.substr(0, name.size() - ending.size()); };
    const auto reader = [&](std::string_view ending) {
      return MatrixReader(*this, entries, without(ending));
    };
    within(text("tensor \"{}\"", name), [&] {
      if (!entries.contains(name)) return;
      if (name.ends_with(".qweight")) {
        matrices[without("qweight") + "weight"] = reader(".qweight").read_qweight();
      } else if (name.ends_with(".weight_packed")) {
        matrices[without("_packed")] = reader("_packed").read_packed();
      } else if (name.ends_with("_blocks")) {
        matrices[without("_blocks")] = reader("_blocks").read_blocks();
      } else if (entries.contains(name + "_scale") || entries.contains(name + "_scale_inv")) {
        matrices[name] = reader("").read_bytes("");
      }
    });
  }
  return matrices;
}

}  // namespace doppio::models
