#include "tasks/classifier_training.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "formats/utf8.h"
#include "tasks/classifier_export.h"
#include "tasks/text_model.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::tasks {
namespace {

// transformers' own.
constexpr int64_t kUsualClassifierBatch = 8;

// With more classes than this and one text for each, the labels are surely a column of ids or of texts.
constexpr size_t kMostSingleTexts = 20;

// The job of an ONNX file that has no name, and goes when this does.
struct ExportedJob {
  explicit ExportedJob(train::Job original) : job(std::move(original)) {}
  ExportedJob(const ExportedJob&) = delete;
  ExportedJob& operator=(const ExportedJob&) = delete;
  ~ExportedJob() {
    if (file != nullptr) std::fclose(file);
  }

  void use(const std::string& onnx) {
    file = std::tmpfile();
    if (file == nullptr || std::fwrite(onnx.data(), 1, onnx.size(), file) != onnx.size() ||
        std::fflush(file) != 0)
      fail(Fault::kIo, "a temporary copy cannot be written: {}", std::generic_category().message(errno));
    job.model_path = text("/proc/self/fd/{}", fileno(file));
  }

  train::Job job;
  std::FILE* file = nullptr;
};

// Two that look alike are one, however their accents are encoded.
std::vector<std::string> compose_labels(const std::vector<std::string>& given) {
  std::vector<std::string> labels;
  for (const std::string& label : given) {
    expect_utf8(label, "a label");
    if (label.empty()) reject("a label is empty");
    labels.push_back(tokenizers::normal_form(label, false, true));
  }
  return labels;
}

// In the order of their names, or of their values if all are numbers.
std::vector<std::string> list_classes(const std::vector<std::string>& labels) {
  std::map<std::string, std::string> classes;  // By their plainest spelling.
  const auto is_number = [](const std::string& label) {
    return label.find_first_not_of("0123456789") == label.npos;
  };
  const bool are_numbers = std::ranges::all_of(labels, is_number);
  for (const std::string& label : labels) {
    std::string key = are_numbers ? text("{:0>20}", label)
                                  : tokenizers::to_lower_case(tokenizers::normal_form(label, true, true));
    if (key.ends_with('.')) key.pop_back();
    const std::string& known = classes.try_emplace(key, label).first->second;
    if (known != label)
      reject("the labels \"{}\" and \"{}\" may be one class; spell them alike, or apart", known, label);
  }
  if (classes.size() < 2)
    reject("a classifier needs two labels or more, but the texts have {}", classes.size());
  if (classes.size() == labels.size() && classes.size() > kMostSingleTexts)
    reject("each of the {} texts has a label of its own, so those are not classes", labels.size());
  std::vector<std::string> names;
  for (const auto& [key, name] : classes) names.push_back(name);
  return names;
}

void tabulate_texts(const Loader& loader, const ModelSource& files, const ClassifierTraining& training,
                    train::Job& job) {
  const TextModel model(loader, files, models::Part::kWhole, loader.open(files.model(), models::Part::kWhole),
                        {});
  if (model.graph()->runner().text_inputs().mask.empty())
    fail(Fault::kUnsupported, "it has no attention_mask, so texts cannot share a batch");
  const std::vector<std::string_view> texts(training.samples.texts.begin(), training.samples.texts.end());
  TextOptions options;
  options.prompt = "";
  options.max_tokens = training.max_tokens;
  const std::vector<EncodedText> encoded = model.encode(texts, {}, options);

  std::vector<const EncodedText*> rows;
  int64_t length = 0;
  size_t cut = 0;
  for (const EncodedText& one : encoded) {
    length = std::max(length, std::ssize(rows.emplace_back(&one)->tokens));
    cut += one.whole_length > one.tokens.size() ? 1 : 0;
  }
  if (cut > 0 && loader.options().notice)
    loader.options().notice(text("{} of the {} texts are cut to {} tokens", cut, texts.size(), length));
  for (const auto& [name, table] : model.tabulate(rows, model.padded_length(length)))
    job.inputs.push_back({name, "the texts", table.rows(0, std::ssize(rows))});
}

// The result is no sentence-transformers model, and takes none of its files from the folder that it lands in.
hub::CarriedFiles files_to_carry(const std::string& model, const std::vector<std::string>& classes) {
  hub::CarriedFiles files = hub::Companions(model).collect();
  if (!files.contains("tokenizer.json")) fail(Fault::kUnsupported, "it has no tokenizer.json");
  for (const char* name : {"modules.json", "1_Pooling/config.json", "config_sentence_transformers.json"})
    files[name] = "";
  hub::replace_labels(files, classes);
  return files;
}

}  // namespace

train::Subject open_classifier(train::Job& job, const Loader& loader, const ClassifierTraining& training) {
  const std::vector<std::string> labels = compose_labels(training.samples.labels);
  std::vector<std::string> classes = list_classes(labels);
  const ModelSource files(training.model);
  const hub::Format format = training.model.format;
  if (files.is_causal() || files.has_towers() ||
      (format != hub::Format::kOnnx && format != hub::Format::kSafetensors))
    fail(Fault::kUnsupported,
         "a classifier starts from a text encoder, such as BERT, in a hub folder or as ONNX");
  if (job.settings.batch == 0) job.settings.batch = kUsualClassifierBatch;
  const auto exported = std::make_shared<ExportedJob>(job);
  exported->job.model_path = training.model.path;
  tabulate_texts(loader, files, training, job);

  const ExportedClassifier classifier = export_classifier(files, job.import);
  if (classifier.onnx) exported->use(*classifier.onnx);
  const std::vector<std::string> known = loader.load_preprocessor(training.model.path)->labels();
  const auto is_known = [&](const std::string& name) { return std::ranges::count(known, name) == 1; };
  if (classifier.has_own_head && std::ranges::all_of(classes, is_known))
    classes = known;
  else
    exported->job.settings.classes = std::ssize(classes);

  Integers targets;
  for (const std::string& label : labels)
    targets.push_back(std::ranges::find(classes, label) - classes.begin());
  job.targets = {"targets", "the labels", Tensor::from(targets)};
  job.settings.loss = train::Loss::kCrossEntropy;

  exported->job.carried_files = [carried = files_to_carry(training.model.path, classes)](int64_t) {
    return carried;
  };
  train::Subject subject = train::open_onnx(exported->job);
  subject.graph = [exported, graph = std::move(subject.graph)] { return graph(); };
  return subject;
}

}  // namespace doppio::tasks
