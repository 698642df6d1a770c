// The Open Inference Protocol, version 2, with its extension for binary tensors.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <doppio/doppio.hpp>

#include "serve/call.h"
#include "serve/inference/tensors.h"

namespace doppio::serve {
namespace {

constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";
constexpr const char* kVersion = "1";
constexpr size_t kMostTensors = 4096;

constexpr Member kHeadMembers[] = {{"id"},      {"inputs"},    {"model_name"}, {"model_version"},
                                   {"outputs"}, {"parameters"}};
constexpr Member kInputMembers[] = {{"data"}, {"datatype"}, {"name"}, {"parameters"}, {"shape"}};
constexpr Member kOutputMembers[] = {{"name"}, {"parameters"}};

// Triton's other extensions, such as classification and sequences, would change the result.
constexpr Member kInferenceParameters[] = {{"binary_data"},  {"binary_data_output"}, {"binary_data_size"},
                                           {"content_type"}, {"priority"},           {"timeout"}};

void refuse_extensions(const Field& object, std::span<const Member> members) {
  object.expect_only(members);
  object["parameters"].expect_only(kInferenceParameters);
}

struct WantedOutput {
  std::string name;
  bool is_binary;
};

const ModelCard& find_model(const Call& call) {
  const std::string version = fmt::format("/versions/{}", kVersion);
  std::string_view name = call.model_name;
  if (name.ends_with(version)) name.remove_suffix(version.size());
  return call.models.named(name);
}

Lease find_onnx_model(const Call& call) {
  const ModelCard& card = find_model(call);
  Lease model = card.may(kRunsTensors) ? call.acquire(card) : nullptr;
  if (!model || !model->batcher) {
    throw Refusal(kBadRequest, fmt::format("\"{}\" is a {} model; its routes are under /v1", card.source.name,
                                           card.can(kTranscribes) ? "Whisper" : "language"));
  }
  return model;
}

Json describe_ports(const std::vector<const Port*>& ports) {
  constexpr int64_t kAnyShape[] = {-1};
  Json list = Json::array();
  for (const Port* port : ports) {
    const char* datatype = datatype_name(port->dtype);
    list.append(Json::object(
        {{"name", port->name},
         {"datatype", datatype != nullptr ? datatype : "INVALID"},
         {"shape", port->rank < 0 ? Json::numbers(kAnyShape, 1) : Json::numbers(port->shape, port->rank)}}));
  }
  return list;
}

size_t position_of(const Field& name, const std::vector<const Port*>& ports) {
  std::string names;
  for (size_t position = 0; position < ports.size(); ++position) {
    if (name.string() == ports[position]->name) return position;
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", ports[position]->name);
  }
  name.refuse(fmt::format("is \"{}\", but the model has: {}", name.string(), names));
}

size_t json_length(const Request& request, size_t body_size) {
  const std::string text = request.header(kJsonLengthHeader);
  if (text.empty()) return body_size;
  size_t length = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), length).ptr;
  if (end != text.data() + text.size() || length == 0 || length > body_size) {
    throw Refusal(kBadRequest,
                  fmt::format("{} must be from 1 to the body's {} bytes", kJsonLengthHeader, body_size));
  }
  return length;
}

// In the model's order, so that requests can be joined.
Tensors read_inputs(const Field& list, std::string_view binary, const Model& model) {
  const std::vector<const Port*> ports = model.inputs();
  std::vector<Tensor> tensors(ports.size());
  for (const Field& input : list.items(0, kMostTensors)) {
    refuse_extensions(input, kInputMembers);
    Tensor& tensor = tensors[position_of(input["name"], ports)];
    if (tensor.handle() != nullptr) input["name"].refuse("is given twice");
    tensor = read_tensor(input, binary);
  }
  if (!binary.empty()) throw Refusal(kBadRequest, fmt::format("{} bytes belong to no input", binary.size()));

  Tensors inputs;
  for (size_t position = 0; position < ports.size(); ++position) {
    if (tensors[position].handle() != nullptr) inputs.add(ports[position]->name, tensors[position]);
  }
  return inputs;
}

std::vector<WantedOutput> read_wanted(const Field& head, const Model& model) {
  const std::vector<const Port*> ports = model.outputs();
  const bool is_binary = head["parameters"]["binary_data_output"].boolean(false);
  std::vector<WantedOutput> wanted;
  if (head["outputs"].is_unset()) {
    for (const Port* port : ports) wanted.push_back({port->name, is_binary});
    return wanted;
  }
  for (const Field& output : head["outputs"].items(1, ports.size())) {
    refuse_extensions(output, kOutputMembers);
    wanted.push_back({ports[position_of(output["name"], ports)]->name,
                      output["parameters"]["binary_data"].boolean(is_binary)});
  }
  return wanted;
}

Response write_response(Json head, const std::vector<WantedOutput>& wanted, const Tensors& results) {
  Json outputs = Json::array();
  std::string binary;
  for (const auto& [name, is_binary] : wanted) {
    outputs.append(write_tensor(name, results[name], is_binary ? &binary : nullptr));
  }
  head.set("outputs", std::move(outputs));
  std::string text = head.dump();
  if (std::none_of(wanted.begin(), wanted.end(),
                   [](const WantedOutput& output) { return output.is_binary; })) {
    return {std::move(text)};
  }
  return {.body = text + binary,
          .content_type = "application/octet-stream",
          .headers = {{kJsonLengthHeader, std::to_string(text.size())}}};
}

}  // namespace

Response describe_server(const Call&) {
  return {Json::object({{"name", "doppio"},
                        {"version", info().version},
                        {"extensions", Json::array({"binary_tensor_data"})}})
              .dump()};
}

Response describe_tensors(const Call& call) {
  const Lease served = find_onnx_model(call);
  return {Json::object({{"name", served->card.source.name},
                        {"versions", Json::array({kVersion})},
                        {"platform", "onnx_onnxv1"},
                        {"inputs", describe_ports(served->batcher->model().inputs())},
                        {"outputs", describe_ports(served->batcher->model().outputs())}})
              .dump()};
}

Response report_model_ready(const Call& call) {
  return {Json::object({{"name", find_model(call).source.name}, {"ready", true}}).dump()};
}

Response infer(const Call& call) {
  Json answer = Json::object();
  std::vector<Tensors> inputs;
  std::vector<WantedOutput> wanted;
  const Lease served = find_onnx_model(call);
  {
    // The body and its tree go before the wait.
    const std::string body = call.request.read_body();
    const size_t length = json_length(call.request, body.size());
    const Field head = Field::parse(std::string_view(body).substr(0, length));
    refuse_extensions(head, kHeadMembers);
    inputs.push_back(
        read_inputs(head["inputs"], std::string_view(body).substr(length), served->batcher->model()));
    wanted = read_wanted(head, served->batcher->model());
    if (head["id"]) answer.set("id", head["id"].string());
  }
  answer.set("model_name", served->card.source.name);
  answer.set("model_version", kVersion);
  return write_response(std::move(answer), wanted, call.run(*served->batcher, inputs)[0]);
}

}  // namespace doppio::serve
