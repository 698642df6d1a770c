#include "engine/engine.h"

#include "engine/graph_codec.h"
#include "graph/passes/passes.h"

namespace doppio::engine {
namespace {

constexpr const char* kDescription = "description";
constexpr const char* kPlan = "plan";
constexpr const char* kWeights = "weights";
constexpr std::string_view kFilePrefix = "file:";
constexpr std::string_view kStampPrefix = "stamp:";

using Texts = std::map<std::string, std::string>;

void write_texts(Writer& records, const Texts& texts) {
  records.list(texts, [&](const auto& entry) { records.text(entry.first).text(entry.second); });
}

Texts read_texts(Reader& records) {
  Texts texts;
  records.list([&] {
    std::string& value = texts[records.text()];
    value = records.text();
  });
  return texts;
}

std::string encode(const Description& description) {
  Texts texts = {{"source", description.source},
                 {"backend", description.backend},
                 {"precision", name_of(description.precision)},
                 {"architecture", description.architecture},
                 {"made with", description.made_with},
                 {"shapes", description.shapes}};
  for (const auto& [location, stamp] : description.stamps)
    texts[std::string(kStampPrefix) + location] = stamp;
  Writer records;
  write_texts(records, texts);
  return records.bytes();
}

Description decode(std::string_view bytes) {
  Reader records(bytes);
  Texts texts = read_texts(records);
  const auto* precision = std::find(kPrecisionNames.begin(), kPrecisionNames.end(), texts["precision"]);
  if (precision == kPrecisionNames.end())
    fail(Fault::kUnsupported, "the engine's precision, \"{}\", is unknown", texts["precision"]);

  Description description = {
      texts["source"],       {},
      texts["backend"],      static_cast<Precision>(precision - kPrecisionNames.begin()),
      texts["architecture"], texts["made with"],
      texts["shapes"]};
  for (const auto& [key, value] : texts) {
    if (key.starts_with(kStampPrefix)) description.stamps[key.substr(kStampPrefix.size())] = value;
  }
  return description;
}

void write_metadata(Writer& records, const ModelMetadata& metadata) {
  records.text(metadata.producer_name).text(metadata.producer_version).text(metadata.domain);
  records.text(metadata.description).text(metadata.graph_name).text(metadata.graph_description);
  write_texts(records.number(metadata.version), metadata.properties);
}

ModelMetadata read_metadata(Reader& records) {
  return {records.text(), records.text(), records.text(),   records.text(),
          records.text(), records.text(), records.number(), read_texts(records)};
}

void write_findings(Writer& records, const Tuning::Findings& findings) {
  records.list(findings.choices, [&](const auto& kind) {
    records.text(kind.first).list(kind.second, [&](const auto& sized) {
      records.number(sized.first).number(sized.second.variant).number(sized.second.is_size_specific);
    });
  });
  write_texts(records, findings.programs);
}

Tuning::Findings read_findings(Reader& records) {
  Tuning::Findings findings;
  records.list([&] {
    auto& sizes = findings.choices[records.text()];
    records.list([&] {
      Tuning::Choice& choice = sizes[records.number()];
      choice = {std::max(records.number<int>(), 0), records.number<bool>()};
    });
  });
  findings.programs = read_texts(records);
  return findings;
}

// A GPU packs its own, and what it leaves to the CPU is packed for an instruction set that no one recorded.
// The source of a stored array must be mapped, since its address is how a plan finds the array.
std::vector<PackedArray> storable_arrays(const Environment& environment) {
  constexpr size_t kLeastBytes = 1024;
  if (&environment.preferred() != &environment.cpu()) return {};
  std::vector<PackedArray> arrays = environment.weights().arrays();
  std::erase_if(arrays, [](const PackedArray& array) { return array.source.byte_count() < kLeastBytes; });
  return arrays;
}

}  // namespace

std::string describe_tools(const Backend& backend, const ImportOptions& options) {
  std::string tools = text("doppio {}", release());
  if (const std::string details = backend.tuned_for().details; !details.empty()) tools += ", " + details;
  for (const Schema* custom : options.custom_operators) {
    tools += text(", operator {}{}", custom->name, custom->shapes != nullptr ? " (keeps its type)" : "");
  }
  return tools;
}

void save(const std::string& path, const Description& description, const ModelFile& file,
          const Session& session, const Texts& carried) {
  Writer plan;
  GraphWriter graphs(plan, file.files);
  plan.list(file.inputs, [&](const Port& port) { graphs.write(port); });
  plan.list(file.outputs, [&](const Port& port) { graphs.write(port); });
  plan.list(file.defaults, [&](const Port& port) { graphs.write(port); });
  write_metadata(plan, file.metadata);
  plan.list(file.operators, [&](const OperatorUse& use) { plan.text(use.name).number(use.count); });
  graphs.write(session.graph());
  write_findings(plan, session.environment().tuning().findings());
  const std::vector<PackedArray> arrays = storable_arrays(session.environment());
  plan.list(arrays, [&](const PackedArray& array) {
    graphs.write(array.source);
    plan.text(array.layout);
    graphs.write(array.floats);
  });

  const std::string described = encode(description);
  Sections mapped = {{kWeights, graphs.blocks()}};
  for (const auto& [location, source] : file.files) mapped[section_of(location)] = {source->bytes()};
  Sections sections = {{kDescription, {bytes_of(described)}}, {kPlan, {bytes_of(plan.bytes())}}};
  for (const auto& [name, contents] : carried)
    sections[std::string(kFilePrefix) + name] = {bytes_of(contents)};
  write_container(path, sections, mapped);
}

Engine::Engine(const std::string& path)
    : container_(path), description_(decode(container_.read(kDescription))) {}

Texts Engine::carried_files() const {
  Texts files;
  for (const std::string& name : container_.names()) {
    if (name.starts_with(kFilePrefix)) files[name.substr(kFilePrefix.size())] = container_.read(name);
  }
  return files;
}

void Engine::check_every_section() const {
  for (const std::string& name : container_.names()) container_.read(name);
}

ModelFiles Engine::map_files(Mapper map) const {
  ModelFiles files = {{"", (container_.*map)(section_of(""))}};
  for (const std::string& name : container_.names()) {
    const std::optional<std::string> location = location_of(name);
    if (location && !location->empty()) files[*location] = (container_.*map)(name);
  }
  return files;
}

ModelFile Engine::import(const ImportOptions& options) const {
  const ModelFiles files = map_files(&Container::map);
  for (const auto& [location, file] : files) {
    container_.read(section_of(location));
    file->drop_pages(file->bytes());
  }
  return import_onnx(files, options);
}

StoredPlan Engine::read_plan(const ImportOptions& options) const {
  Reader records(container_.read(kPlan));
  StoredPlan plan;
  ModelFile& file = plan.file;
  file.files = map_files(&Container::map_with_checksums);
  GraphReader graphs(records, file.files, container_.map_with_checksums(kWeights), options);
  records.list([&] { file.inputs.push_back(graphs.port()); });
  records.list([&] { file.outputs.push_back(graphs.port()); });
  records.list([&] { file.defaults.push_back(graphs.port()); });
  file.metadata = read_metadata(records);
  records.list([&] { file.operators.push_back({records.text(), records.number<size_t>()}); });
  file.graph = graphs.graph();
  if (file.graph->inputs().size() != file.inputs.size() ||
      file.graph->outputs().size() != file.outputs.size()) {
    fail(Fault::kInvalidFile, "the engine's plan does not have its model's inputs and outputs");
  }
  infer_graph(*file.graph, {});

  plan.findings = read_findings(records);
  records.list([&] {
    const PackedArray& array =
        plan.arrays.emplace_back(PackedArray{graphs.tensor(true), records.text(), graphs.tensor(true)});
    if (!array.source || !array.floats || !array.floats.is_aligned())
      fail(Fault::kInvalidFile, "the engine's packed weights are malformed");
  });
  return plan;
}

}  // namespace doppio::engine
