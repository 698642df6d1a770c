// How a binding describes its work: shaders of kernels/vulkan, with their constants and arguments, launched
// in order. The arguments' declaration is written from the same calls that give their values.
#pragma once

#include "backends/vulkan/stream.h"

namespace doppio::vulkan {

// A model's use of a GPU.
class Target {
 public:
  Target(const Gpu& device, Precision precision)
      : gpu(device), can(device.capabilities()), precision_(precision) {}

  // Whether a language model's products may round their activations.
  bool may_round() const { return precision_ != Precision::kFp32; }
  Precision precision() const { return precision_; }

  // A pipeline that build_pending() will build, if it is still in use by then.
  std::shared_ptr<Pipeline> request(const std::string& source, int threads) const;

  // On all the threads. With a tuning, which ends a plan, they come from its programs and go to them.
  void build_pending(const Threads& threads, Tuning* tuning) const;

  const Gpu& gpu;
  const Capabilities& can;

 private:
  Precision precision_;
  mutable Mutex mutex_;
  mutable std::vector<std::weak_ptr<Pipeline>> pending_;
};

// Some memory that a launch uses.
struct Pointer {
  enum Kind { kNull, kInput, kOutput, kScratch, kHeld, kReport, kHostAddress };

  // Null if the node has none.
  static Pointer input(const Binding& binding, size_t index) {
    return {binding.has(index) ? kInput : kNull, index};
  }
  static Pointer output(size_t index = 0) { return {kOutput, index}; }
  static Pointer held(std::shared_ptr<const void> memory) {
    return {memory ? kHeld : kNull, 0, 0, std::move(memory)};
  }

  explicit operator bool() const { return kind != kNull; }
  Pointer operator+(int64_t bytes) const { return {kind, index, offset + bytes, memory}; }

  Kind kind = kNull;
  size_t index = 0;
  int64_t offset = 0;
  std::shared_ptr<const void> memory = nullptr;
};

class Shader {
 public:
  Shader(std::string_view file, int threads) : Shader(threads, text("#include \"{}.comp\"\n", file)) {}
  Shader(int threads, std::string text) : threads_(threads), text_(std::move(text)) {}

  int threads() const { return threads_; }

  // Each value of a constant is a kernel of its own.
  Shader& define(std::string_view name, int64_t value);
  Shader& define(std::string_view name, DType dtype) { return define(name, static_cast<int>(dtype)); }
  Shader& define_real(std::string_view name, float value);

  // Members of `given`.
  Shader& pointer(std::string_view name, Pointer pointer);
  Shader& number(std::string_view name, int64_t value);
  Shader& real(std::string_view name, float value);
  Shader& divisor(std::string_view name, int64_t value);

  // Lets it report bad data. `names` are the nodes', each with a zero after it.
  Shader& reports(const std::string& names);

  Shader& uses_matrices(bool uses);

 private:
  friend class Launches;

  std::string source(const Capabilities& can) const;

  int threads_;
  std::string text_;
  std::string constants_;
  std::string pointer_fields_;
  std::string number_fields_;
  std::vector<Pointer> pointers_;
  std::vector<uint32_t> words_;
  bool uses_matrices_ = false;
};

// The launches of one kernel.
class Launches {
 public:
  explicit Launches(const Target& target) : target_(target) {}

  const Target& target() const { return target_; }

  // Room for `count` numbers of so many bytes.
  Pointer scratch(int64_t count, int64_t bytes = sizeof(float));

  // `work` is in multiply-adds. It only bounds a submission, so a guess will do.
  void add(const Shader& shader, int64_t blocks, double work);

  // With a thread for each item.
  void add_for_each(const Shader& shader, int64_t items, double work_for_item = 1);

  // The last launch runs so many times in all, and its last number counts them.
  void repeat_last(int64_t times) { launches_.back().times = times; }

  // The next launch needs nothing of the last.
  void overlap_next() { overlaps_ = true; }

  Kernel finish(const char* name, unsigned captured = 0) &&;

 private:
  struct Launch {
    std::shared_ptr<Pipeline> pipeline;
    std::vector<Pointer> pointers;
    std::vector<uint32_t> words;
    int64_t blocks;
    double work;
    bool overlaps;
    int64_t times = 1;

    void run(const Frame& frame) const;
  };

  const Target& target_;
  std::vector<Launch> launches_;
  int64_t scratch_bytes_ = 0;
  bool overlaps_ = false;
};

// The threads of a block that needs no particular number.
constexpr int kUsualThreads = 256;

// The types that shaders read and write as floats.
constexpr bool is_shader_float(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBfloat16;
}

// For load_in_row(): 4 if rows of this length are aligned, and else 1.
constexpr int unit_for(int64_t length) { return length % 4 == 0 ? 4 : 1; }

}  // namespace doppio::vulkan
