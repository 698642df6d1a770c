#include "cli/flags/flags.h"

#include <fmt/format.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <cctype>

#include "cli/usage_error.h"

// A description starts with "VALUE: " or "VALUE (suggestion...): " if the flag takes a value.
DEFINE_string(adapter, "", "DIR: a LoRA adapter for the language model, in PEFT's format");
DEFINE_double(atol, 1e-7, "X: absolute tolerance; overrides a folder's data.json");
DEFINE_uint32(batch, 1,
              "N: images, training samples or sequences at once; unless given, 8 images or 32 samples if the "
              "model allows, or 1 sequence");
DEFINE_bool(bgr, false, "give an image's channels as blue, green, red");
DEFINE_string(
    cache, "",
    "TYPE (fp16 int8 fp32): type of the key-value cache; by default, fp16 unless the precision is fp32");
DEFINE_uint32(chunks, 0, "N: use only the first N chunks");
DEFINE_uint32(context, 0, "N: most tokens in a sequence");
DEFINE_bool(no_ttt, false, "turn off the test-time updates of layers that learn as they read");
DEFINE_uint32(cpu_layers, 0, "N: keep the experts or feed-forward weights of at least N layers off the GPU");
DEFINE_double(crop, 0, "X: crop each image, keeping X of its shorter side");
DEFINE_string(
    device, "",
    "NAME (auto cpu cuda vulkan opencl xnnpack): where to run: auto, cpu, cuda[:N], vulkan[:N], "
    "opencl[:N] or xnnpack; by default auto for generate, chat, transcribe and serve, and else cpu; "
    "a language model may list several GPUs, and an engine runs where it was built");
DEFINE_bool(dot, false, "run once, and print the plan as a Graphviz graph");
DEFINE_string(draft, "ngram",
              "SOURCE (ngram head none): where guesses at the next tokens come from: ngram, head, none, or a "
              "smaller model");
DEFINE_string(
    draw, "",
    "FILE: draw a detector's boxes on a copy of the image; a folder, for several images or a video");
DEFINE_bool(dynamic, false, "do not calibrate; use the samples only to measure the error");
DEFINE_string(engine_dir, "",
              "DIR: where engines are; by default, $DOPPIO_ENGINE_DIR or ~/.cache/doppio/engines");
DEFINE_string(
    filter, "",
    "NAME (nearest bilinear bicubic lanczos): how to resize: nearest, bilinear, bicubic or lanczos");
DEFINE_string(
    fit, "",
    "HOW (stretch crop pad keep): stretch, crop or pad an image to the model's size, or keep its own");
DEFINE_bool(force, false, "build an engine even if it is up to date");
DEFINE_double(frequency_penalty, 0, "X: lowers a token's logit for each time that it recently occurred");
DEFINE_uint32(gen_tokens, 128, "N: tokens that a language model generates");
DEFINE_string(gpu_memory, "", "MIB: most memory to take of each GPU; one size, or one for each with commas");
DEFINE_bool(ignore_end, false, "go on after a token that ends the text");
DEFINE_string(image, "", "FILE: an image that comes before the first message; may be given several times");
DEFINE_string(imatrix, "", "FILE: an importance matrix, from doppio imatrix or llama.cpp");
DEFINE_bool(json, false, "print one JSON object");
DEFINE_string(labels, "", "FILE: class names, one a line, in place of config.json's; implies --top 5");
DEFINE_uint32(max_tokens, 0,
              "N: most tokens to generate, or to read of each text; by default, the model's limit");
DEFINE_string(mean, "", "RGB: subtracted from each rescaled pixel; one number, or three with commas");
DEFINE_uint32(
    memory_limit, 0,
    "MIB: most memory for one tensor or plan, or for a whole language model; by default, the machine's");
DEFINE_double(min_p, 0, "X: drop tokens with under X of the likeliest one's probability");
DEFINE_double(min_score, 0.5, "X: print a detector's boxes that score at least X");
DEFINE_uint32(nesting_limit, 0, "N: deepest nesting of subgraphs and functions; by default, 32");
DEFINE_bool(no_engine, false, "do not look for an engine of the model");
DEFINE_string(
    output, "",
    "FILE: where to write the result: embeddings, a transcript, sound, a trained model or an adapter");
DEFINE_string(output_dir, "", "DIR: write each output to DIR/<name>.npy, or .pb if NumPy lacks its type");
DEFINE_uint32(penalty_window, 64, "N: how many tokens count as recent");
DEFINE_string(precision, "model",
              "TYPE (model fp32 fp16 bf16 tf32 fp8): model, fp32, fp16, bf16, tf32 or fp8");
DEFINE_double(presence_penalty, 0, "X: lowers the logit of a token that recently occurred");
DEFINE_string(profile, "", "FILE: print the time by kernel, and write a Chrome trace to FILE");
DEFINE_string(projector, "", "FILE: a GGUF model's image encoder; by default, the mmproj file beside it");
DEFINE_string(prompt, "", "TEXT: what to answer or continue, or what comes before each text or a transcript");
DEFINE_string(prompt_file, "", "FILE: read the prompt from FILE, or from standard input for -");
DEFINE_uint32(prompt_tokens, 512, "N: tokens in a language model's prompt");
DEFINE_bool(raw, false, "continue the prompt, without the model's chat template");
DEFINE_bool(reference, false, "use no fusion and no tuned kernel; slow, for checking results");
DEFINE_double(repeat_penalty, 1, "X: divides the logit of a token that recently occurred");
DEFINE_double(rescale, 0, "X: multiplies each pixel, from 0 to 255; by default, the model's factor or 1/255");
DEFINE_bool(resident, false,
            "keep the inputs and outputs on the GPU, so that no copy to or from the host is timed");
