// doppio inspect

#include <fmt/format.h>

#include <map>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/inputs.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

// A dimension is its size, its name, or null if it has neither.
Json shape_json(const Port& port) {
  if (port.rank < 0) return {};
  Json shape = Json::array();
  for (int64_t axis = 0; axis < port.rank; ++axis) {
    if (port.shape[axis] >= 0) {
      shape.append(port.shape[axis]);
    } else {
      shape.append(*port.dim_names[axis] != '\0' ? Json(port.dim_names[axis]) : Json());
    }
  }
  return shape;
}

Json ports_json(const std::vector<const Port*>& ports) {
  Json list = Json::array();
  for (const Port* port : ports) {
    list.append(Json::object({{"name", port->name},
                              {"dtype", doppio_dtype_name(port->dtype)},
                              {"shape", shape_json(*port)},
                              {"optional", port->is_optional != 0}}));
  }
  return list;
}

void print_model_json(const Model& model) {
  Json operators = Json::object();
  Json unsupported = Json::array();
  for (const OperatorUse* use : model.operators()) {
    operators.set(use->name, use->count);
    if (use->is_supported == 0) unsupported.append(use->name);
  }
  print_json(Json::object({{"inputs", ports_json(model.inputs())},
                           {"outputs", ports_json(model.outputs())},
                           {"operators", operators},
                           {"unsupported", unsupported},
                           {"engine", model.engine().empty() ? Json() : Json(model.engine())}}));
}

void print_ports(std::string_view heading, const std::vector<const Port*>& ports) {
  display("{}\n", heading);
  for (const Port* port : ports) {
    display("  {:24} {}{}\n", port->name, port->description, port->is_optional != 0 ? " (optional)" : "");
  }
}

void print_model_text(const Model& model) {
  if (!model.engine().empty()) display("Engine\n  {}\n", model.engine());
  print_ports("Inputs", model.inputs());
  print_ports("Outputs", model.outputs());
  display("Operators\n");
  for (const OperatorUse* use : model.operators()) {
    display("  {:24} {}{}\n", use->name, use->count, use->is_supported != 0 ? "" : " (unsupported)");
  }
}

// A plan exists only for given shapes, and some shapes depend on data, so this draws the steps of a run.
void print_plan(const Model& model, const std::string& path, const std::string& shapes) {
  const auto label = [](std::string_view text) { return escape(printable(text), "\\\""); };
  std::string dot = "digraph plan {\n  node [shape=box];\n";
  std::map<std::string, size_t> producers;
  size_t node_count = 0;

  const auto add_node = [&](const std::string& attributes, std::span<const char* const> reads,
                            std::span<const char* const> writes) {
    const size_t node = node_count++;
    dot += fmt::format("  n{} [{}];\n", node, attributes);
    for (const char* value : reads) {
      if (producers.contains(value)) dot += fmt::format("  n{} -> n{};\n", producers[value], node);
    }
    for (const char* value : writes) producers[value] = node;
  };
  const auto port_attributes = [&](const Port* port) {
    return fmt::format(R"(shape=ellipse, label="{}\n{}")", label(port->name), label(port->description));
  };

  Tensors inputs;
  generate_missing_inputs(model, path, inputs, shapes);
  RunOptions options;
  options.observe = [&](const Step& step) {
    add_node(fmt::format(R"(label="{}\n{} on {}\n{}", tooltip="{}")", label(step.op), label(step.kernel),
                         label(step.device), label(step.shapes), label(step.node)),
             {step.inputs, step.input_count}, {step.outputs, step.output_count});
  };

  for (const Port* port : model.inputs()) add_node(port_attributes(port), {}, {&port->name, 1});
  model.run(inputs, options);
  for (const Port* port : model.outputs()) add_node(port_attributes(port), {&port->name, 1}, {});
  fmt::print("{}}}\n", dot);
}

void refuse_placement_flags(std::string_view subject) {
  refuse_flags({"context", "cache", "adapter", "draft", "gpu-memory", "cpu-layers", "no-ttt"}, subject);
}

void print_language_model(const doppio_language_info& info, bool json) {
  if (!json) {
    display("Architecture   {}\nParameters     {}\nWeights        {} bytes\n", info.architecture,
            info.parameter_count, info.weight_bytes);
    display("Vocabulary     {}\nContext        {}\nChat template  {}\n", info.vocabulary_size,
            info.trained_context, info.has_chat_template != 0 ? "yes" : "no");
    if (info.memory_count > 0)
      display("Placement      {}\nRoom for       {} tokens\n", info.placement, info.context);
    return;
  }
  Json memories = Json::array();
  for (const doppio_memory_use& memory : std::span(info.memories, info.memory_count)) {
    memories.append(Json::object({{"device", memory.device},
                                  {"weight_bytes", memory.weight_bytes},
                                  {"cache_bytes", memory.cache_bytes},
                                  {"working_bytes", memory.working_bytes}}));
  }
  const std::array<int64_t, 2> shape = {-1, info.vocabulary_size};
  const std::array<const char*, 2> names = {"tokens", ""};
  const Port tokens = {"tokens", DOPPIO_INT32, 1, shape.data(), names.data(), 0, "", {}, {}, {}};
  const Port logits = {"logits", DOPPIO_FLOAT32, 2, shape.data(), names.data(), 0, "", {}, {}, {}};
  print_json(Json::object({{"inputs", ports_json({&tokens})},
                           {"outputs", ports_json({&logits})},
                           {"architecture", info.architecture},
                           {"parameters", info.parameter_count},
                           {"weight_bytes", info.weight_bytes},
                           {"context", info.trained_context},
                           {"has_chat_template", info.has_chat_template != 0},
                           {"placement", memories}}));
}

}  // namespace

int inspect(Operands operands) {
  if (FLAGS_dot && FLAGS_json) throw UsageError("--dot and --json exclude each other");
  if (!FLAGS_dot && was_given("shape")) throw UsageError("inspect uses --shape only with --dot");
  if (is_language_model(fetch_model(operands[0]))) {
    refuse_flags({"dot", "engine-dir", "no-engine"}, "a language model");
    if (!was_given("device")) refuse_placement_flags("inspect without --device");
    LanguageOptions options =
        was_given("device") ? language_options_from_flags() : outline_options_from_flags();
    if (was_given("device")) options.model.notice = nullptr;
    print_language_model(LanguageModel::load(operands[0], options).info(), FLAGS_json);
    return kExitDone;
  }
  refuse_placement_flags("an ONNX model");

  ModelOptions options = model_options_from_flags();
  options.check_weights = true;
  options.allow_unsupported = !FLAGS_dot;
  const Model model = Model::load(operands[0], options);
  if (FLAGS_dot) {
    print_plan(model, operands[0], FLAGS_shape);
  } else {
    (FLAGS_json ? print_model_json : print_model_text)(model);
  }
  return kExitDone;
}

}  // namespace doppio::cli
