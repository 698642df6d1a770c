#include "backends/vulkan/shader.h"

#include <bit>
#include <utility>

#include "runtime/tuning.h"

namespace doppio::vulkan {
namespace {

constexpr const char* kExtensions = R"(#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
)";

constexpr const char* kMatrixExtensions = R"(#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#pragma use_vulkan_memory_model
)";

// Reading and writing an element takes about as long as so many multiply-adds.
constexpr double kWorkForItem = 128;

uint64_t resolve(const Pointer& pointer, const Frame& frame) {
  CommandStream& stream = CommandStream::of(frame);
  if (pointer.kind == Pointer::kHostAddress) return reinterpret_cast<uintptr_t>(pointer.memory.get());
  const void* start = pointer.kind == Pointer::kInput     ? frame.input(pointer.index)
                      : pointer.kind == Pointer::kOutput  ? frame.output(pointer.index)
                      : pointer.kind == Pointer::kScratch ? frame.scratch
                      : pointer.kind == Pointer::kReport  ? stream.report()
                                                          : pointer.memory.get();
  return start != nullptr ? stream.gpu().address_of(start) + pointer.offset : 0;
}

}  // namespace

std::shared_ptr<Pipeline> Target::request(const std::string& source, int threads) const {
  std::shared_ptr<Pipeline> pipeline(&gpu.pipelines().find(source, threads), [](Pipeline*) {});
  const std::lock_guard lock(mutex_);
  pending_.push_back(pipeline);
  return pipeline;
}

void Target::build_pending(const Threads& threads, Tuning* tuning) const {
  std::vector<Pipeline*> wanted;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& request : tuning != nullptr ? std::exchange(pending_, {}) : pending_) {
      Pipeline* pipeline = request.lock().get();
      if (pipeline != nullptr && std::ranges::count(wanted, pipeline) == 0) wanted.push_back(pipeline);
    }
  }
  threads.for_each(std::ssize(wanted), [&](int64_t index, int) {
    Pipeline& pipeline = *wanted[index];
    pipeline.build(tuning != nullptr ? tuning->find_program(pipeline.key()) : "");
    if (tuning != nullptr) tuning->keep_program(pipeline.key(), pipeline.binary());
  });
}

// ---- Shader ----

Shader& Shader::define(std::string_view name, int64_t value) {
  constants_ += text("#define {} {}{}\n", name, value, value > INT32_MAX ? "u" : "");
  return *this;
}

Shader& Shader::define_real(std::string_view name, float value) {
  constants_ += text("#define {} {:e}\n", name, value);
  return *this;
}

Shader& Shader::pointer(std::string_view name, Pointer pointer) {
  std::string flag = text("HAS_{}", name);
  for (char& letter : flag)
    letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  define(flag, pointer ? 1 : 0);
  pointer_fields_ += text(" uint64_t {};", name);
  pointers_.push_back(std::move(pointer));
  return *this;
}

Shader& Shader::number(std::string_view name, int64_t value) {
  number_fields_ += text(" uint {};", name);
  words_.push_back(static_cast<uint32_t>(value));
  return *this;
}

Shader& Shader::real(std::string_view name, float value) {
  number_fields_ += text(" float {};", name);
  words_.push_back(std::bit_cast<uint32_t>(value));
  return *this;
}

Shader& Shader::divisor(std::string_view name, int64_t value) {
  const generator::Divisor magic(value);
  number_fields_ += text(" Divisor {};", name);
  for (const int64_t word : {value, magic.multiplier, int64_t{magic.shift}})
    words_.push_back(static_cast<uint32_t>(word));
  return *this;
}

Shader& Shader::reports(const std::string& names) {
  const auto kept = std::make_shared<std::string>(names);
  return pointer("report", {Pointer::kReport})
      .pointer("names", {Pointer::kHostAddress, 0, 0, {kept, kept->c_str()}});
}

Shader& Shader::uses_matrices(bool uses) {
  uses_matrices_ = uses;
  return *this;
}

// The arguments are padded to 8 bytes, as GLSL pads them.
std::string Shader::source(const Capabilities& can) const {
  Shader whole = *this;
  const size_t bytes = sizeof(uint64_t) * (pointers_.size() + (words_.size() + 1) / 2);
  whole.define("THREADS", threads_)
      .define("SUBGROUP", can.subgroup_size)
      .define("SPILLS_ARGUMENTS", kPushHeaderBytes + bytes > can.push_bytes)
      .define("IS_SOFTWARE", can.kind == DeviceInfo::kProcessor)
      .define("KEEPS_NANS", can.keeps_nans)
      .define("HAS_FLOAT16", can.has_float16)
      .define("USES_MATRICES", uses_matrices_);
  if (uses_matrices_)
    whole.define("MATRIX_M", can.matrix.rows)
        .define("MATRIX_N", can.matrix.columns)
        .define("MATRIX_K", can.matrix.depth);
  return text(
      "{}{}{}struct Divisor {{ uint value, multiplier, shift; }};\nstruct Arguments {{{}{} }};\n"
      "#include \"common.glsl\"\n{}",
      kExtensions, uses_matrices_ ? kMatrixExtensions : "", whole.constants_, pointer_fields_, number_fields_,
      text_);
}

// ---- Launches ----

Pointer Launches::scratch(int64_t count, int64_t bytes) {
  const int64_t end = checked_add(scratch_bytes_, round_up(checked_multiply(count, bytes), Heap::kAlignment));
  return {Pointer::kScratch, 0, std::exchange(scratch_bytes_, end)};
}

void Launches::add(const Shader& shader, int64_t blocks, double work) {
  if (blocks == 0) return;
  launches_.push_back({target_.request(shader.source(target_.can), shader.threads_), shader.pointers_,
                       shader.words_, blocks, work, std::exchange(overlaps_, false)});
}

void Launches::add_for_each(const Shader& shader, int64_t items, double work_for_item) {
  add(shader, ceil_div(items, shader.threads_), static_cast<double>(items) * (kWorkForItem + work_for_item));
}

void Launches::Launch::run(const Frame& frame) const {
  std::vector<uint64_t> arguments(pointers.size() + (words.size() + 1) / 2);
  std::ranges::transform(pointers, arguments.begin(),
                         [&](const Pointer& pointer) { return resolve(pointer, frame); });
  std::vector<uint32_t> numbers = words;
  for (int64_t turn = 0; turn < times; ++turn) {
    if (turn > 0) ++numbers.back();
    std::ranges::copy(std::as_bytes(std::span(numbers)),
                      reinterpret_cast<std::byte*>(arguments.data() + pointers.size()));
    CommandStream::of(frame).dispatch(
        {pipeline->build(), std::as_bytes(std::span(arguments)), blocks, work, overlaps});
  }
}

Kernel Launches::finish(const char* name, unsigned captured) && {
  const auto run = [&target = target_, launches = std::move(launches_)](const Frame& frame) {
    for (const Launch& launch : launches) {
      // Variants are timed before their plan ends.
      if (!launch.pipeline->is_built()) target.build_pending(frame.threads, nullptr);
      launch.run(frame);
    }
  };
  return {
      .name = name, .run = run, .scratch_bytes = static_cast<size_t>(scratch_bytes_), .captured = captured};
}

}  // namespace doppio::vulkan