DEFINE_double(rtol, 1e-3, "X: tolerance relative to each expected value; overrides a folder's data.json");
DEFINE_int32(runs, 0, "N: timed runs; by default, as many as take two seconds");
DEFINE_uint32(sample_rate, 0,
              "HZ: the model's sample rate, if its files do not say; for speak, the result's");
DEFINE_double(scaled_tol, 0,
              "X: tolerance relative to each output's largest magnitude, instead of the others");
DEFINE_uint64(seed, 0,
              "N: seed for random choices; by default, a random one for sampling and 0 for training");
DEFINE_string(shape, "", "SHAPES: shapes of generated inputs, such as ids=1x128,mask=1x128");
DEFINE_bool(similarity, false, "rank the other texts by how close their embeddings are to the first's");
DEFINE_string(size, "",
              "SIZE: the size of images, such as 224 or 480x640, if the model's input does not fix it");
DEFINE_string(std, "", "RGB: divides each pixel, after the mean is subtracted");
DEFINE_string(stop, "", "TEXT: end the text before TEXT; may be given several times");
DEFINE_string(system, "", "TEXT: the system message");
DEFINE_double(temperature, 0, "X: randomness; 0 always takes the likeliest token");
DEFINE_string(
    text, "",
    "TEXT: tokenise TEXT with the model's tokenizer.json; each further --text is a row of the batch");
DEFINE_string(text_pair, "", "TEXT: the second text of a pair, once for each --text");
DEFINE_int32(threads, 0, "N: CPU threads; by default, the cores that affinity and cgroup allow");
DEFINE_int32(top, 0, "K: print only the K best classes of each input, or texts");
DEFINE_uint32(top_k, 0, "K: sample among the K likeliest tokens");
DEFINE_double(top_p, 1, "X: sample among the likeliest tokens that hold X of the probability");
DEFINE_string(
    type, "int8",
    "TYPE (int8 f16 bf16 q8_0 q6_k q5_k_m q5_k_s q5_1 q5_0 q4_k_m q4_k_s q4_k q4_1 q4_0 iq4_nl iq4_xs "
    "mxfp4_moe q3_k_l q3_k_m q3_k_s iq3_m iq3_s iq3_xs iq3_xxs q2_k q2_k_s iq2_m iq2_s iq2_xs iq2_xxs "
    "iq1_m iq1_s tq2_0 tq1_0 adaptive): int8 for ONNX; for a language model, a name such as q8_0, q4_k_m "
    "or iq3_m, in any case");
DEFINE_string(wav, "", "FILE: write the first output as sound");
DEFINE_string(weights, "",
              "TYPE (q8_0): q8_0 rounds a Whisper model's matrices to 8 bits while loading, which is faster");
DEFINE_double(bits, 0, "X: for adaptive, the most bits for each weight of the layers, on average");
DEFINE_double(max_error, 0, "X: for adaptive, the most error in any matrix, as a share of its norm");

namespace doppio::cli {
namespace {

std::vector<std::pair<std::string, std::string>> given_values;

gflags::CommandLineFlagInfo look_up(std::string_view name) {
  std::string identifier(name);
  std::replace(identifier.begin(), identifier.end(), '-', '_');
  return gflags::GetCommandLineFlagInfoOrDie(identifier.c_str());
}

}  // namespace

Flag describe_flag(std::string_view name) {
  const gflags::CommandLineFlagInfo info = look_up(name);
  Flag flag{std::string(name), "", "", info.description};
  if (info.type == "bool") return flag;

  const std::string head = info.description.substr(0, info.description.find(':'));
  flag.value = head.substr(0, head.find(' '));
  if (const size_t open = head.find('('); open != std::string::npos) {
    flag.suggestions = head.substr(open + 1, head.size() - open - 2);
  }

  flag.description.erase(0, head.size() + 2);
  if (!info.default_value.empty() && info.default_value != "0") {
    const bool is_real = info.type == "double";  // gflags prints these with 17 digits.
    const std::string value = is_real ? fmt::format("{}", std::stod(info.default_value)) : info.default_value;
    flag.description += fmt::format(" (default: {})", value);
  }
  return flag;
}

void set_flag(std::string_view name, const std::string& value) {
  const gflags::CommandLineFlagInfo info = look_up(name);
  given_values.emplace_back(name, value);
  const bool is_number = info.type != "bool" && info.type != "string";
  // No numeric flag has a use for a sign, "inf" or "nan", all of which gflags would take.
  const bool is_plausible =
      !value.empty() &&
      (!is_number || std::isdigit(static_cast<unsigned char>(value[0])) != 0 || value[0] == '.');
  if (is_plausible && !gflags::SetCommandLineOption(info.name.c_str(), value.c_str()).empty()) return;

  const char* wanted = "a whole number, 0 or more";
  if (info.type == "double") wanted = "a number, 0 or more";
  if (info.type == "bool") wanted = "true or false";
  if (info.type == "string") wanted = "a value";
  throw UsageError(fmt::format("--{} needs {}, but got \"{}\"", name, wanted, value));
}

bool was_given(std::string_view name) { return !look_up(name).is_default; }

void refuse_flags(std::initializer_list<std::string_view> flags, std::string_view model) {
  for (const std::string_view flag : flags) {
    if (was_given(flag)) throw UsageError(fmt::format("--{} is of no use with {}", flag, model));
  }
}

void refuse_zero(std::string_view name, double value) {
  if (was_given(name) && value == 0) throw UsageError(fmt::format("--{} must be more than 0", name));
}

std::vector<std::string> every_value(std::string_view name) {
  std::vector<std::string> values;
  for (const auto& [flag, value] : given_values) {
    if (flag == name) values.push_back(value);
  }
  return values;
}

}  // namespace doppio::cli
